"""Scaling and dual-domain expansion."""

import torch
from torch import Tensor

from .. import reference
from .backends import resolve
from .registry import register


def _fake(pairs: Tensor) -> tuple[Tensor, ...]:
    links, steps, subcarriers, _ = pairs.shape
    rows = (links, 2 * steps, subcarriers)
    return pairs.new_empty(rows), pairs.new_empty(rows), pairs.new_empty((links, 1, 1))


_fused = register(
    "dual_domain(Tensor pairs, str backend) -> (Tensor, Tensor, Tensor)",
    lambda pairs: reference.dual_domain(torch.view_as_complex(pairs)),
    _fake,
)


def dual_domain(links: Tensor, *, backend: str = "auto") -> tuple[Tensor, Tensor, Tensor]:
    """Complex `[N, T, K]` to frequency rows and delay rows `[N, 2T, K]`, and scales `[N, 1, 1]`.

    The step has no weights, so its kernel has no backward pass: an input that needs a gradient
    goes through torch's FFT, as do links too large for Triton's tiles.
    """
    backend = resolve(backend, links.device, links.dtype)
    too_large = backend == "triton" and (links.shape[1] > 32 or links.shape[2] > 512)
    if backend == "reference" or too_large:
        return reference.dual_domain(links)
    return _fused(torch.view_as_real(links.resolve_conj()), backend)
