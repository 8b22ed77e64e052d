# mypy: disable-error-code="assignment"
"""Means of the cells' spectra, weighed by their trust: in a tap, near it, in a beam and overall.

A sum over a whole user takes two launches. In the first, each program leaves a *part*: its own
cells' sums in each beam, `[BEAMS, BINS]`, and then those beams' trust.
"""

import triton
import triton.language as tl

from ..kinds import Pointer, Scalar, Tile
from .layout import CELL_FLOOR, ROWS

_PRIOR = tl.constexpr(0.01)


@triton.jit
def cells_before(own: Pointer, tap: Scalar, L: tl.constexpr) -> Scalar:
    return tl.load(own + L.starts + tap).to(tl.int32)


@triton.jit
def tap_and_beam(own: Pointer, cell: Tile, L: tl.constexpr) -> tuple[Tile, Tile]:
    index = tl.load(own + L.index + cell).to(tl.int32)
    return index // L.R, index % L.R


@triton.jit
def rows_at(spectra: Pointer, row: Tile, L: tl.constexpr) -> Pointer:
    return spectra + row[:, None] * L.BINS + tl.arange(0, L.BINS)[None, :]


@triton.jit
def _mean(sums: Tile, trust: Tile, wider: Tile) -> Tile:
    return (sums + _PRIOR * wider) / (trust + _PRIOR)


@triton.jit
def _part(parts: Pointer, index: Scalar, count: Scalar, L: tl.constexpr) -> Pointer:
    return parts + (tl.program_id(0).to(tl.int64) * count + index) * (L.BEAMS * (L.BINS + 1))


@triton.jit
def store_part(own: Pointer, spectra: Pointer, parts: Pointer, L: tl.constexpr) -> None:
    """The program's tiles of cells are every `tl.num_programs(1)`-th."""
    count, beam = cells_before(own, L.D, L), tl.arange(0, L.BEAMS)
    sums, trust = tl.zeros((L.BEAMS, L.BINS), tl.float32), tl.zeros((L.BEAMS,), tl.float32)
    tl.debug_barrier()
    for first in tl.range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS, num_stages=1):
        listed = first + tl.arange(0, ROWS)
        cell = tl.minimum(listed, count - 1)
        weights = tl.load(own + L.trust + cell, listed < count, 0.0)[None, :]
        weights = tl.where(tap_and_beam(own, cell, L)[1][None, :] == beam[:, None], weights, 0.0)
        sums = tl.dot(weights, tl.load(rows_at(spectra, cell, L)), sums, "ieee")
        trust += tl.sum(weights, 1)
    part = _part(parts, tl.program_id(1), tl.num_programs(1), L)
    tl.store(rows_at(part, beam, L), sums)
    tl.store(part + L.BEAMS * L.BINS + beam, trust)


@triton.jit
def whole_user(parts: Pointer, count: Scalar, L: tl.constexpr) -> tuple[Tile, Tile]:
    """The mean in each beam, and the overall one `[1, BINS]`."""
    beam = tl.arange(0, L.BEAMS)
    sums, trust = tl.zeros((L.BEAMS, L.BINS), tl.float32), tl.zeros((L.BEAMS,), tl.float32)
    for index in range(count):
        part = _part(parts, index, count, L)
        sums += tl.load(rows_at(part, beam, L))
        trust += tl.load(part + L.BEAMS * L.BINS + beam)
    overall = _mean(tl.sum(sums, 0, keep_dims=True), tl.sum(trust), CELL_FLOOR)
    return _mean(sums, trust[:, None], overall), overall


@triton.jit
def around(
    own: Pointer, spectra: Pointer, tap: Tile, overall: Tile, L: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """For each of `tap`: the mean in it, the mean within two taps, and one more than its trust."""
    count = cells_before(own, L.D, L)
    low, high = tl.min(tap) - 2 + L.D, tl.max(tap) + 3 + L.D  # the taps wrap round
    start = cells_before(own, low % L.D, L) + low // L.D * count
    end = tl.minimum(cells_before(own, high % L.D, L) + high // L.D * count, start + count)
    inside, near = tl.zeros((ROWS, L.BINS), tl.float32), tl.zeros((ROWS, L.BINS), tl.float32)
    inside_trust, near_trust = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in tl.range(start, end, ROWS, num_stages=1):
        listed = first + tl.arange(0, ROWS)
        cell = listed % count
        trust = tl.load(own + L.trust + cell, listed < end, 0.0)[None, :]
        gap = tap_and_beam(own, cell, L)[0][None, :] - tap[:, None]
        shift = (gap + 2 + L.D) % L.D
        weights = tl.where(gap == 0, trust, 0.0)
        # Among fewer than five taps, one is a neighbour more than once.
        near_weights = tl.where(shift < 5, trust * ((4 - shift) // L.D + 1), 0.0)
        rows = tl.load(rows_at(spectra, cell, L))
        inside = tl.dot(weights, rows, inside, "ieee")
        near = tl.dot(near_weights, rows, near, "ieee")
        inside_trust += tl.sum(weights, 1)
        near_trust += tl.sum(near_weights, 1)
    near = _mean(near, near_trust[:, None], overall)
    return _mean(inside, inside_trust[:, None], near), near, 1 + inside_trust
