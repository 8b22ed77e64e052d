"""Scaling and dual-domain expansion."""

from torch import Tensor

from .. import reference


def dual_domain(links: Tensor, *, backend: str = "auto") -> tuple[Tensor, Tensor, Tensor]:
    """Complex `[N, T, K]` to frequency rows and delay rows `[N, 2T, K]`, and scales `[N, 1, 1]`."""
    return reference.dual_domain(links)
