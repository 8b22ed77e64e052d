# mypy: disable-error-code="assignment"
"""The CNN and the Chebyshev KAN along the bins. They are too narrow for the tensor cores."""

import triton
import triton.language as tl

from ..chebyshev import advance, first_kind, tanh
from ..kinds import Pointer, Pointers, Tile, Tiles
from .layout import ROWS, WIDTH
from .pools import rows_at

_DEGREE = tl.constexpr(4)


@triton.jit
def _shifted(planes: Pointer, plane: Tile, SHIFT: tl.constexpr, L: tl.constexpr) -> Pointer:
    """A plane's rows, end to end."""
    place = tl.arange(0, ROWS * L.BINS)[None, :]
    bin_ = place % L.BINS
    return planes + plane * (ROWS * L.BINS) + (place - bin_ + (bin_ + SHIFT + L.F) % L.F)


@triton.jit
def _flat_log(tile: Tile, L: tl.constexpr) -> Tile:
    return tl.reshape(tl.broadcast_to(tl.log(tile) / 4, (ROWS, L.BINS)), (1, ROWS * L.BINS))


@triton.jit
def enhance(
    spectra: Tiles, constants: Tiles, weights: Pointers, own: Pointer, desk: Pointer,
    L: tl.constexpr,
) -> Tile:  # fmt: skip
    """A spectrum `[ROWS, BINS]`. `constants` are `[ROWS]`, and the user's sampling follows them."""
    INPUTS: tl.constexpr = len(spectra)
    LEVELS: tl.constexpr = len(constants) + 3
    # Out of alignment, the stores get the layout of the shifted loads.
    planes, channel = desk + L.planes + 1, tl.arange(0, WIDTH)[:, None]
    for_spectra, for_constants, for_hidden, bias, chebyshev = weights
    tl.debug_barrier()
    for index in tl.static_range(INPUTS):
        at = rows_at(planes + (WIDTH + index) * (ROWS * L.BINS), tl.arange(0, ROWS), L)
        tl.store(at, tl.log(spectra[index]) / 4)
    tl.debug_barrier()

    length = tl.load(own + L.length)
    levels = ()
    for index in tl.static_range(len(constants)):
        levels += (_flat_log(constants[index][:, None], L),)
    levels += (tl.log(length / 16) / 4, tl.log(tl.load(own + L.count) / length) / 4, 1.0)
    first, skip = 0.0, 0.0
    for index in tl.static_range(LEVELS):
        first += tl.load(for_constants + channel * LEVELS + index) * levels[index]
        skip += tl.load(for_constants + WIDTH * LEVELS + index) * levels[index]
    for index in tl.range(INPUTS, num_stages=1):
        for side in tl.static_range(3):
            x = tl.load(_shifted(planes, WIDTH + index, side - 1, L))
            first += tl.load(for_spectra + (channel * INPUTS + index) * 3 + side) * x
            skip += tl.load(for_spectra + (WIDTH * INPUTS + index) * 3 + side) * x

    hidden = tl.maximum(first, 0.0)
    tl.store(planes + channel * (ROWS * L.BINS) + tl.arange(0, ROWS * L.BINS)[None, :], hidden)
    tl.debug_barrier()
    hidden += tl.load(bias + channel)
    for index in tl.range(WIDTH, num_stages=1):
        for side in tl.static_range(3):
            x = tl.load(_shifted(planes, index, 2 * side - 2, L))
            hidden += tl.load(for_hidden + (channel * WIDTH + index) * 3 + side) * x

    t, _ = tanh(hidden)
    current, previous = first_kind(t)
    terms = 0.0
    for degree in tl.static_range(_DEGREE):
        current, previous = advance(t, current, previous)
        terms += tl.load(chebyshev + degree * WIDTH + channel) * current
    output = tl.clamp(4 * (tl.sum(terms, 0, keep_dims=True) + skip), -24.0, 12.0)
    return tl.reshape(tl.exp(output), (ROWS, L.BINS))
