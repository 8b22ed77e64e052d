# mypy: disable-error-code="assignment"
"""The filters of the taps' rests, and the future `[P, LINKS, D]` of each rest and cell."""

import triton
import triton.language as tl

from ..complex_tiles import (
    along,
    conjugate,
    power,
    read,
    scaled,
    times,
    total,
    turn,
    words,
    write,
)
from ..kinds import Complex, Pointer, Pointers, Scalar, Tile
from ..launch import await_inputs, subroutine
from ..toeplitz import solve
from .cells import cell_series, own_and_desk, shared_inputs
from .filters import bin_weights, store_filters, synthesise, whiteners_of
from .layout import ROWS
from .network import enhance
from .pools import around, cells_before, rows_at, tap_and_beam, whole_user


@triton.jit
def distance(own: Pointer, ahead: Scalar, L: tl.constexpr) -> Scalar:
    """The periods from an instant to the nearest snapshot that is present."""
    step = tl.arange(0, L.STEPS)
    gaps = tl.abs(ahead + (L.STEPS - 1 - step))
    return tl.min(tl.where(tl.load(own + L.present + step) > 0, gaps, float("inf")))


@triton.jit
def _waves(own: Pointer, ahead: Scalar, L: tl.constexpr) -> Complex:
    side = tl.load(own + L.side + tl.arange(0, L.BINS)[None, :])
    doubt = tl.maximum(0.5 - 16 * (0.5 - tl.abs(side)), 0.0)
    real, imag = turn(tl.where(side > 0, -ahead, ahead))
    waves = turn((side + tl.load(own + L.middle)) * (L.STEPS - 1 + ahead))
    waves = times(waves, (1 + doubt * (real - 1), doubt * imag))
    drift = 2 * bin_weights(own, L) * tl.maximum(distance(own, ahead, L) - 4, 0.0)
    return scaled(waves, tl.exp(-drift * drift))


@subroutine
def _fit_rests(
    first: Scalar, parts: Pointer, part_count: Scalar, weights: Pointers, own: Pointer,
    desk: Pointer, L: tl.constexpr,
) -> None:  # fmt: skip
    typical = whole_user(parts, part_count, L)[1]
    row = first + tl.arange(0, ROWS)
    tap, noise = tl.minimum(row, L.D - 1), tl.load(own + L.noise)
    in_tap, near, tap_trust = around(own, own + L.shape, tap, typical, L)
    neighbours = tl.zeros((ROWS, L.BINS), tl.float32)
    for shift in range(L.D - 2, L.D + 3):
        neighbours += tl.load(rows_at(own + L.rest_measured, (tap + shift) % L.D, L))
    measured = tl.load(rows_at(own + L.rest_measured, tap, L))
    spectra = (measured, neighbours / 5, in_tap, near, typical) + shared_inputs(own, L)  # noqa: RUF005
    rest_noise = tl.minimum(noise / tl.load(own + L.rest_power + tap), 4.0)
    constants = rest_noise, 1 + tl.load(own + L.freedom + tap), tap_trust
    weighted = enhance(spectra, constants, weights, own, desk, L) * bin_weights(own, L)
    store_filters(first, row < L.D, weighted, rest_noise, own, desk, L)


@triton.jit
def _store_rests(
    first: Scalar, filters: Complex, future: Pointer, own: Pointer, L: tl.constexpr
) -> None:
    """Also writes zero for the beams that have no cell in these taps."""
    tap = first + tl.arange(0, ROWS)
    rests = words(own) + L.grid + tl.minimum(tap, L.D - 1) * (L.LINKS * L.STEPS)
    for first_link in tl.range(0, L.LINKS, 16, num_stages=1, disable_licm=True):
        link = first_link + tl.arange(0, 16)[None, :]
        at = (rests[:, None] + link * L.STEPS)[:, :, None] + tl.arange(0, L.STEPS)[None, None, :]
        sums = total(times(read(at, (link < L.A)[:, :, None]), along(filters, 1)), 2)
        live = (tap < L.D)[:, None] & (link < L.LINKS)
        at = own + L.is_cell + tap[:, None] * L.R + link - L.A
        is_cell = tl.load(at, live & (link >= L.A), 0.0) > 0
        write(future + link * L.D + tap[:, None], sums, live & ~is_cell)


@triton.jit
def _store_cells(
    cell: Tile, live: Tile, filters: Complex, future: Pointer, own: Pointer, L: tl.constexpr
) -> Tile:
    """Returns each cell's energy."""
    predicted = total(times(cell_series(own, cell, L), filters), 1)
    tap, beam = tap_and_beam(own, cell, L)
    share = tl.load(own + L.share + cell)
    write(future + (L.A + beam) * L.D + tap, scaled(predicted, share), live)
    return share * power(predicted)


@triton.jit(do_not_specialize=["size", "part_count", "instants", "ahead_step"])
def instants_kernel(
    workspace: Pointer, size: Scalar, desks: Pointer, weights: Pointers, parts: Pointer,
    part_count: Scalar, aheads: Pointer, instants: Scalar, ahead_step: Scalar, futures: Pointer,
    clues: Pointer, L: tl.constexpr,
) -> None:  # fmt: skip
    """With no `parts` the rests have their filters: it reads only kept fits, and changes none.

    `clues` `[users, P, 2, FILTERS]` gets each filter's error, and the energy that it predicts.
    """
    await_inputs()
    own, desk = own_and_desk(workspace, size, desks, L)
    if tl.load(own + L.is_still) > 0:
        return
    user, end = tl.program_id(0).to(tl.int64), L.RESTS + cells_before(own, L.D, L)
    start, stride = tl.program_id(1) * ROWS, tl.num_programs(1) * ROWS
    unfitted = tl.where(part_count > 0, L.RESTS, 0)
    for first in tl.range(start, unfitted, stride, num_stages=1):
        _fit_rests(first, parts, part_count, weights, own, desk, L)
    for first in tl.range(start, end, stride, num_stages=1, disable_licm=True):
        row = first + tl.arange(0, ROWS)
        live = row < tl.where(first < L.RESTS, L.D, end)
        for index in tl.range(instants, num_stages=1, disable_licm=True):
            waves = _waves(own, tl.load(aheads + user * ahead_step + index), L)
            weighted = tl.load(rows_at(own + L.filter_spectra, row, L))
            cross = synthesise(scaled(conjugate(waves), weighted), own, desk, L)
            filters = conjugate(solve(whiteners_of(own, first, L), cross))
            error = tl.maximum(tl.sum(weighted, 1) - tl.sum(times(filters, cross)[0], 1), 0.0)
            found = clues + (user * instants + index) * (2 * L.FILTERS) + row
            tl.store(found, tl.load(own + L.size + row, live, 0.0) * error)
            future = words(futures) + (user * instants + index) * (L.LINKS * L.D)
            if first < L.RESTS:
                _store_rests(first, filters, future, own, L)
            else:
                cell = tl.minimum(row, end - 1) - L.RESTS
                tl.store(found + L.FILTERS, _store_cells(cell, live, filters, future, own, L))
