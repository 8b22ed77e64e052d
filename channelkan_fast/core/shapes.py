"""Checks on the channel arrays that users pass in: NumPy, torch or CuPy.

They run on every prediction, so the messages are left to a slower path.
"""

from typing import Any

from .errors import InputError
from .limits import MAX_ANTENNAS, MAX_HISTORY, MAX_SUBCARRIERS


def _complex_shape(name: str, array: Any) -> Any:
    dtype = getattr(array, "dtype", None)
    if dtype is None:
        raise InputError(f"the {name} must be an array or a tensor, not {type(array).__name__}")
    if not (getattr(dtype, "is_complex", False) or getattr(dtype, "kind", "") == "c"):
        raise InputError(f"the {name} must be complex, not {dtype}")
    return array.shape


def _check_axes(name: str, shape: Any, axes: dict[str, tuple[int | None, int]]) -> None:
    """`axes` maps each axis after the antennas to its required size (None for any) and limit."""
    axes = {"antennas": (None, MAX_ANTENNAS), **axes}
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
    shape = _complex_shape("history", history)
    fits = len(shape) >= 3 and shape[-1] == subcarriers and shape[-2] == steps
    if not (fits and 1 <= shape[-3] <= MAX_ANTENNAS):
        axes = {
            "time steps": (steps, MAX_HISTORY),
            "subcarriers": (subcarriers, MAX_SUBCARRIERS),
        }
        _check_axes("history", shape, axes)


def check_snapshot(snapshot: Any, subcarriers: int | None, most_antennas: int) -> None:
    """Raises unless `snapshot` is complex `[..., A, subcarriers]`; None allows any size."""
    shape = _complex_shape("snapshot", snapshot)
    if not (len(shape) >= 2 and shape[-1] == subcarriers and 1 <= shape[-2] <= most_antennas):
        axes = {"antennas": (None, most_antennas), "subcarriers": (subcarriers, MAX_SUBCARRIERS)}
        _check_axes("snapshot", shape, axes)
