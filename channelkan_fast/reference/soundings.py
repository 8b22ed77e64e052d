"""Which of a history's soundings arrived."""

from torch import Tensor


def present(history: Tensor) -> Tensor:
    """bool `[B, T]`: the snapshots of `[B, A, T, K]` that are finite, and not all zero."""
    return history.isfinite().all(3).all(1) & history.ne(0).any(3).any(1)


def last(present: Tensor) -> Tensor:
    """Marks only the last of the snapshots that are present."""
    return present & (present.cumsum(1) == present.sum(1, keepdim=True))


def span(present: Tensor) -> Tensor:
    """The snapshots from the first that is present to the last."""
    return (present.cumsum(1) > 0) & (present.flip(1).cumsum(1).flip(1) > 0)
