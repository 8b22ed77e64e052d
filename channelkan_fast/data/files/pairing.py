"""Finding the targets and the speeds that go with a history. A doubt is refused, not guessed."""

from pathlib import Path

import numpy as np

from ...core import limits
from ...core.errors import InputError
from ...core.kinds import Kind, kind_of
from .containers import list_variables
from .finding import choose, data_files, listed
from .naming import group, is_downlink, is_history, is_target, subject, target_names
from .options import FileOptions
from .variable import Variable

SPEED_VARIABLE = "speed_kmh"


def find_target(history: Variable, beside: list[Variable], options: FileOptions) -> Variable | None:
    """The targets: where the options say, beside the history, or in the file named to match."""
    path, name = history.path, options.target_variable
    if options.no_targets:
        return None
    if options.target is not None:
        return _within(Path(options.target), history, options)
    if name is None and (match := _named_to_match(history, beside, options.fdd)):
        return match
    if name is None or all(variable.name != name for variable in beside):
        for paired in paired_names(path, options.fdd):
            for file in data_files(path.parent):
                if file.name.lower() == paired:
                    return _within(file, history, options)
    return None if name is None else _within(path, history, options)


def paired_names(history: Path, fdd: bool) -> list[str]:
    """In lower case, the files beside `history` that are taken for its targets."""
    return [(stem + history.suffix).lower() for stem in target_names(history.stem, fdd)]


def check_none_overlooked(history: Variable, beside: list[Variable], time_axis: int) -> None:
    """Raises if an array or a file that wasn't taken for the targets may be meant as them."""
    way_out = "or pass --no-targets to cut windows from the history alone"
    for other in _of_like_shape(history, beside):
        if history.axes_unlike(other) == [time_axis]:
            steps, others = (variable.length(time_axis) for variable in (history, other))
            if others <= min(steps // 2, limits.MAX_HORIZON):
                raise InputError(
                    f"{other} may be the targets of {history.name!r}: pass --target-variable "
                    f"{other.name}, {way_out}"
                )
    for file in data_files(history.path.parent):
        is_alike = is_target(file.stem) and subject(file.stem) == subject(history.path.stem)
        if is_alike and not is_target(history.path.stem) and kind_of(file) != Kind.PREDICTION:
            raise InputError(
                f"{file} may hold the targets of {history.path}: pass --target {file}, {way_out}"
            )


def _within(file: Path, history: Variable, options: FileOptions) -> Variable:
    variables, name = list_variables(file), options.target_variable
    if name is None:
        if match := _named_to_match(history, variables, options.fdd):
            return match
        candidates = [v for v in _of_like_shape(history, variables) if not is_history(v.name)]
        if len(candidates) == 1:
            return candidates[0]
    return choose(file, variables, name, "--target-variable")


def _named_to_match(history: Variable, variables: list[Variable], fdd: bool) -> Variable | None:
    for name in target_names(history.name, fdd):
        for variable in variables:
            if variable.name.lower() == name.lower():
                return variable
    ours = subject(history.name)
    named = [v for v in variables if is_target(v.name) and not is_target(history.name)]
    named = [v for v in named if subject(v.name) <= ours | {"h"} and v.is_like(history)]
    named = [v for v in named if is_downlink(v.name) == fdd] or named
    named = [v for v in named if subject(v.name) == ours] or named
    if len(named) > 1:
        raise InputError(
            f"{named[0].path} has several targets, {listed(named)}: choose one with "
            "--target-variable"
        )
    return named[0] if named else None


def _of_like_shape(history: Variable, variables: list[Variable]) -> list[Variable]:
    """The others in a group of the same name that differ from it along one axis at most."""
    return [
        variable
        for variable in variables
        if variable is not history
        and group(variable.name) == group(history.name)
        and len(history.axes_unlike(variable)) <= 1
        and variable.is_like(history)
    ]


def in_other_band(history: Variable, target: Variable) -> bool:
    """Whether the names mark an uplink history with downlink targets."""
    ours, theirs = (is_downlink(v.name) or is_downlink(v.path.stem) for v in (history, target))
    return theirs and not ours


def find_speeds(history: Variable, beside: list[Variable], users: int) -> np.ndarray | None:
    """Each user's km/h: from the nearest group around the history, or one that has no channel."""
    found = [v for v in beside if v.name.lower().split("/")[-1] == SPEED_VARIABLE and v.is_real]
    above = [variable for variable in found if history.name.startswith(group(variable.name))]
    taken = {group(v.name) for v in beside if len(v.shape) == len(history.shape) > 2}
    apart = [variable for variable in found if group(variable.name) not in taken]
    if not above and len(apart) != 1:
        return None
    variable = max(above or apart, key=lambda variable: len(variable.name))
    speeds = np.array(variable.read((slice(None),) * len(variable.shape)), float).ravel()
    if len(speeds) not in (1, users) or not np.isfinite(speeds).all():
        raise InputError(f"{variable} must hold one speed, or one for each of {users} samples")
    return np.resize(speeds, users)
