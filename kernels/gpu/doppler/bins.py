# mypy: disable-error-code="assignment"
"""What a user's covariance over time decides: the filling of gaps, and the Doppler bins."""

import triton
import triton.language as tl

from ..complex_tiles import (
    FINEST_TURN,
    RADIAN,
    conjugate,
    phase,
    power,
    product,
    read,
    scaled,
    store_gram,
    times,
    total,
    turn,
    words,
    write,
)
from ..kinds import Complex, Pointer, Scalar, Tile
from ..launch import subroutine
from ..numerics import unit_root
from ..toeplitz import store_whiteners

_ZOOM = tl.constexpr(0.85)
_FILL_ROUNDS, _FILL_RIDGE = tl.constexpr(4), tl.constexpr(1e-4)


@triton.jit
def store_time_covariance(own: Pointer, gain: Scalar, L: tl.constexpr) -> None:
    SERIES: tl.constexpr = L.A * L.K
    store_gram(
        words(own) + L.time_covariance, L.STEPS, words(own) + L.channel, L.STEPS, SERIES, SERIES,
        1, 1, 1, gain * gain / SERIES, 0.0,
    )  # fmt: skip


@triton.jit
def even_waves(L: tl.constexpr) -> Complex:
    return unit_root(tl.arange(0, L.STEPS)[:, None] * tl.arange(0, L.BINS)[None, :], L.F)


@triton.jit
def store_waves(at: Pointer, probes: Complex, L: tl.constexpr) -> None:
    write(at + tl.arange(0, L.STEPS)[:, None] * L.BINS + tl.arange(0, L.BINS)[None, :], probes)
    tl.debug_barrier()


@triton.jit
def _power_along(own: Pointer, probes: Complex, L: tl.constexpr) -> Tile:
    """p' C p for each column p of `probes`, where C is the covariance over time."""
    z = words(own)
    store_waves(z + L.solved, probes, L)
    rows = z + L.time_covariance + tl.arange(0, L.STEPS) * L.STEPS
    mapped = product(rows, 1, z + L.solved + tl.arange(0, L.BINS), L.BINS, L.STEPS)
    return tl.sum(times(conjugate(probes), mapped)[0], 0)


@subroutine
def fill_gaps(own: Pointer, L: tl.constexpr) -> None:
    z, step, bin_ = words(own), tl.arange(0, L.STEPS), tl.arange(0, L.BINS)
    whitener, square = z + L.fill_whitener, step[:, None] * L.STEPS + step[None, :]
    store_waves(z + L.waves, even_waves(L), L)
    spectrum = 0.1 / (1.005 - unit_root(bin_, L.F)[0])
    for done in tl.range(_FILL_ROUNDS + 1, num_stages=1, disable_licm=True):
        waves = read(z + L.waves + step[:, None] * L.BINS + bin_[None, :])
        lags = total(scaled(waves, tl.where(bin_ < L.F, spectrum / L.F, 0.0)[None, :]), 1)
        write(z + L.fill_lags + step, (lags[0] + tl.where(step == 0, _FILL_RIDGE, 0.0), lags[1]))
        store_whiteners(z + L.fill_lags, own + L.present, whitener, L.STEPS, 1)
        if done < _FILL_ROUNDS:
            half = product(whitener + step * L.STEPS, 1, z + L.waves + bin_, L.BINS, L.STEPS)
            store_waves(z + L.half_solved, half, L)
            expected = tl.sum(power(half), 0)
            solved = product(
                whitener + step, L.STEPS, z + L.half_solved + bin_, L.BINS, L.STEPS, -1
            )
            found = _FILL_RIDGE * tl.sum(power(solved), 0) + _power_along(own, solved, L)
            spectrum *= found / expected

    # The filter is the model's covariance times W'W.
    lag = step[:, None] - step[None, :]
    real, imag = read(z + L.fill_lags + tl.abs(lag))
    write(z + L.solved + square, (real, tl.where(lag < 0, -imag, imag)))
    tl.debug_barrier()
    rows = step * L.STEPS
    write(
        z + L.half_solved + square,
        product(z + L.solved + rows, 1, whitener + rows, 1, L.STEPS, 1, -1),
    )
    tl.debug_barrier()
    present = tl.load(own + L.present + step)
    is_gap = tl.load(own + L.spanned + step) > present
    real, imag = product(z + L.half_solved + rows, 1, whitener + step, L.STEPS, L.STEPS)
    fills, keeps = (
        is_gap[:, None] & (present > 0)[None, :],
        tl.where(lag == 0, present[:, None], 0.0),
    )
    write(z + L.fill_filter + square, (tl.where(fills, real, keeps), tl.where(fills, imag, 0.0)))
    tl.debug_barrier()
    for first in range(0, L.A * L.K, 64):
        column = first + tl.arange(0, 64)
        series = z + L.channel + tl.minimum(column, L.A * L.K - 1)
        filled = product(z + L.fill_filter + rows, 1, series, L.A * L.K, L.STEPS)
        at = series[None, :] + step[:, None] * (L.A * L.K)
        write(at, filled, is_gap[:, None] & (column < L.A * L.K)[None, :])
    tl.debug_barrier()


