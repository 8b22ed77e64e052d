"""Lost soundings, in NumPy arrays and tensors alike."""

from typing import Any


def last_present(history: Any) -> Any:
    """`[..., A, 1, K]`: each user's last snapshot that isn't all zero."""
    held = history[..., -1:, :]
    for time in reversed(range(history.shape[-2] - 1)):
        lost = (held == 0).all((-3, -1), keepdims=True)
        if not lost.any():
            break
        held = held + lost * history[..., time : time + 1, :]
    return held
