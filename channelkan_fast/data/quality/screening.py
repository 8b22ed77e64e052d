"""The checks that every command makes on a sample, so that none works on a misread file."""

import numpy as np

from ...core.errors import InputError
from ..files.layout import Layout, UnclearLayoutError
from ..files.options import FileOptions
from ..files.orientation import rival_order
from ..files.variable import Variable
from ..storage.tracks import Tracks
from .diagnosis import take_sample
from .faults import judge_subcarriers, offset_finding


def check_order(variable: Variable, layout: Layout, target: Variable | None) -> None:
    """Raises if the layout was assumed, and the values or the targets' shape show another."""
    if not layout.assumed:
        return
    differing = [] if target is None else variable.axes_unlike(target)
    known_time = differing[0] if len(differing) == 1 else None
    if rival := rival_order(variable, layout.axes, known_time):
        problem = (
            f"{variable} would be read as {layout}, but its values behave as if the time and "
            "subcarrier axes lay elsewhere"
        )
        raise UnclearLayoutError(problem, [rival, ",".join(layout.axes)])


def check_values(tracks: Tracks, options: FileOptions) -> None:
    """Raises if an offset, junk or a noise floor would decide the result."""
    if options.as_is:
        return
    sample = np.nan_to_num(take_sample(tracks), posinf=0, neginf=0)  # named when they are read
    finding = offset_finding(sample, tracks.variable.is_unsigned)
    if finding is None or options.iq_offset is not None:
        subcarriers = judge_subcarriers(sample, tracks.subcarrier_index)
        finding = subcarriers.finding if subcarriers.misleading else None
    if finding:
        raise InputError(f"{tracks.variable}: {finding} (or --as-is, if it is meant to be so)")
