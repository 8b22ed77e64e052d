# mypy: disable-error-code="assignment"
"""Splitting the grid into its strongest cells and each tap's rest, and measuring their spectra.

The cells are listed in the order of their taps, and `starts` says where each tap's begin. The rest
takes the place of the antennas' series in the grid.
"""

import triton
import triton.language as tl

from ..complex_tiles import minus, power, product, read, scaled, words, write
from ..kinds import Pointer, Scalar, Tile
from ..launch import await_inputs
from .cells import own_and_desk
from .layout import CELL_FLOOR, SILENCE

_REST_FLOOR = tl.constexpr(1e-4)


@triton.jit
def threshold(strengths: Pointer, COUNT: tl.constexpr, KEPT: tl.constexpr) -> Scalar:
    """Just over the strength of the first cell left out. Each pass settles four of its bits."""
    digit, found = tl.arange(0, 16), tl.zeros((), tl.int32)
    for done in range(8):
        candidates = found + (digit << tl.maximum(27 - 4 * done, 0))
        reached = tl.zeros((16, 128), tl.int32)
        for first in range(0, COUNT, 128):
            cell = first + tl.arange(0, 128)[None, :]
            bits = tl.load(strengths + cell, cell < COUNT, 0.0).to(tl.int32, bitcast=True)
            reached += (bits >= candidates[:, None]).to(tl.int32)
        found = tl.max(tl.where(tl.sum(reached, 1) > KEPT, candidates, found))
    return found.to(tl.float32, bitcast=True) + SILENCE


@triton.jit
def share_of(strength: Tile, bar: Scalar) -> Tile:
    return tl.where(strength > bar, tl.clamp(4 * (strength / bar - 1), 0.0, 1.0), 0.0)


@triton.jit
def _count_above(strengths: Pointer, count: Scalar, bar: Scalar) -> Scalar:
    above = tl.zeros((512,), tl.int32)
    for first in range(0, count, 512):
        cell = first + tl.arange(0, 512)
        above += (tl.load(strengths + cell, cell < count, 0.0) > bar).to(tl.int32)
    return tl.sum(above)


@triton.jit
def _periodogram(own: Pointer, series: Pointer, L: tl.constexpr) -> Tile:
    windowed = words(own) + L.windowed + tl.arange(0, L.BINS)
    return power(product(series, 1, windowed, L.BINS, L.STEPS))


@triton.jit
def _store_rest(
    own: Pointer, desk: Pointer, rows: Pointer, share: Tile, L: tl.constexpr
) -> tuple[Scalar, Tile]:
    """Takes the cells' shares out of one tap. Returns the energy and the periodogram left."""
    beam, step = tl.arange(0, L.BEAMS)[:, None], tl.arange(0, L.STEPS)
    cells = read(rows + (L.A + beam) * L.STEPS + step[None, :], beam < L.R)
    shared = words(desk) + L.operand + step
    write(shared[None, :] + beam * L.STEPS, scaled(cells, share[:, None]))
    energy, spectrum = 0.0, tl.zeros((L.BINS,), tl.float32)
    for first in tl.range(0, L.A, 16, num_stages=1, disable_licm=True):
        antenna = first + tl.arange(0, 16)
        series, live = rows + tl.minimum(antenna, L.A - 1) * L.STEPS, (antenna < L.A)[:, None]
        whole = read(series[:, None] + step[None, :], live)
        tl.debug_barrier()
        taken = product(words(own) + L.beams + antenna * L.BEAMS, 1, shared, L.STEPS, L.R)
        rest = minus(whole, taken)
        write(series[:, None] + step[None, :], rest, live)
        tl.debug_barrier()
        energy += tl.sum(power(rest))
        spectrum += tl.sum(tl.where(live, _periodogram(own, series, L), 0.0), 0)
    return energy, spectrum


@triton.jit
def measure_kernel(workspace: Pointer, desks: Pointer, floors: Pointer, L: tl.constexpr) -> None:
    """A program takes a run of taps, and leaves its part of the noise's sums in `floors`."""
    await_inputs()
    user, part, parts = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    own, desk = own_and_desk(workspace, L.SIZE, desks, L)
    if tl.load(own + L.is_still) > 0:
        return
    beam, bin_, length = tl.arange(0, L.BEAMS), tl.arange(0, L.BINS), tl.load(own + L.length)
    bar, first = threshold(own + L.strength, L.D * L.R, L.CELLS), L.D * part // parts
    listed = _count_above(own + L.strength, first * L.R, bar)
    floor, weight = tl.zeros((L.BINS,), tl.float32), 0.0
    for tap in tl.range(first, L.D * (part + 1) // parts, num_stages=1, disable_licm=True):
        rows = words(own) + L.grid + tl.cast(tap, tl.int64) * (L.LINKS * L.STEPS)
        strength = tl.load(own + L.strength + tap * L.R + beam, beam < L.R, 0.0)
        is_kept, cell_power = strength > bar, strength + SILENCE
        share = share_of(strength, bar)
        tl.store(own + L.is_cell + tap * L.R + beam, is_kept.to(tl.float32), beam < L.R)
        cell, count = listed + tl.cumsum(is_kept.to(tl.int32), 0) - 1, tl.sum(is_kept.to(tl.int32))
        tl.store(own + L.starts + tap, listed.to(tl.float32))
        tl.store(own + L.tap_power + tap, tl.sum(strength) + SILENCE)
        listed += count
        if count > 0:
            tl.store(own + L.index + cell, (tap * L.R + beam).to(tl.float32), is_kept)
            tl.store(own + L.share + cell, share, is_kept)
            tl.store(own + L.size + L.RESTS + cell, share * cell_power, is_kept)
            spectra = _periodogram(own, rows + (L.A + tl.minimum(beam, L.R - 1)) * L.STEPS, L)
            spectra = spectra / cell_power[:, None] + CELL_FLOOR
            at = own + L.measured + cell[:, None] * L.BINS + bin_[None, :]
            tl.store(at, spectra, is_kept[:, None])
            floor += tl.sum(share[:, None] * spectra, 0)
            weight += tl.sum(share / cell_power)

        energy, spectrum = _store_rest(own, desk, rows, share, L)
        freedom = L.A - tl.sum(share * (2 - share))
        members = tl.maximum(freedom, 1.0)
        rest_power = energy / (length * members) + SILENCE
        spectrum = spectrum / (rest_power * members) + _REST_FLOOR
        tl.store(own + L.freedom + tap, freedom)
        tl.store(own + L.rest_power + tap, rest_power)
        tl.store(own + L.size + tap, members * rest_power)
        tl.store(own + L.rest_measured + tap * L.BINS + bin_, spectrum)
        heard = 1 - SILENCE / rest_power
        floor += freedom * heard * heard * heard * spectrum
        weight += freedom * heard * heard * heard / rest_power
    if part == parts - 1:
        tl.store(own + L.starts + L.D, listed.to(tl.float32))
    floors += (user * parts + part) * (L.BINS + 1)
    tl.store(floors + bin_, floor)
    tl.store(floors + L.BINS, weight)
