# mypy: disable-error-code="assignment"
"""The cells that the alignment probes: their series, their spectra and the likelihood's slopes.

`probe_series` `[PROBED, 2, STEPS]` holds each series at unit power, then its slope in the delay.
Spare probes repeat the last, and have no share.
"""

import triton
import triton.language as tl

from ..complex_tiles import (
    conjugate,
    plus,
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
from ..toeplitz import solve
from .filters import analyse, whiten
from .layout import PROBED, ROWS, SILENCE, TINY
from .measure import share_of, threshold
from .pools import rows_at
from .timing import link_at

_OWN, _NEAR, _OVERALL = tl.constexpr(0.29), tl.constexpr(0.7), tl.constexpr(0.01)
_RIDGE = tl.constexpr(2e-6)


@triton.jit
def _beam_and_tap(own: Pointer, probe: Tile, L: tl.constexpr) -> tuple[Tile, Tile]:
    index = tl.load(own + L.probe_index + probe).to(tl.int32)
    return index // L.D, index % L.D


@subroutine
def choose(own: Pointer, L: tl.constexpr) -> None:
    """Lists the strongest cells of the transformed beams, beam by beam, and their waves."""
    CELLS: tl.constexpr = L.FEW * L.D
    strengths, step = own + L.few_strength, tl.arange(0, L.STEPS)[:, None]
    for first in range(0, CELLS, 64):
        cell = first + tl.arange(0, 64)
        at = link_at(words(own) + L.transformed, cell[None, :] // L.D, step, cell[None, :] % L.D, L)
        energy = tl.sum(power(read(at, cell[None, :] < CELLS)), 0)
        tl.store(strengths + cell, energy * 2 / tl.load(own + L.count), cell < CELLS)
    probe = tl.arange(0, PROBED)
    tl.store(own + L.probe_index + probe, 0.0)
    tl.debug_barrier()
    bar, count = threshold(strengths, CELLS, PROBED), tl.zeros((), tl.int32)
    for first in range(0, CELLS, 256):
        cell = first + tl.arange(0, 256)
        is_kept = tl.load(strengths + cell, cell < CELLS, 0.0) > bar
        listed = count + tl.cumsum(is_kept.to(tl.int32), 0) - 1
        tl.store(own + L.probe_index + listed, cell.to(tl.float32), is_kept)
        count += tl.sum(is_kept.to(tl.int32))
    tl.debug_barrier()
    index = tl.load(own + L.probe_index + tl.minimum(probe, tl.maximum(count - 1, 0)))
    strength = tl.load(strengths + index.to(tl.int32))
    tl.debug_barrier()
    tl.store(own + L.probe_index + probe, index)
    tl.store(own + L.probe_share + probe, tl.where(probe < count, share_of(strength, bar), 0.0))
    tl.store(own + L.probe_power + probe, strength + SILENCE)
    tl.store(own + L.probe_count, tl.maximum(count, 1).to(tl.float32))
    for first in range(0, L.K, 16):
        k = first + tl.arange(0, 16)[None, :]
        waves = unit_root((index.to(tl.int32) % L.D)[:, None] * k, L.D)
        waves = scaled(waves, tl.rsqrt((strength + SILENCE) * L.K)[:, None])
        write(words(own) + L.probe_waves + probe[:, None] * L.K + k, waves, k < L.K)
    tl.debug_barrier()


@triton.jit
def probe_count(own: Pointer, L: tl.constexpr) -> Scalar:
    return tl.load(own + L.probe_count).to(tl.int32)


@triton.jit
def series_at(own: Pointer, probe: Tile, column: Tile, L: tl.constexpr) -> Pointer:
    return words(own) + L.probe_series + probe * (2 * L.STEPS) + column


@subroutine
def store_series(own: Pointer, L: tl.constexpr) -> None:
    """From the beams in `to_transform`, each row of which ends with its slope in the delay."""
    column = tl.arange(0, 2 * L.STEPS)
    for first in tl.range(0, probe_count(own, L), ROWS, num_stages=1, disable_licm=True):
        probe = first + tl.arange(0, ROWS)
        beams, waves = _beam_and_tap(own, probe, L)[0], words(own) + L.probe_waves + probe * L.K
        for beam in tl.range(tl.min(beams), tl.max(beams) + 1, num_stages=1, disable_licm=True):
            rows = link_at(
                words(own) + L.to_transform, beam, column % L.STEPS, column // L.STEPS * L.K, L
            )
            at = series_at(own, probe[:, None], column[None, :], L)
            write(at, product(waves, 1, rows, 1, L.K), (beams == beam)[:, None])
    tl.debug_barrier()


@triton.jit
def _whiteners(own: Pointer, first: Scalar, L: tl.constexpr) -> Pointer:
    return words(own) + L.probe_whiteners + first * (L.STEPS * L.STEPS)


@triton.jit
def _whitener_row(own: Pointer, first: Scalar, row: Scalar, L: tl.constexpr) -> Complex:
    at = (row * L.STEPS + tl.arange(0, L.STEPS)[None, :]) * ROWS + tl.arange(0, ROWS)[:, None]
    return read(_whiteners(own, first, L) + at)


@subroutine
def fit_spectra(
    is_start: Scalar, steps: Scalar, own: Pointer, desk: Pointer, L: tl.constexpr
) -> None:
    """Starts from the periodograms, or else takes a step up the likelihood. Stores whiteners."""
    step, count = tl.arange(0, L.STEPS), probe_count(own, L)
    present = tl.load(own + L.present + step) > 0
    for first in tl.range(0, count, ROWS, num_stages=1, disable_licm=True):
        probe = first + tl.arange(0, ROWS)
        series = read(series_at(own, probe[:, None], step[None, :], L))
        factor = tl.full((ROWS, L.BINS), 1.0, tl.float32)
        if is_start:
            place = (step - (L.STEPS - steps) + 1).to(tl.float32)
            window = tl.where(present, turn(place / (2 * steps + 2))[1], 0.0)
            series = scaled(series, window[None, :] * tl.rsqrt(tl.sum(window * window)))
        else:
            expected = tl.zeros((ROWS, L.BINS), tl.float32)
            for row in tl.range(L.STEPS - steps, L.STEPS, num_stages=1, disable_licm=True):
                expected += power(
                    analyse(conjugate(_whitener_row(own, first, row, L)), own, desk, L)
                )
            factor = tl.load(rows_at(own + L.probe_spectra, probe, L)) / tl.maximum(expected, 1e-6)
            series = solve(_whiteners(own, first, L), series)
        tl.store(
            rows_at(own + L.raw_spectra, probe, L), factor * power(analyse(series, own, desk, L))
        )
    tl.debug_barrier()

    for first in tl.range(0, count, ROWS, num_stages=1, disable_licm=True):
        probe = first + tl.arange(0, ROWS)
        spectra = _pooled(probe, own, L)
        tl.store(rows_at(own + L.probe_spectra, probe, L), spectra)
        weighted = tl.where(tl.arange(0, L.BINS)[None, :] < L.F, spectra / L.F, 0.0)
        noise = tl.full((ROWS,), _RIDGE, tl.float32) * tl.maximum(steps, 16)
        whiten(weighted, noise, own + L.present, _whiteners(own, first, L), own, desk, L, 0.0)


@triton.jit
def _weight(probe: Tile, own: Pointer, L: tl.constexpr) -> Tile:
    return tl.load(own + L.probe_share + probe) * tl.load(own + L.probe_power + probe) + TINY


@triton.jit
def _near(tap: Tile, other: Tile, own: Pointer, L: tl.constexpr) -> Tile:
    gap = tap[:, None] - _beam_and_tap(own, other, L)[1][None, :]
    return tl.where((gap + 1 + L.D) % L.D <= 2, _weight(other, own, L)[None, :], 0.0)


@triton.jit
def _pooled(probe: Tile, own: Pointer, L: tl.constexpr) -> Tile:
    tap, every = _beam_and_tap(own, probe, L)[1], tl.arange(0, PROBED)
    near_total = tl.sum(_near(tap, every, own, L), 1, keep_dims=True)
    overall_total = tl.sum(_weight(every, own, L))
    spectra = tl.load(rows_at(own + L.raw_spectra, probe, L)) * _OWN
    for first in tl.range(0, probe_count(own, L), ROWS, num_stages=1):
        other = first + tl.arange(0, ROWS)
        mix = _near(tap, other, own, L) / near_total * _NEAR
        mix += _weight(other, own, L)[None, :] / overall_total * _OVERALL
        spectra = tl.dot(mix, tl.load(rows_at(own + L.raw_spectra, other, L)), spectra, "ieee")
    return spectra


@subroutine
def store_slopes(own: Pointer, L: tl.constexpr) -> None:
    """Half the gradient `[3, STEPS]` and curvature `[2, STEPS, STEPS]` of the sum of x' R^-1 x.

    The gain's curvature is nearly the phase's. Also stores the trace of each inverse.
    """
    step, count = tl.arange(0, L.STEPS), probe_count(own, L)
    common = tl.zeros((L.STEPS,), tl.float32), tl.zeros((L.STEPS,), tl.float32)
    by_delay, whitened = tl.zeros((L.STEPS,), tl.float32), words(own) + L.whitened
    PITCH: tl.constexpr = PROBED * L.STEPS
    for first in tl.range(0, count, ROWS, num_stages=1, disable_licm=True):
        probe = first + tl.arange(0, ROWS)
        share = tl.load(own + L.probe_share + probe)[:, None]
        at = series_at(own, probe[:, None], step[None, :], L)
        series, slope = read(at), read(at + L.STEPS)
        solved = scaled(solve(_whiteners(own, first, L), series), share)
        common = plus(common, total(times(conjugate(series), solved), 0))
        by_delay += tl.sum(times(conjugate(slope), solved)[0], 0)
        trace = tl.zeros((ROWS, L.STEPS), tl.float32)
        for row in tl.range(L.STEPS, num_stages=1):
            entries = _whitener_row(own, first, row, L)
            trace += power(entries)
            entries = scaled(entries, tl.sqrt(share))
            at = (
                whitened
                + step[None, :] * PITCH
                + first * L.STEPS
                + row * ROWS
                + (probe - first)[:, None]
            )
            write(at, times(entries, series))
            write(at + L.STEPS * PITCH, times(entries, slope))
        tl.store(own + L.probe_trace + probe, tl.sum(trace, 1))
    tl.store(own + L.gradient + step, common[0])
    tl.store(own + L.gradient + L.STEPS + step, common[1])
    tl.store(own + L.gradient + 2 * L.STEPS + step, by_delay)
    tl.debug_barrier()
    for kind in tl.range(2, num_stages=1, disable_licm=True):
        store_gram(
            words(own) + L.curvature + kind * (L.STEPS * L.STEPS), L.STEPS,
            whitened + kind * (L.STEPS * PITCH), L.STEPS, PITCH,
            (count + ROWS - 1) // ROWS * ROWS * L.STEPS, 1, 1, 1, 1.0, 0.0,
        )  # fmt: skip
