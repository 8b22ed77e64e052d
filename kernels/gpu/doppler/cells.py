# mypy: disable-error-code="assignment"
"""The three launches over a user's cells: their trust, a sharper spectrum, and their filters."""

import triton
import triton.language as tl

from ..complex_tiles import only, power, read, scaled, total, words
from ..kinds import Complex, Pointer, Pointers, Scalar, Tile, Tiles
from ..launch import await_inputs
from ..toeplitz import solve
from .filters import analyse, bin_weights, store_filters, whiten
from .layout import CELL_FLOOR, ROWS, SILENCE, TINY
from .network import enhance
from .pools import around, cells_before, rows_at, store_part, tap_and_beam, whole_user

_MISFIT_FLOOR = tl.constexpr(1e-3)


@triton.jit
def own_and_desk(
    workspace: Pointer, size: Scalar, desks: Pointer, L: tl.constexpr
) -> tuple[Pointer, Pointer]:
    user = tl.program_id(0).to(tl.int64)
    return workspace + user * size, desks + (user * tl.num_programs(1) + tl.program_id(1)) * L.DESK


@triton.jit
def shared_inputs(own: Pointer, L: tl.constexpr) -> Tiles:
    bin_ = tl.arange(0, L.BINS)[None, :]
    return tl.load(own + L.width + bin_), tl.load(own + L.offset + bin_)


@triton.jit
def _power(own: Pointer, cell: Tile, L: tl.constexpr) -> Tile:
    return tl.load(own + L.strength + tl.load(own + L.index + cell).to(tl.int32)) + SILENCE


@triton.jit
def cell_series(own: Pointer, cell: Tile, L: tl.constexpr) -> Complex:
    tap, beam = tap_and_beam(own, cell, L)
    rows = words(own) + L.grid + (tap * L.LINKS + L.A + beam) * L.STEPS
    return read(rows[:, None] + tl.arange(0, L.STEPS)[None, :])


@triton.jit
def _impulse(step: Scalar, L: tl.constexpr) -> Complex:
    zeros = tl.zeros((ROWS, L.STEPS), tl.float32)
    return tl.where(tl.arange(0, L.STEPS)[None, :] == step, 1.0, zeros), zeros


@triton.jit
def _store_beam_means(desk: Pointer, parts: Pointer, L: tl.constexpr) -> Tile:
    """Returns the overall mean."""
    by_beam, overall = whole_user(parts, tl.num_programs(1), L)
    tl.store(rows_at(desk + L.by_beam, tl.arange(0, L.BEAMS), L), by_beam)
    tl.debug_barrier()
    return overall


