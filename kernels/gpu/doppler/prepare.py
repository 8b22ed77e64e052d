# mypy: disable-error-code="assignment"
"""The first launch, with a program for each user: the aligned channel `[STEPS, A, K]`, its
Doppler bins and its beams.
"""

import triton
import triton.language as tl

from ..complex_tiles import conjugate, plus, power, read, scaled, times, total, words, write
from ..kinds import Pointer, Scalar, Tile
from ..launch import await_inputs, subroutine
from ..numerics import inverse_power_of_two
from .alignment import STAGES, align
from .beams import store_beams
from .bins import fill_gaps, store_bins, store_noise_shape, store_time_covariance

_PEAK = tl.constexpr(256.0)  # of the stored channel, well inside fp16's range


@triton.jit
def _snapshots(history: Pointer, steps: Scalar, step: Tile, column: Tile, L: tl.constexpr) -> Tile:
    return history + (column // L.K * steps + step - (L.STEPS - steps)) * L.K + column % L.K


@triton.jit
def _survey(history: Pointer, steps: Scalar, L: tl.constexpr) -> Tile:
    """Each snapshot's largest magnitude. It is infinite if any value isn't finite."""
    BLOCK: tl.constexpr = 2048 // L.STEPS
    step = tl.arange(0, L.STEPS)[:, None]
    bits = tl.zeros((L.STEPS, BLOCK), tl.int32)
    for first in range(0, L.A * L.K, BLOCK):
        column = first + tl.arange(0, BLOCK)[None, :]
        given = (step >= L.STEPS - steps) & (column < L.A * L.K)
        real, imag = read(_snapshots(history, steps, step, column, L), given)
        bits = tl.maximum(bits, real.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
        bits = tl.maximum(bits, imag.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
    return tl.minimum(tl.max(bits, 1), 0x7F800000).to(tl.float32, bitcast=True)


@triton.jit
def _store_channel(
    history: Pointer, steps: Scalar, present: Tile, gain: Scalar, is_spoilt: Scalar, own: Pointer,
    L: tl.constexpr,
) -> Scalar:  # fmt: skip
    """Also stores its gain, newest snapshot and live subcarriers. Returns whether it is still."""
    BLOCK: tl.constexpr = 1024 // L.STEPS
    for first in range(0, L.K, 128):
        k = first + tl.arange(0, 128)
        tl.store(own + L.live + k, 0.0, k < L.K)
    tl.debug_barrier()
    step, rows = tl.arange(0, L.STEPS)[:, None], present[:, None]
    last, moved = tl.max(tl.where(rows, step, -1)), tl.zeros((L.STEPS, BLOCK), tl.int32)
    energy = tl.zeros((L.STEPS, BLOCK), tl.float32)
    filled = tl.where(last >= 0, L.A * L.K, 0)
    for first in range(0, L.A * L.K, BLOCK):
        column = first + tl.arange(0, BLOCK)[None, :]
        inside = column < L.A * L.K
        x = read(_snapshots(history, steps, step, column, L), rows & inside)
        newest = read(_snapshots(history, steps, last, column, L), column < filled)
        moved |= (rows & ((x[0] != newest[0]) | (x[1] != newest[1]))).to(tl.int32)
        write(words(own) + L.channel + step * (L.A * L.K) + column, scaled(x, gain), inside)
        newest = scaled(newest, tl.where(is_spoilt, float("nan"), 1.0))
        write(words(own) + L.newest + column, newest, inside)
        tl.store(own + L.live + column % L.K + 0 * step, 1.0, (x[0] != 0) | (x[1] != 0))
        energy += power(scaled(x, gain))
    tl.store(own + L.gain, tl.sqrt(tl.sum(rows.to(tl.float32)) * (L.A * L.K) / tl.sum(energy)))
    return tl.max(moved) == 0


@triton.jit
def _store_slope(own: Pointer, count: Scalar, L: tl.constexpr) -> Scalar:
    """Stores what predicts a subcarrier from the one before. Returns the gain to unit power."""
    SIZE: tl.constexpr = L.STEPS * L.A * L.K
    energy = tl.zeros((1024,), tl.float32)
    slope = energy, energy
    for first in range(0, SIZE, 1024):
        at = first + tl.arange(0, 1024)
        x = read(words(own) + L.channel + at, at < SIZE)
        before = read(words(own) + L.channel + at - 1, (at < SIZE) & (at % L.K > 0))
        energy, slope = energy + power(x), plus(slope, times(x, conjugate(before)))
    write(words(own) + L.slope, scaled(total(slope, 0), 1 / tl.sum(energy)))
    return tl.sqrt(count * (L.A * L.K) / tl.sum(energy))


@subroutine
def _take_in(history: Pointer, steps: Scalar, own: Pointer, L: tl.constexpr) -> None:
    peaks = _survey(history, steps, L)
    present = (peaks > 0) & (peaks < float("inf"))
    count = tl.sum(present.to(tl.float32))
    gain = inverse_power_of_two(tl.maximum(tl.max(tl.where(present, peaks, 0.0)), 1e-35)) * _PEAK
    is_spoilt = (count == 0) & (tl.max(peaks) > 0)
    is_still = _store_channel(history, steps, present, gain, is_spoilt, own, L)
    tl.store(own + L.is_still, is_still.to(tl.float32))
    tl.store(own + L.count, count)
    tl.store(own + L.scale, 1 / gain)
    tl.store(own + L.present + tl.arange(0, L.STEPS), present.to(tl.float32))
    tl.debug_barrier()


@subroutine
def _store_bins_and_beams(own: Pointer, L: tl.constexpr) -> None:
    step, count, scale = tl.arange(0, L.STEPS), tl.load(own + L.count), tl.load(own + L.scale)
    present = tl.load(own + L.present + step) > 0
    first, last = tl.min(tl.where(present, step, L.STEPS)), tl.max(tl.where(present, step, 0))
    spanned, length = (step >= first) & (step <= last), (last - first + 1).to(tl.float32)
    tl.store(own + L.spanned + step, spanned.to(tl.float32))
    tl.store(own + L.length, length)
    gain = _store_slope(own, count, L)
    tl.debug_barrier()
    tl.store(own + L.gain, gain)
    tl.store(own + L.scale, scale / gain)

    for is_filled in tl.range(tl.where(count < length, 0, 1), 2, num_stages=1, disable_licm=True):
        store_time_covariance(own, gain, L)
        if is_filled == 0:
            fill_gaps(own, L)
    store_bins(own, first, length, L)
    store_noise_shape(own, count < length, L)
    store_beams(own, first, (last - first + 1) * L.K, 1, L.R, L.SWEEPS, L)


@triton.jit(
    do_not_specialize=["steps", "first_stage", "end_stage"],
    do_not_specialize_on_alignment=["histories"],
)
def prepare_kernel(
    histories: Pointer, workspace: Pointer, desks: Pointer, table: "Pointer | None", steps: Scalar,
    first_stage: Scalar, end_stage: Scalar, L: tl.constexpr,
) -> None:  # fmt: skip
    """Without a `table`, each stage of the alignment is a launch, and an FFT follows it."""
    await_inputs()
    user = tl.program_id(0).to(tl.int64)
    own = workspace + user * L.SIZE
    if first_stage == 0:
        _take_in(words(histories) + user * steps * (L.A * L.K), steps, own, L)
    if tl.load(own + L.is_still) > 0:
        return
    for stage in tl.range(first_stage, end_stage, num_stages=1, disable_licm=True):
        align(stage, steps, table, own, desks + user * L.DESK, L)
    if end_stage == STAGES:
        _store_bins_and_beams(own, L)