@triton.jit
def store_bins(own: Pointer, first: Scalar, length: Scalar, L: tl.constexpr) -> None:
    step, bin_ = tl.arange(0, L.STEPS), tl.arange(0, L.BINS)
    place, is_bin = (step - first + 1).to(tl.float32), bin_ < L.F
    window = tl.where((place > 0) & (place <= length), turn(place / (2 * length + 2))[1], 0.0)
    window *= tl.rsqrt(tl.sum(window * window))

    overall = _power_along(own, scaled(even_waves(L), window[:, None]), L)
    cosine, sine = unit_root(bin_, L.F)
    seam = tl.argmin(tl.where(is_bin, (overall + 0.01) * (3 + 2 * cosine), float("inf")), 0)
    middle = seam / L.F - 0.5
    # Spare bins repeat the first ones, so they change no extreme.
    overall = tl.where(is_bin, overall - tl.min(overall) + 1e-4, 0.0)
    squared = overall * overall
    centre = phase(total(scaled((cosine + 1e-3, sine), squared * squared), 0))
    purity = tl.max(overall) * L.F / (tl.sum(overall) * tl.sum(window) * tl.sum(window))
    purity = tl.minimum(purity * purity, 1.0)
    zoom = _ZOOM * purity * purity
    frequency = centre + bin_ / L.F - zoom * sine * RADIAN
    # Whole multiples keep each wave exact over time, and so each covariance positive.
    turns = ((frequency - tl.floor(frequency)) * FINEST_TURN).to(tl.int32)
    side = turns.to(tl.float32) / FINEST_TURN - middle
    tl.store(own + L.middle, middle)
    tl.store(own + L.side + bin_, side - tl.floor(side + 0.5))
    tl.store(own + L.width + bin_, tl.where(is_bin, 1 - zoom * cosine, 0.0))
    tl.store(own + L.offset + bin_, 1.001 - cosine)
    analysis = conjugate(unit_root(step[:, None] * turns[None, :], FINEST_TURN))
    store_waves(words(own) + L.analysis, analysis, L)
    store_waves(words(own) + L.windowed, scaled(analysis, window[:, None]), L)


@triton.jit
def store_noise_shape(own: Pointer, has_gaps: Scalar, L: tl.constexpr) -> None:
    """The periodogram of white noise, which the filling of gaps colours."""
    z, step, bin_ = words(own), tl.arange(0, L.STEPS), tl.arange(0, L.BINS)
    shape = tl.full((L.BINS,), 1.0, tl.float32)
    if has_gaps:
        responses = product(
            z + L.fill_filter + step, L.STEPS, z + L.windowed + bin_, L.BINS, L.STEPS
        )
        shape = tl.sum(power(responses), 0)
    tl.store(own + L.noise_shape + bin_, shape)
