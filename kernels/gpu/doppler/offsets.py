# mypy: disable-error-code="assignment"
"""The `offsets` `[3, STEPS]` of log gain, phase and delay: whether any are needed, and which."""

import triton
import triton.language as tl

from ..complex_tiles import (
    RADIAN,
    along,
    conjugate,
    direction,
    only,
    phase,
    power,
    read,
    scaled,
    times,
    total,
    turn,
    words,
)
from ..kinds import Pointer, Scalar, Tile
from ..launch import subroutine
from .layout import PROBED, TINY
from .probes import probe_count, series_at
from .timing import neighbours

_JITTER, _SHORT_JITTER, _DRIFT = tl.constexpr(3.8), tl.constexpr(40.0), tl.constexpr(3.5)
_PHASE_SHARE, _SURPRISE, _GAIN_JUMP = tl.constexpr(0.25), tl.constexpr(0.05), tl.constexpr(0.5)
_MOMENTUM, _DAMPING, _LONGEST_STEP = tl.constexpr(0.6), tl.constexpr(1e-4), tl.constexpr(0.5)
_WORTHWHILE, _WORTHWHILE_WITH_GAPS = tl.constexpr(1.2), tl.constexpr(0.8)
_BY_CHANCE, _HARMLESS = tl.constexpr(20.0), tl.constexpr(0.9)
_LEAST_DRIFT, _LEAST_RETIMED_DRIFT = tl.constexpr(0.012), tl.constexpr(0.004)
_PRIOR, _PRIOR_FLOOR = tl.constexpr(4.0), tl.constexpr(0.04)


@triton.jit
def _centred(values: Tile, present: Tile) -> Tile:
    return values - tl.sum(tl.where(present, values, 0.0)) / tl.sum(present.to(tl.float32))


@triton.jit
def _diagonal(matrix: Tile) -> Tile:
    index = tl.arange(0, matrix.shape[0])
    return tl.sum(tl.where(index[:, None] == index[None, :], matrix, 0.0), 1)


