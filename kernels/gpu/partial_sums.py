"""Weight gradients: programs write partial sums, and one launch adds them in a fixed order.

There are no atomics, so a gradient repeats bit for bit.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Pointers, Scalar, Scalars
from .launch import FULL_GRID, await_inputs, cdiv, launch, scratch

_SHARES = tl.constexpr(32)
_BLOCK = tl.constexpr(64)


def count_shares(tiles: int, programs_per_share: int, grid: int = FULL_GRID) -> int:
    """Into how many partial sums to divide `tiles` tiles of the batch."""
    return max(1, min(tiles, grid // max(1, programs_per_share)))


@triton.jit
def _add_shares(partials: Pointer, total: Pointer, shares: Scalar, size: Scalar) -> None:
    first = tl.program_id(0).to(tl.int64) * _BLOCK
    if first < size:
        column = first + tl.arange(0, _BLOCK)
        sums = tl.zeros((_SHARES, _BLOCK), tl.float32)
        for start in range(0, shares, _SHARES):
            share = start + tl.arange(0, _SHARES).to(tl.int64)[:, None]
            live = (share < shares) & (column < size)[None, :]
            sums += tl.load(partials + share * size + column[None, :], live, 0.0)
        tl.store(total + column, tl.sum(sums, 0), column < size)


@triton.jit
def _sum_kernel(
    _device: Pointer, partials: Pointers, totals: Pointers, shares: Scalars, sizes: Scalars
) -> None:
    await_inputs()
    for index in tl.static_range(len(partials)):
        if tl.program_id(1) == index:
            _add_shares(partials[index], totals[index], shares[index], sizes[index])


def sum_partials(partials: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    """Adds up each fp32 `[shares, *weight.shape]` into a new tensor like its weight."""
    totals = [scratch(w, *w.shape, dtype=w.dtype) for w in weights]
    shares, sizes = tuple(len(p) for p in partials), tuple(w.numel() for w in weights)
    launch(
        _sum_kernel, (cdiv(max(sizes), _BLOCK.value), len(totals)),
        totals[0], tuple(partials), tuple(totals), shares, sizes,
    )  # fmt: skip
    return totals
