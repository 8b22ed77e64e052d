# mypy: disable-error-code="assignment"
"""Takes each sounding's own gain, phase and timing out of the channel, in place, if it must.

It runs in stages, each of which leaves some links for an inverse DFT. See `timing.py` for those.
"""

import triton
import triton.language as tl

from ..complex_tiles import RADIAN, conjugate, product, read, scaled, times, turn, words, write
from ..kinds import Complex, Pointer, Scalar, Tile
from ..launch import subroutine
from ..numerics import sides
from ..subcarrier_dft import dft_tile
from . import probes
from .beams import store_beams
from .bins import even_waves, store_waves
from .layout import ROWS
from .offsets import diagnose, judge, refine, run_score_tests
from .timing import coarse_delays, link_at, store_lag_products, store_profiles

STAGES = tl.constexpr(6)
_SWEEPS, _BEAM_SAMPLES, _ROUNDS = tl.constexpr(2), tl.constexpr(128), tl.constexpr(10)


def transformed_links(few: int) -> list[slice]:
    """Those that each stage but the last may leave."""
    beams = slice(few)
    return [slice(few + 2), slice(few + 2, few + 3), slice(few + 3, few + 5), beams, beams]


@subroutine
def _store_in_beams(steps: Scalar, own: Pointer, L: tl.constexpr) -> None:
    """`in_beams` `[FEW, STEPS, K]`, at unit power."""
    stride, z = steps * L.K // _BEAM_SAMPLES | 1, words(own)
    store_beams(
        own, L.STEPS - steps, (steps * L.K + stride - 1) // stride, stride, L.FEW, _SWEEPS, L
    )
    tl.debug_barrier()
    beam = tl.arange(0, 16)
    for first in tl.range(0, L.STEPS * L.K, 64, num_stages=1, disable_licm=True):
        column = tl.minimum(first + tl.arange(0, 64), L.STEPS * L.K - 1)
        samples = z + L.channel + column // L.K * (L.A * L.K) + column % L.K
        sums = product(z + L.beams + beam, L.BEAMS, samples, L.K, L.A, -1)
        at = z + L.in_beams + beam[:, None] * (L.STEPS * L.K) + column[None, :]
        write(at, scaled(sums, tl.load(own + L.gain)), beam[:, None] < L.FEW)
    tl.debug_barrier()


@triton.jit
def _ramp(k: Tile, L: tl.constexpr) -> Tile:
    """Each subcarrier's cycles for one tap of delay."""
    return (k - (L.K - 1) / 2) / L.K


@triton.jit
def _correction(own: Pointer, k: Tile, L: tl.constexpr) -> Complex:
    at = own + L.offsets + tl.arange(0, L.STEPS)[:, None]
    gain, phase, delay = tl.load(at), tl.load(at + L.STEPS), tl.load(at + 2 * L.STEPS)
    return scaled(turn(phase * RADIAN + delay * _ramp(k, L)), tl.exp(gain))


@subroutine
def _store_corrected(slope: Scalar, own: Pointer, L: tl.constexpr) -> None:
    """The corrected beams, with each row followed by `slope` times its slope in the delay."""
    step = tl.arange(0, L.STEPS)[:, None]
    tl.debug_barrier()
    for first in range(0, L.K, 64):
        k = first + tl.arange(0, 64)[None, :]
        correction = _correction(own, k, L)
        for beam in tl.range(L.FEW, num_stages=1):
            x = read(words(own) + L.in_beams + (beam * L.STEPS + step) * L.K + k, k < L.K)
            x, at = times(x, correction), link_at(words(own) + L.to_transform, beam, step, k, L)
            write(at, x, k < L.K)
            write(at + L.K, scaled((-x[1], x[0]), _ramp(k, L) * slope / RADIAN), k < L.K)
    tl.debug_barrier()


