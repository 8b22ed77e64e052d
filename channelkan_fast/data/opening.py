"""From a path and a user's options to a `Dataset`, or to the history to predict from."""

from pathlib import Path

import numpy as np

from .. import limits
from ..config import Config
from ..console import printable
from ..errors import InputError
from ..paths import PathLike
from .containers import list_variables
from .dataset import Dataset
from .finding import (
    SPEED_VARIABLE,
    choose,
    find_target,
    history_file,
    in_other_band,
    target_names,
)
from .layout import OWN_AXES, Layout, UnclearLayoutError, find_layout, likely_axes
from .options import FileOptions
from .tracks import Tracks
from .variable import Variable


def open_channel(path: PathLike, options: FileOptions) -> tuple[Variable, list[Variable]]:
    """The variable with the history or the recording, and all the variables of its file."""
    file = history_file(Path(path))
    variables = list_variables(file)
    return choose(file, variables, options.variable, "--variable"), variables


def open_dataset(path: PathLike, options: FileOptions | None = None) -> Dataset:
    """Opens a history with its targets, or longer runs of snapshots to cut into windows.

    It checks the shapes and reads no samples yet.
    """
    options = options or FileOptions()
    return make_dataset(*open_channel(path, options), options)


def make_dataset(variable: Variable, beside: list[Variable], options: FileOptions) -> Dataset:
    layout = find_layout(variable, options.axes)
    target = find_target(variable, beside, options)
    if target is None:
        history, horizon = options.history or Config.history, options.horizon or Config.horizon
        _check_windows(variable, layout, history, horizon, options)
        past, future = Tracks(variable, layout, range(layout.steps), options.subcarriers), None
        starts = range(layout.steps - history - horizon + 1)
        targets = f"cut into windows of {history} + {horizon} snapshots"
    else:
        history = limits.checked_size(
            "history", options.history or layout.steps, limits.MAX_HISTORY
        )
        past = last_snapshots(variable, layout, history, options)
        future = _targets(past, target, options)
        horizon, starts = len(future.steps), range(1)
        targets = f"with {history} snapshots of history and {horizon} of targets from {target}"
    other_band = target is not None and (options.fdd or in_other_band(variable, target))
    count = past.users * len(starts)
    summary = f"{count:,} samples from {variable}, read as {layout}, {targets}"
    return Dataset(
        past,
        future,
        history,
        horizon,
        np.arange(past.users),
        starts,
        _speeds(past, beside),
        other_band,
        printable(summary + " in another band (FDD)" * other_band),
    )


def last_snapshots(
    variable: Variable, layout: Layout, history: int, options: FileOptions
) -> Tracks:
    """Each user's last `history` snapshots."""
    if layout.steps < history:
        problem = (
            f"the history is too short: {history} snapshots are needed, and {variable} has "
            f"{layout.steps} when read as {layout}"
        )
        raise with_other_readings(problem, layout, options)
    return Tracks(variable, layout, range(layout.steps)[-history:], options.subcarriers)


def with_other_readings(problem: str, layout: Layout, options: FileOptions) -> InputError:
    """The error, with `--axes` to try if the layout was assumed and looks like a recording's."""
    readings = [axes for axes in likely_axes(layout.shape) if axes != OWN_AXES]
    if options.axes is None and len(layout.shape) == 4 and layout.steps <= 4 < layout.shape[0]:
        return UnclearLayoutError(f"{problem}. If it is a recording", readings)
    return InputError(problem)


def _check_windows(
    variable: Variable, layout: Layout, history: int, horizon: int, options: FileOptions
) -> None:
    if layout.steps >= history + horizon and not options.fdd:
        return
    path = variable.path
    if names := target_names(path.stem, options.fdd):
        raise InputError(
            f"the targets for {path} are missing: there is no {names[0]}{path.suffix} beside it. "
            "Name their file with --target"
        )
    if options.fdd:
        raise InputError("--fdd needs targets in the other band: name them with --target")
    problem = (
        f"the history is too short: {variable} has {layout.steps} snapshots when read as {layout}, "
        f"and a window takes {history} + {horizon}"
    )
    advice = "Give the history file, name its targets with --target, or lower --history"
    raise with_other_readings(f"{problem}. {advice}", layout, options)


def _targets(past: Tracks, target: Variable, options: FileOptions) -> Tracks:
    if target.path.samefile(past.variable.path) and target.name == past.variable.name:
        raise InputError(f"{target} can't be both the history and the targets")
    mismatch = InputError(
        f"the history and the targets may differ only in time, but {past.variable} is "
        f"{past.layout} and {target} is {target.shape}"
    )
    axes = past.layout.axes
    if len(target.shape) > len(axes) or (len(target.shape) < len(axes) and not target.from_matlab):
        raise mismatch
    layout = find_layout(target, ",".join(axes))
    if any(layout.sizes(axis) != past.layout.sizes(axis) for axis in axes if axis != "time"):
        raise mismatch
    horizon = limits.checked_size("horizon", options.horizon or layout.steps, limits.MAX_HORIZON)
    if layout.steps < horizon:
        raise InputError(
            f"the horizon is {horizon}, but {target} has only {layout.steps} snapshots"
        )
    return Tracks(target, layout, range(horizon), options.subcarriers)


def _speeds(past: Tracks, beside: list[Variable]) -> np.ndarray | None:
    for variable in beside:
        if variable.name == SPEED_VARIABLE and variable.is_real:
            speeds = np.array(variable.read((slice(None),) * len(variable.shape)), float).ravel()
            if len(speeds) != past.users or not np.isfinite(speeds).all():
                raise InputError(f"{variable} must hold one speed for each of {past.users} samples")
            return speeds
    return past.layout.speeds()
