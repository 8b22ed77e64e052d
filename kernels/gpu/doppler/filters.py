# mypy: disable-error-code="assignment"
"""Between a tile's series `[ROWS, STEPS]`, its spectra `[ROWS, BINS]` and its covariances."""

import triton
import triton.language as tl

from ..complex_tiles import product, words, write
from ..kinds import Complex, Pointer, Scalar, Tile
from ..toeplitz import store_whiteners
from .layout import RIDGE, ROWS
from .pools import rows_at


@triton.jit
def bin_weights(own: Pointer, L: tl.constexpr) -> Tile:
    """`[1, BINS]`: each bin's share of the band. Spare bins have none."""
    return tl.load(own + L.width + tl.arange(0, L.BINS)[None, :]) / L.F


@triton.jit
def _on_desk(tile: Complex, desk: Pointer, L: tl.constexpr) -> Pointer:
    rows = words(desk) + L.operand + tl.arange(0, ROWS) * tile[0].shape[1]
    tl.debug_barrier()
    write(rows[:, None] + tl.arange(0, tile[0].shape[1])[None, :], tile)
    tl.debug_barrier()
    return rows


@triton.jit
def analyse(series: Complex, own: Pointer, desk: Pointer, L: tl.constexpr) -> Complex:
    analysis = words(own) + L.analysis + tl.arange(0, L.BINS)
    return product(_on_desk(series, desk, L), 1, analysis, L.BINS, L.STEPS)


@triton.jit
def synthesise(amplitudes: Complex, own: Pointer, desk: Pointer, L: tl.constexpr) -> Complex:
    analysis = words(own) + L.analysis + tl.arange(0, L.STEPS) * L.BINS
    return product(_on_desk(amplitudes, desk, L), 1, analysis, 1, L.F, 1, -1)


@triton.jit
def whiten(
    weighted: Tile, noise: Tile, kept: Pointer, whiteners: Pointer, own: Pointer, desk: Pointer,
    L: tl.constexpr, RIDGE_SHARE: tl.constexpr = RIDGE,
) -> None:  # fmt: skip
    """Stores the whiteners of spectra that have their `bin_weights`, for the snapshots `kept`."""
    real, imag = synthesise((weighted, tl.zeros_like(weighted)), own, desk, L)
    lag, lags = tl.arange(0, L.STEPS)[None, :], words(desk) + L.lags
    real = tl.where(lag == 0, real * (1 + RIDGE_SHARE) + noise[:, None], real)
    write(lags + lag * ROWS + tl.arange(0, ROWS)[:, None], (real, imag))
    store_whiteners(lags, kept, whiteners, L.STEPS, ROWS)


@triton.jit
def whiteners_of(own: Pointer, first: Scalar, L: tl.constexpr) -> Pointer:
    return words(own) + L.filter_whiteners + first * (L.STEPS * L.STEPS)


@triton.jit
def store_filters(
    first: Scalar, live: Tile, weighted: Tile, noise: Tile, own: Pointer, desk: Pointer,
    L: tl.constexpr,
) -> Pointer:  # fmt: skip
    """Keeps what a tile of filters needs at any instant. Returns their whiteners."""
    row = first + tl.arange(0, ROWS)
    tl.store(rows_at(own + L.filter_spectra, row, L), weighted)
    tl.store(own + L.explained + row, tl.load(own + L.size + row, live, 0.0) * tl.sum(weighted, 1))
    whiten(weighted, noise, own + L.present, whiteners_of(own, first, L), own, desk, L)
    return whiteners_of(own, first, L)