@triton.jit
def _slopes(kind: Scalar, present: Tile, own: Pointer, L: tl.constexpr) -> tuple[Tile, Tile]:
    step = tl.arange(0, L.STEPS)
    gradient = tl.load(own + L.gradient + kind * L.STEPS + step)
    relative = tl.where(present, _centred(gradient, present), 0.0)
    at = (kind // 2 * L.STEPS + step[:, None]) * L.STEPS + step[None, :]
    shared = tl.where(kind == 0, gradient - relative, 0.0)[:, None]
    curvature = read(words(own) + L.curvature + at)[0]
    return relative, curvature + tl.where(step[:, None] == step[None, :], shared, 0.0)


@triton.jit
def _coarse_phases(own: Pointer, L: tl.constexpr) -> tuple[Tile, Scalar]:
    """The phases that leave each cell turning most steadily, and whether they explain enough."""
    step, probe = tl.arange(0, L.STEPS), tl.arange(0, PROBED)[None, :]
    previous, gap = neighbours(own, L)
    live = (probe < probe_count(own, L)) & (gap > 0)[:, None]
    before = read(series_at(own, probe, previous[:, None], L), live)
    products = times(read(series_at(own, probe, step[:, None], L), live), conjugate(before))
    sizes = tl.load(own + L.probe_share + probe) * tl.sqrt(tl.load(own + L.probe_power + probe))
    products = scaled(products, sizes)
    shortest = tl.min(tl.where(gap > 0, gap, L.STEPS))
    turns, unturned = (tl.full((L.STEPS,), 1.0, tl.float32), tl.zeros((L.STEPS,), tl.float32)), 0.0
    for done in tl.range(4, num_stages=1, disable_licm=True):
        undo = along(only(gap == shortest, conjugate(direction(turns))), 1)
        rate = phase(total(times(products, undo), 0))[None, :]
        turns = total(times(products, turn(-rate * gap[:, None] / shortest)), 1)
        if done == 0:
            turns, unturned = total(products, 1), tl.sum(turns[0])
    most, turned = tl.sum(tl.sqrt(power(products))), tl.sum(tl.sqrt(power(turns)))
    pays = turned - unturned > (most - unturned) * _PHASE_SHARE + 1e-5 * most
    return tl.where(pays, -tl.cumsum(phase(turns), 0) / RADIAN, 0.0), pays


@triton.jit
def _surprise(own: Pointer, L: tl.constexpr) -> Scalar:
    """The mean power of a sounding's error when all the others predict it."""
    probe = tl.arange(0, PROBED)
    weight = tl.load(own + L.probe_share + probe) * tl.load(own + L.probe_power + probe)
    trace = tl.load(own + L.probe_trace + probe, probe < probe_count(own, L), 1.0)
    return tl.sum(weight * tl.load(own + L.count) / (trace + TINY)) / (tl.sum(weight) + TINY)


@subroutine
def run_score_tests(own: Pointer, L: tl.constexpr) -> None:
    """Of each sounding on its own, and of a steady drift in timing."""
    step, count = tl.arange(0, L.STEPS), tl.load(own + L.count)
    present = tl.load(own + L.present + step) > 0
    time = tl.where(present, _centred(step.to(tl.float32), present), 0.0)
    jitter, drift = -1 / ((count - 1) * (count - 1)) * _SHORT_JITTER, 0.0
    for kind in tl.range(3, num_stages=1):
        gradient, curvature = _slopes(kind, present, own, L)
        jitter += tl.sum(gradient * gradient / (_diagonal(curvature) + 1e-3)) / (count - 1)
        pull = tl.sum(gradient * time)  # the delay's comes last
        drift = pull * pull / (tl.sum(time[:, None] * curvature * time[None, :]) + 1e-3)
    tl.store(own + L.is_suspect, ((jitter > _JITTER) | (drift > _DRIFT)).to(tl.float32))
    tl.store(own + L.first_surprise, _surprise(own, L))


@subroutine
def diagnose(own: Pointer, L: tl.constexpr) -> None:
    """Stores whether the user is suspect, and the gains and phases to start from."""
    step = tl.arange(0, L.STEPS)
    present = tl.load(own + L.present + step) > 0
    phases, is_rephased = _coarse_phases(own, L)
    is_rephased = is_rephased & (tl.load(own + L.first_surprise) > _SURPRISE)
    tl.store(own + L.is_suspect, 1.0, is_rephased | (tl.load(own + L.is_retimed) > 0))

    before = tl.load(own + L.energy + neighbours(own, L)[0])
    jump = tl.log((tl.load(own + L.energy + step) + TINY) / (before + TINY)) / 2
    gains = -tl.cumsum(tl.where(tl.abs(jump) > _GAIN_JUMP, jump, 0.0), 0)
    tl.store(own + L.offsets + step, _centred(gains, present))
    tl.store(own + L.offsets + L.STEPS + step, phases)
    tl.debug_barrier()


@triton.jit
def _solved(matrix: Tile, side: Tile) -> Tile:
    """Gauss-Jordan elimination. A positive definite system needs no swaps."""
    index = tl.arange(0, matrix.shape[0])
    for pivot in range(matrix.shape[0]):
        row = tl.sum(tl.where(index[:, None] == pivot, matrix, 0.0), 0, keep_dims=True)
        column = tl.sum(tl.where(index[None, :] == pivot, matrix, 0.0), 1)
        factors = tl.where(
            index == pivot, 0.0, column / tl.sum(tl.where(index == pivot, column, 0.0))
        )
        side -= factors * tl.sum(tl.where(index == pivot, side, 0.0))
        matrix = tl.where(index[None, :] < pivot, matrix, matrix - factors[:, None] * row)
    return side / _diagonal(matrix)


@subroutine
def refine(
    is_settled: Scalar, is_last: Scalar, steps: Scalar, own: Pointer, L: tl.constexpr
) -> None:
    """A Gauss-Newton step to `found`. Once `is_settled`, it has a prior and momentum."""
    step, oldest = tl.arange(0, L.STEPS), L.STEPS - steps
    present, i, j = tl.load(own + L.present + step) > 0, step[:, None], step[None, :]
    # Each change from the snapshot before, less the steady rate.
    ends = tl.where(j == L.STEPS - 1, 1.0, 0.0) - tl.where(j == oldest, 1.0, 0.0)
    changes = tl.where(j == i, 1.0, 0.0) - tl.where(j == i - 1, 1.0, 0.0) - ends / (steps - 1)
    changes = tl.where(i > oldest, changes, 0.0)
    for kind in tl.range(3, num_stages=1, disable_licm=True):
        at = own + kind * L.STEPS + step
        offsets, last = tl.load(at + L.offsets), tl.load(at + L.found)
        gradient, curvature = _slopes(kind, present, own, L)
        size = tl.sum(_diagonal(curvature)) / steps + 1e-3
        pairs = tl.where(present[:, None] & present[None, :], 1.0, 0.0)
        curvature += size * (pairs + tl.where(i == j, _DAMPING, 0.0))
        if is_settled:
            change = tl.sum(changes * offsets[None, :], 1)
            variance = (change * change + tl.sum(change * change) / (steps - 1)) / 2
            variance += 1 / size * _PRIOR_FLOOR
            stiff = changes / variance[:, None] * _PRIOR
            curvature = tl.dot(tl.trans(changes), stiff, curvature, "ieee")
            gradient += tl.sum(stiff * change[:, None], 0)
        found = offsets - tl.clamp(_solved(curvature, gradient), -_LONGEST_STEP, _LONGEST_STEP)
        tl.debug_barrier()
        tl.store(at + L.found, found)
        ahead = tl.where(is_settled, found + (found - last) * _MOMENTUM, found)
        tl.store(at + L.offsets, tl.where(is_last, found, ahead))
    tl.debug_barrier()


@triton.jit
def judge(own: Pointer, L: tl.constexpr) -> Scalar:
    """Leaves the offsets that pay, in the last sounding's frame. Returns whether any do."""
    step, found = tl.arange(0, L.STEPS), own + L.found
    present = tl.load(own + L.present + step) > 0
    first, last = tl.min(tl.where(present, step, L.STEPS)), tl.max(tl.where(present, step, 0))
    before, after = tl.load(own + L.first_surprise), _surprise(own, L)
    bar = tl.minimum(after * _BY_CHANCE, 1.0) + _WORTHWHILE
    helps = before > after * tl.where(
        tl.load(own + L.count) > last - first, bar, _WORTHWHILE_WITH_GAPS
    )
    travel = tl.abs(tl.load(found + 2 * L.STEPS + first) - tl.load(found + 2 * L.STEPS + last))
    least = tl.where(tl.load(own + L.is_retimed) > 0, _LEAST_RETIMED_DRIFT, _LEAST_DRIFT)
    drifts = (travel > least * (last - first)) & (before > after * _HARMLESS)
    for kind in tl.static_range(3):
        offsets = tl.load(found + kind * L.STEPS + step) - tl.load(found + kind * L.STEPS + last)
        tl.store(
            own + L.offsets + kind * L.STEPS + step,
            offsets if kind == 2 else tl.where(helps, offsets, 0.0),
        )
    tl.debug_barrier()
    return helps | drifts
