"""From a path and a user's options to a `Dataset`, or to the history to predict from."""

from pathlib import Path

import numpy as np

from ..core import limits
from ..core.config import Config
from ..core.console import printable
from ..core.errors import InputError
from ..core.paths import PathLike
from .dataset import Dataset
from .files.containers import list_variables
from .files.finding import choose, history_file
from .files.layout import OWN_AXES, Layout, UnclearLayoutError, find_layout, likely_readings
from .files.naming import target_names
from .files.options import FileOptions
from .files.pairing import check_none_overlooked, find_speeds, find_target, in_other_band
from .files.variable import Variable
from .quality.screening import check_order, check_values
from .storage.tracks import Tracks


def open_channel(path: PathLike, options: FileOptions) -> tuple[Variable, list[Variable]]:
    """The variable with the history or the recording, and all the variables of its file."""
    file = history_file(Path(path))
    variables = list_variables(file)
    return choose(file, variables, options.variable, "--variable"), variables


def open_dataset(path: PathLike, options: FileOptions | None = None) -> Dataset:
    """Opens a history with its targets, or longer runs of snapshots to cut into windows.

    It checks the shapes, and the values of a small sample.
    """
    options = options or FileOptions()
    return make_dataset(*open_channel(path, options), options)


def make_dataset(variable: Variable, beside: list[Variable], options: FileOptions) -> Dataset:
    layout = find_layout(variable, options.axes)
    target = find_target(variable, beside, options)
    check_order(variable, layout, target)
    if target is None:
        if not options.no_targets:
            check_none_overlooked(variable, beside, layout.axes.index("time"))
        history, horizon = options.history or Config.history, options.horizon or Config.horizon
        _check_windows(variable, layout, history, horizon, options)
        past, future = _screened(variable, layout, range(layout.steps), options), None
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
    speeds = find_speeds(variable, beside, past.users)
    return Dataset(
        past,
        future,
        history,
        horizon,
        np.arange(past.users),
        starts,
        layout.speeds() if speeds is None else speeds,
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
        raise with_other_readings(problem, variable, layout)
    return _screened(variable, layout, range(layout.steps)[-history:], options)


def _screened(variable: Variable, layout: Layout, steps: range, options: FileOptions) -> Tracks:
    tracks = Tracks(variable.without_offset(options.iq_offset), layout, steps, options.subcarriers)
    check_values(tracks, options)
    return tracks


def with_other_readings(problem: str, variable: Variable, layout: Layout) -> InputError:
    """The error, with `--axes` to try if the layout was assumed and leaves next to no snapshots."""
    if layout.assumed and len(layout.shape) == 4 and layout.steps <= 4 < layout.shape[0]:
        readings = [axes for axes in likely_readings(variable) if axes != OWN_AXES]
        return UnclearLayoutError(f"{problem}. If it is in another order", readings)
    return InputError(problem)


def _check_windows(
    variable: Variable, layout: Layout, history: int, horizon: int, options: FileOptions
) -> None:
    if layout.steps >= history + horizon and not options.fdd:
        return
    path = variable.path
    if not options.no_targets and (names := target_names(path.stem, options.fdd)):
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
    raise with_other_readings(f"{problem}. {advice}", variable, layout)


def _targets(past: Tracks, target: Variable, options: FileOptions) -> Tracks:
    if target.path.samefile(past.variable.path) and target.name == past.variable.name:
        raise InputError(f"{target} can't be both the history and the targets")
    target.check_readable()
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
    return _screened(target, layout, range(horizon), options)
