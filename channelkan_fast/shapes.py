"""Checks on the channel arrays that users pass in: NumPy, torch or CuPy."""

from typing import Any

from . import limits
from .errors import InputError


def _check(name: str, array: Any, axes: dict[str, tuple[int | None, int]]) -> None:
    """`axes` maps each trailing axis to its required size (None for any) and its limit."""
    dtype = getattr(array, "dtype", None)
    if dtype is None:
        raise InputError(f"the {name} must be an array or a tensor, not {type(array).__name__}")
    if not (dtype.is_complex if hasattr(dtype, "is_complex") else dtype.kind == "c"):
        raise InputError(f"the {name} must be complex, not {dtype}")
    shape = array.shape
    if len(shape) < len(axes):
        raise InputError(f"the {name} must be [..., {', '.join(axes)}], not {tuple(shape)}")
    for size, (axis, (required, most)) in zip(shape[-len(axes) :], axes.items(), strict=True):
        if not (1 <= size <= most if required is None else size == required):
            raise InputError(
                f"the {name} has {size} {axis}, and the model takes "
                f"{required or f'1 to {most:,}'}: "
                f"its shape {tuple(shape)} is read as [..., {', '.join(axes)}]"
            )


def check_history(history: Any, steps: int | None = None, subcarriers: int | None = None) -> None:
    """Raises unless `history` is complex `[..., A, steps, subcarriers]`; None allows any size."""
    axes = {
        "antennas": (None, limits.MAX_ANTENNAS),
        "time steps": (steps, limits.MAX_HISTORY),
        "subcarriers": (subcarriers, limits.MAX_SUBCARRIERS),
    }
    _check("history", history, axes)


def check_snapshot(snapshot: Any, subcarriers: int) -> None:
    """Raises unless `snapshot` is complex `[..., A, subcarriers]`."""
    axes = {
        "antennas": (None, limits.MAX_ANTENNAS),
        "subcarriers": (subcarriers, limits.MAX_SUBCARRIERS),
    }
    _check("snapshot", snapshot, axes)
