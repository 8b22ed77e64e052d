"""Scaling a link, and taking it to the other domain."""

import triton
import triton.language as tl
from torch import Tensor

from .branch import tile_at
from .convolution import SPAN, padded
from .kinds import Pointer, Scalar, Tile
from .launch import await_inputs, cdiv, launch, scratch
from .numerics import norm, side_by_side
from .replay import replayed
from .subcarrier_dft import dft_table, dft_tile, load_parts

_HEADROOM = tl.constexpr(4.0)


@triton.jit
def scaled_tile(
    link: Pointer, table: Pointer, k: Tile, transform: Scalar, K: tl.constexpr,
    STEPS: tl.constexpr, OLDEST: tl.constexpr,
) -> tuple[Tile, Scalar]:  # fmt: skip
    """Subcarriers `k` of a link, or of its transform, divided by the link's scale; and the scale.

    With an `OLDEST` of None the link is pairs over subcarriers. Otherwise it is planes of taps,
    whose steps start there and wrap round.
    """
    step = tl.arange(0, padded(2 * STEPS) // 2)
    PITCH: tl.constexpr = 0 if OLDEST is None else STEPS
    starts = link + (step * 2 * K if OLDEST is None else (step + OLDEST) % STEPS)
    scale = norm(link, STEPS * 2 * K, 2048) * (_HEADROOM * (STEPS * K) ** -0.5)
    gain = tl.where(scale == 0, 0.0, 1.0 / scale)
    if transform:
        tile = dft_tile(starts, step < STEPS, gain, table, k, K, PITCH, OLDEST is None)
    else:
        real, imag = load_parts(starts, step < STEPS, k, (k >= 0) & (k < K), PITCH)
        tile = side_by_side(real, imag) * gain
    return tile, scale


@triton.jit
def _dual_domain_kernel(
    pairs: Pointer, table: Pointer, frequency: Pointer, delay: Pointer, scales: Pointer,
    K: tl.constexpr, STEPS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    link, domain = tl.program_id(0).to(tl.int64), tl.program_id(2)
    k = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    tile, scale = scaled_tile(pairs + link * 2 * STEPS * K, table, k, domain == 1, K, STEPS, None)
    at, live = tile_at(k, k < K, K, 2 * STEPS)
    tl.store(tl.where(domain == 0, frequency, delay) + link * 2 * STEPS * K + at, tile, live)
    if tl.program_id(1) + domain == 0:
        tl.store(scales + link, scale)


@replayed
def dual_domain(pairs: Tensor) -> tuple[Tensor, ...]:
    links, steps, subcarriers, _ = pairs.shape
    rows = (links, 2 * steps, subcarriers)
    results = scratch(pairs, *rows), scratch(pairs, *rows), scratch(pairs, links, 1, 1)
    grid, table = (links, cdiv(subcarriers, SPAN.value), 2), dft_table(pairs, subcarriers)
    launch(_dual_domain_kernel, grid, pairs, table, *results, subcarriers, steps)
    return results
