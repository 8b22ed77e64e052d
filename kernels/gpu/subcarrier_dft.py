"""The unitary DFT over the subcarriers, as a matrix product at fp32's precision.

Complex arrays are fp32 with a last axis of 2. In a tile, subcarriers run down, and across run the
real parts of some rows, then their imaginary parts.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile
from .launch import cdiv, launch, tuned
from .numerics import norms
from .pieces import EXACT, load_pieces, multiply, pack, split

_SPAN = tl.constexpr(64)


def dft_table(subcarriers: int, device: torch.device) -> Tensor:
    """Packed `[K, 2K]`: each angle's cosine and sine, side by side."""
    index = torch.arange(subcarriers, dtype=torch.float64, device="cpu")
    angle = torch.outer(index, index) % subcarriers * (2 * math.pi / subcarriers)
    entries = torch.stack([angle.cos(), angle.sin()], dim=-1) / math.sqrt(subcarriers)
    return pack(entries.view(1, subcarriers, -1).float().to(device), EXACT.value, _SPAN.value)


@triton.jit
def to_pairs(tile: Tile) -> Tile:
    """A tile as rows of complex pairs, `[rows, 2 * subcarriers]`."""
    SPAN: tl.constexpr = tile.shape[0]
    ROWS: tl.constexpr = tile.shape[1] // 2
    return tl.reshape(tl.permute(tl.reshape(tile, (SPAN, 2, ROWS)), (2, 0, 1)), (ROWS, 2 * SPAN))


@triton.jit
def from_pairs(pairs: Tile) -> Tile:
    ROWS: tl.constexpr = pairs.shape[0]
    SPAN: tl.constexpr = pairs.shape[1] // 2
    return tl.reshape(tl.permute(tl.reshape(pairs, (ROWS, SPAN, 2)), (1, 2, 0)), (SPAN, 2 * ROWS))


@triton.jit
def dft_tile(
    starts: Pointer, live: Tile, table: Pointer, k: Tile, K: tl.constexpr, INVERSE: tl.constexpr
) -> Tile:
    """The DFT, at subcarriers `k`, of the complex rows that begin at `starts`; zero outside K."""
    ROWS: tl.constexpr = starts.shape[0]
    PITCH: tl.constexpr = (2 * K + _SPAN - 1) // _SPAN * _SPAN
    SIZE: tl.constexpr = (K + _SPAN - 1) // _SPAN * _SPAN * PITCH
    SIGN: tl.constexpr = -1.0 if INVERSE else 1.0
    inside = ((k >= 0) & (k < K))[:, None]
    total = tl.zeros((k.shape[0], 2 * ROWS), tl.float32)
    for first in range(0, 2 * K, 32):
        inner = first + tl.arange(0, 32)[None, :]
        pairs = tl.load(starts[:, None] + inner, live[:, None] & (inner < 2 * K), 0.0)
        real, imag = tl.split(tl.reshape(pairs, (ROWS, 16, 2)))
        # What multiplies the cosine and the sine, for the real result and for the imaginary one.
        factors = tl.join(tl.join(real, SIGN * imag), tl.join(imag, -SIGN * real))
        factors = tl.reshape(tl.permute(factors, (1, 2, 3, 0)), (32, 2 * ROWS))
        roots = load_pieces(table + k[:, None] * PITCH + inner, SIZE, inside, EXACT)
        total += multiply(roots, split(factors, EXACT))
    return total


@triton.jit(do_not_specialize=["rows"])
def _dft_kernel(
    source: Pointer, table: Pointer, target: Pointer, addend: "Pointer | None",
    row_norms: "Pointer | None", rows: Scalar, K: tl.constexpr, STEPS: tl.constexpr,
    SOURCE_PITCH: tl.constexpr, TARGET_PITCH: tl.constexpr, INVERSE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    link, within, exists = row // STEPS, row % STEPS * 2 * K, row < rows
    starts, first = source + link * SOURCE_PITCH + within, tl.program_id(1) * _SPAN
    pairs = to_pairs(dft_tile(starts, exists, table, first + tl.arange(0, _SPAN), K, INVERSE))
    column = 2 * first + tl.arange(0, 2 * _SPAN)[None, :]
    live = exists[:, None] & (column < 2 * K)
    if addend is not None:
        pairs += tl.load(addend + row[:, None] * 2 * K + column, live, 0.0)
    tl.store(target + (link * TARGET_PITCH + within)[:, None] + column, pairs, live)
    if row_norms is not None:  # noqa: SIM102 (the first test is made at compile time)
        if first == 0:
            tl.store(row_norms + row, norms(starts, exists, 2 * K, 128), exists)


def subcarrier_dft(
    source: Tensor,
    table: Tensor,
    target: Tensor,
    *,
    inverse: bool = False,
    addend: Tensor | None = None,
    row_norms: Tensor | None = None,
) -> None:
    """Fills `target` with the DFT of `source`, plus `addend`, and `row_norms` with each row's norm.

    All are `[N, steps, K, 2]` but the norms; `source` and `target` may have gaps between links.
    """
    links, steps, subcarriers, _ = source.shape
    rows, options = tuned("subcarrier_dft")
    launch(
        _dft_kernel, (cdiv(links * steps, rows), cdiv(subcarriers, _SPAN.value)),
        source, table, target, addend, row_norms, links * steps, subcarriers, steps,
        source.stride(0), target.stride(0), inverse, rows, **options,
    )  # fmt: skip