@triton.jit
def _spectrum(
    spectra: Pointer, earlier: Tiles, misfits: Tiles, overall: Tile, cell: Tile, weights: Pointers,
    own: Pointer, desk: Pointer, L: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """A network's spectra for some cells, and their noise."""
    tap, beam = tap_and_beam(own, cell, L)
    cell_power = _power(own, cell, L)
    noise = tl.minimum(tl.load(own + L.noise) / cell_power, 4.0)
    in_tap, near, tap_trust = around(own, spectra, tap, overall, L)
    pooled = in_tap, near, tl.load(rows_at(desk + L.by_beam, beam, L)), overall
    inputs = (tl.load(rows_at(spectra, cell, L)),) + earlier + pooled  # noqa: RUF005
    constants = noise, cell_power / tl.load(own + L.tap_power + tap), tap_trust
    inputs = inputs + shared_inputs(own, L) + misfits
    return enhance(inputs, constants, weights, own, desk, L), noise


@triton.jit(do_not_specialize=["floor_count"])
def trust_kernel(
    workspace: Pointer, floors: Pointer, floor_count: Scalar, parts: Pointer, L: tl.constexpr
) -> None:
    await_inputs()
    user, bin_ = tl.program_id(0).to(tl.int64), tl.arange(0, L.BINS)
    own = workspace + user * L.SIZE
    if tl.load(own + L.is_still) > 0:
        return
    floor, weight = tl.zeros((L.BINS,), tl.float32), 0.0
    for first in range(0, floor_count, ROWS):
        index = first + tl.arange(0, ROWS)
        at, live = floors + (user * floor_count + index) * (L.BINS + 1), index < floor_count
        floor += tl.sum(tl.load(at[:, None] + bin_[None, :], live[:, None], 0.0), 0)
        weight += tl.sum(tl.load(at + L.BINS, live, 0.0))
    floor /= tl.load(own + L.noise_shape + bin_)
    noise = tl.min(tl.where(bin_ < L.F, floor, float("inf"))) / (weight + TINY) + TINY
    tl.store(own + L.noise, noise, tl.program_id(1) == 0)

    count = cells_before(own, L.D, L)
    for first in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        cell = tl.minimum(first + tl.arange(0, ROWS), count - 1)
        cell_noise = tl.minimum(noise / _power(own, cell, L), 4.0)
        tl.store(own + L.trust + cell, tl.load(own + L.share + cell) / (1 + 4 * cell_noise))
    store_part(own, own + L.measured, parts, L)


@triton.jit
def sharpen_kernel(
    workspace: Pointer, desks: Pointer, weights: Pointers, parts: Pointer, sharp_parts: Pointer,
    misfit_parts: Pointer, L: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    own, desk = own_and_desk(workspace, L.SIZE, desks, L)
    if tl.load(own + L.is_still) > 0:
        return
    overall, count = _store_beam_means(desk, parts, L), cells_before(own, L.D, L)
    step, whiteners = tl.arange(0, L.STEPS), words(desk) + L.whiteners
    start, stride = tl.program_id(1) * ROWS, tl.num_programs(1) * ROWS
    for first in tl.range(start, count, stride, num_stages=1, disable_licm=True):
        listed = first + tl.arange(0, ROWS)
        cell, live = tl.minimum(listed, count - 1), (listed < count)[:, None]
        spectrum, noise = _spectrum(own + L.measured, (), (), overall, cell, weights, own, desk, L)
        tl.store(rows_at(own + L.spectrum, cell, L), spectrum + CELL_FLOOR, live)
        spanned, length = tl.load(own + L.spanned + step) > 0, tl.load(own + L.length)
        whiten(spectrum * bin_weights(own, L), noise, own + L.spanned, whiteners, own, desk, L)

        oldest = tl.min(tl.where(spanned, step, L.STEPS))
        column = solve(whiteners, _impulse(oldest, L))
        corner = tl.sum(tl.where(step[None, :] == oldest, column[0], 0.0), 1, keep_dims=True)
        # R is Toeplitz, so its inverse's first column gives s (Musicus, 1985).
        s, place = tl.zeros((ROWS, L.BINS), tl.float32), (step - oldest)[None, :]
        for side in tl.range(2, num_stages=1, disable_licm=True):
            s = power(analyse(scaled(column, side * length - place), own, desk, L)) - s
        s = tl.maximum(s / (length * corner), 1e-6)
        q = analyse(solve(whiteners, cell_series(own, cell, L)), own, desk, L)
        misfit = power(q) / (s * _power(own, cell, L)[:, None])
        tl.store(rows_at(own + L.resolved, cell, L), length / s, live)
        tl.store(rows_at(own + L.sharp, cell, L), misfit * length / s + CELL_FLOOR, live)
        tl.store(rows_at(own + L.misfit, cell, L), misfit + _MISFIT_FLOOR, live)
    store_part(own, own + L.sharp, sharp_parts, L)
    store_part(own, own + L.misfit, misfit_parts, L)


@triton.jit
def cell_filters_kernel(
    workspace: Pointer, desks: Pointer, weights: Pointers, parts: Pointer, misfit_parts: Pointer,
    shape_parts: Pointer, L: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    own, desk = own_and_desk(workspace, L.SIZE, desks, L)
    if tl.load(own + L.is_still) > 0:
        return
    overall, count = _store_beam_means(desk, parts, L), cells_before(own, L.D, L)
    overall_misfit = whole_user(misfit_parts, tl.num_programs(1), L)[1]
    step = tl.arange(0, L.STEPS)
    start, stride = tl.program_id(1) * ROWS, tl.num_programs(1) * ROWS
    for first in tl.range(start, count, stride, num_stages=1, disable_licm=True):
        listed = first + tl.arange(0, ROWS)
        cell, live = tl.minimum(listed, count - 1), listed < count
        near = around(own, own + L.misfit, tap_and_beam(own, cell, L)[0], overall_misfit, L)[1]
        earlier = (
            tl.load(rows_at(own + L.spectrum, cell, L)),
            tl.load(rows_at(own + L.resolved, cell, L)),
        )
        spectrum, noise = _spectrum(
            own + L.sharp, earlier, (near, overall_misfit), overall, cell, weights, own, desk, L
        )
        weighted = spectrum * bin_weights(own, L)
        shape = spectrum / tl.sum(weighted, 1, keep_dims=True) + CELL_FLOOR
        tl.store(rows_at(own + L.shape, cell, L), shape, live[:, None])
        whiteners = store_filters(L.RESTS + first, live, weighted, noise, own, desk, L)

        solved = solve(whiteners, cell_series(own, cell, L))
        # The whitener's last corner is the root of the newest snapshot's precision.
        newest = tl.max(tl.where(tl.load(own + L.present + step) > 0, step, 0))
        root, _ = read(whiteners + newest * (L.STEPS + 1) * ROWS + tl.arange(0, ROWS))
        doubt = 1 / (root * root)
        surprise = power(total(only(step[None, :] == newest, solved), 1)) * doubt * doubt
        tl.store(own + L.surprise + cell, tl.load(own + L.share + cell) * surprise, live)
        tl.store(own + L.doubt + cell, tl.load(own + L.size + L.RESTS + cell) * doubt, live)
    store_part(own, own + L.shape, shape_parts, L)
