# mypy: disable-error-code="assignment"
"""The alignment's coarse delays, from matching each snapshot to the one before.

`to_transform` `[FEW + 5, STEPS, D]` holds the beams; their products with the snapshot before; the
delay profiles; and their products. Products take two links, for the even and odd of 2D delays.
"""

import triton
import triton.language as tl

from ..complex_tiles import conjugate, only, plus, power, read, scaled, times, words, write
from ..kinds import Pointer, Scalar, Tile
from ..numerics import unit_root
from .layout import TINY

_PROFILE_WEIGHT, _TIMING_SHARE = tl.constexpr(0.8), tl.constexpr(0.17)


@triton.jit
def neighbours(own: Pointer, L: tl.constexpr) -> tuple[Tile, Tile]:
    """The present snapshot before each, and the periods since: 0 for the first and the lost."""
    step = tl.arange(0, L.STEPS)
    present = tl.load(own + L.present + step) > 0
    latest = tl.max(
        tl.where(present[None, :] & (step[None, :] < step[:, None]), step[None, :], -1), 1
    )
    previous = tl.where(present & (latest >= 0), latest, step)
    return previous, step - previous


@triton.jit
def link_at(links: Pointer, link: Scalar, step: Tile, column: Tile, L: tl.constexpr) -> Pointer:
    return links + (link * L.STEPS + step) * L.D + column


@triton.jit
def store_lag_products(
    rows: Pointer, COUNT: tl.constexpr, PITCH: tl.constexpr, LINK: tl.constexpr,
    OF_PROFILES: tl.constexpr, own: Pointer, L: tl.constexpr,
) -> Tile:  # fmt: skip
    """Sums the products over `rows` `[COUNT, STEPS, PITCH]`. Returns each snapshot's energy."""
    previous, gap = neighbours(own, L)
    step, energy = tl.arange(0, L.STEPS)[:, None], tl.zeros((L.STEPS, 64), tl.float32)
    for first in range(0, L.D, 64):
        k = first + tl.arange(0, 64)[None, :]
        sums = tl.zeros((L.STEPS, 64), tl.float32), tl.zeros((L.STEPS, 64), tl.float32)
        for index in tl.range(COUNT, num_stages=1):
            at = rows + index * (L.STEPS * PITCH) + k
            x, before = (
                read(at + step * PITCH, k < L.K),
                read(at + previous[:, None] * PITCH, k < L.K),
            )
            sums, energy = plus(sums, times(x, conjugate(before))), energy + power(x)
        sums = only(gap[:, None] > 0, sums)
        if OF_PROFILES:  # real rows took the inverse transform, and this is half their spectrum
            sums = scaled(conjugate(sums), tl.where(k == 0, 1.0, 2.0))
        at = link_at(words(own) + L.to_transform, LINK, step, k, L)
        write(at, sums, k < L.D)
        write(at + L.STEPS * L.D, times(sums, unit_root(k, 2 * L.D)), k < L.D)
    return tl.sum(energy, 1)


@triton.jit
def store_profiles(own: Pointer, L: tl.constexpr) -> None:
    step = tl.arange(0, L.STEPS)[:, None]
    for first in range(0, L.D, 64):
        tap, sums = first + tl.arange(0, 64)[None, :], tl.zeros((L.STEPS, 64), tl.float32)
        for beam in tl.range(L.FEW, num_stages=1):
            sums += power(read(link_at(words(own) + L.transformed, beam, step, tap, L), tap < L.D))
        at = link_at(words(own) + L.to_transform, L.FEW + 2, step, tap, L)
        write(at, (tl.sqrt(sums), tl.zeros_like(sums)), tap < L.D)


@triton.jit
def _match(own: Pointer, step: Tile, delay: Tile, L: tl.constexpr) -> Tile:
    """How well each snapshot matches the one before at a `delay`, in quarter taps."""
    delay = (delay + 2 * L.D) % (2 * L.D)
    at = link_at(words(own) + L.transformed, L.FEW + delay % 2, step, delay // 2, L)
    coherent, of_profiles = tl.sqrt(power(read(at))), read(at + 3 * L.STEPS * L.D)[0]
    return (coherent + (of_profiles - coherent) * _PROFILE_WEIGHT) * L.D**0.5


@triton.jit
def coarse_delays(own: Pointer, L: tl.constexpr) -> tuple[Tile, Scalar]:
    """Each snapshot's delay in taps, and whether those explain enough."""
    step = tl.arange(0, L.STEPS)
    top, peak = tl.full((L.STEPS,), -float("inf"), tl.float32), tl.zeros((L.STEPS,), tl.int32)
    for first in range(0, 2 * L.D, 64):
        delay = tl.minimum(first + tl.arange(0, 64)[None, :], 2 * L.D - 1)
        match = _match(own, step[:, None], delay, L)
        best = tl.max(match, 1)
        where = tl.min(tl.where(match == best[:, None], delay, 2 * L.D), 1)
        top, peak = tl.maximum(top, best), tl.where(best > top, where, peak)
    left, right = _match(own, step, peak - 1, L), _match(own, step, peak + 1, L)
    fraction = (right - left) / (2 * (2 * top - left - right) + 1e-4 * top + TINY)
    previous, gap = neighbours(own, L)
    shifts = tl.where(gap > 0, ((peak + L.D) % (2 * L.D) - L.D + fraction) / 4, 0.0)

    energy = tl.load(own + L.energy + step) * tl.load(own + L.energy + previous)
    most = tl.sum(tl.where(gap > 0, tl.sqrt(energy), 0.0))
    before = tl.sum(_match(own, step, 0 * step, L))
    after = tl.sum(top + fraction * (right - left) / 4)
    pays = after - before > (most - before) * _TIMING_SHARE + 1e-5 * most
    return tl.where(pays, tl.cumsum(shifts, 0), 0.0), pays
