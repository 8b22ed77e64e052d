"""`align`, for the models that don't do it themselves. NumPy arrays need no torch."""

from typing import Any

import numpy as np

from ..core.doppler_config import MAX_ANTENNAS, MAX_HISTORY
from ..core.limits import checked_size
from ..core.shapes import check_history
from ..kernels import cpu
from .engines.host import HostEngine


def align(history: Any) -> Any:
    """Complex `[..., A, T, K]` without each sounding's own gain, phase and timing offset.

    The result is in the frame of the last sounding that isn't lost. Lost soundings, and users who
    need no alignment, come back as they were. A NumPy array or a tensor goes in, and the same kind
    comes out. Gradients treat the corrections as constants.

    >>> still = np.random.default_rng(0).normal(size=(8, 1, 24)) + np.zeros((16, 1), np.complex64)
    >>> aligned = align(still * np.exp(1j * np.arange(-15, 1)[:, None] ** 3))
    >>> bool(abs(aligned - still).max() < 0.01)
    True
    """
    check_history(history)
    checked_size("the number of antennas to align", history.shape[-3], MAX_ANTENNAS)
    checked_size("the number of snapshots to align", history.shape[-2], MAX_HISTORY)
    if getattr(history, "requires_grad", False) or not getattr(history, "is_cpu", True):
        return _with_torch(history)
    host = HostEngine()
    users = host.adopt(history).reshape(-1, *history.shape[-3:])
    aligned = np.empty_like(users)
    if len(users):
        cpu.native().align(users, aligned, cpu.threads())
    result = host.hand_back(aligned.reshape(history.shape), history)
    if history.dtype.itemsize > aligned.itemsize:  # keep the digits of what didn't change
        same = (aligned == users).reshape(history.shape)
        result[same] = history[same]
    return result


def _with_torch(history: Any) -> Any:
    from ..reference import alignment, soundings

    users = history.reshape(-1, *history.shape[-3:])
    if not len(users):
        return history.clone()
    present = soundings.present(users)
    heard = present[:, None, :, None]
    return alignment.align(users.where(heard, 0), present).where(heard, users).view_as(history)