@subroutine
def _correct_channel(own: Pointer, L: tl.constexpr) -> None:
    step = tl.arange(0, L.STEPS)[:, None]
    present = tl.load(own + L.present + step) > 0
    for first in range(0, tl.where(judge(own, L), L.K, 0), 64):
        k = first + tl.arange(0, 64)[None, :]
        correction = _correction(own, k, L)
        for antenna in tl.range(L.A, num_stages=1):
            at = words(own) + L.channel + (step * L.A + antenna) * L.K + k
            write(at, times(read(at, k < L.K), correction), present & (k < L.K))


@triton.jit
def _transform(start: Scalar, end: Scalar, table: Pointer, own: Pointer, L: tl.constexpr) -> None:
    for first_row in tl.range(
        start * L.STEPS, end * L.STEPS, ROWS, num_stages=1, disable_licm=True
    ):
        row = first_row + tl.arange(0, ROWS)
        for first in range(0, L.D, 64):
            tap, starts = first + tl.arange(0, 64), own + 2 * (L.to_transform + row * L.D)
            tile = sides(dft_tile(starts, row >= 0, None, table, tap, L.D, 0, True))
            at = words(own) + L.transformed + row[None, :] * L.D + tap[:, None]
            write(at, tile, (tap < L.D)[:, None])


@triton.jit
def _probe(passes: Scalar, steps: Scalar, own: Pointer, desk: Pointer, L: tl.constexpr) -> None:
    """Chooses cells. Two passes fit their spectra; with more, rounds of refinement come between."""
    probes.choose(own, L)
    for done in tl.range(passes, num_stages=1, disable_licm=True):
        if done != 1 and done != _ROUNDS + 2:
            _store_corrected(1.0, own, L)
            probes.store_series(own, L)
        is_start = done == 0 or done == _ROUNDS + 1
        probes.fit_spectra(is_start, steps, own, desk, L)
        if not is_start:
            probes.store_slopes(own, L)
            if done < passes - 1:
                refine(done > 2, done == _ROUNDS, steps, own, L)


@triton.jit
def align(
    stage: Scalar, steps: Scalar, table: "Pointer | None", own: Pointer, desk: Pointer,
    L: tl.constexpr,
) -> None:  # fmt: skip
    step, z = tl.arange(0, L.STEPS), words(own)
    start, end = tl.zeros((), tl.int32), tl.zeros((), tl.int32)  # of the links to transform
    if stage == 0:
        _store_in_beams(steps, own, L)
        store_waves(z + L.analysis, conjugate(even_waves(L)), L)
        energy = store_lag_products(z + L.in_beams, L.FEW, L.K, L.FEW, False, own, L)
        tl.store(own + L.energy + step, energy)
        for kind in tl.static_range(3):
            tl.store(own + L.offsets + kind * L.STEPS + step, 0.0)
        end += L.FEW + 2
    elif stage == 1:
        store_profiles(own, L)
        start, end = start + L.FEW + 2, end + L.FEW + 3
    elif stage == 2:
        profiles = z + L.transformed + (L.FEW + 2) * L.STEPS * L.D
        store_lag_products(profiles, 1, L.D, L.FEW + 3, True, own, L)
        start, end = start + L.FEW + 3, end + L.FEW + 5
    else:
        passes = tl.full((), 2, tl.int32)
        if stage == 4:
            passes = tl.load(own + L.is_retimed).to(tl.int32)
        elif stage == 5:
            passes = tl.load(own + L.is_suspect).to(tl.int32) * (_ROUNDS + 3)
        if passes > 0:
            _probe(passes, steps, own, desk, L)
        if stage == 3:
            run_score_tests(own, L)
            delays, is_retimed = coarse_delays(own, L)
            tl.store(own + L.offsets + 2 * L.STEPS + step, delays)
            tl.store(own + L.is_retimed, is_retimed.to(tl.float32))
            end += tl.where(is_retimed, L.FEW, 0)
        elif stage == 4:
            diagnose(own, L)
            end += tl.load(own + L.is_suspect).to(tl.int32) * L.FEW
        elif passes > 0:
            _correct_channel(own, L)
    if start < tl.minimum(end, 1):
        _store_corrected(0.0, own, L)
    tl.debug_barrier()
    if table is not None:
        _transform(start, end, table, own, L)
        tl.debug_barrier()
