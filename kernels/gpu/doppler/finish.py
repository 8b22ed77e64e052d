# mypy: disable-error-code="assignment"
"""The last launch: from taps back to subcarriers, and the expected error."""

import triton
import triton.language as tl

from ..chebyshev import tanh
from ..complex_tiles import plus, product, read, scaled, words, write
from ..kinds import Pointer, Pointers, Scalar, Tile
from ..launch import await_inputs
from ..numerics import sides
from ..subcarrier_dft import dft_tile
from .instants import distance
from .layout import ROWS, SILENCE
from .pools import cells_before

_ERROR_WIDTH, _CLUE_FLOOR = tl.constexpr(32), tl.constexpr(1e-5)


@triton.jit
def _mean(values: Pointer, count: Scalar, L: tl.constexpr) -> Scalar:
    """The sum of `count` numbers, for each of the user's series."""
    sums = tl.zeros((512,), tl.float32)
    for first in range(0, count, 512):
        index = first + tl.arange(0, 512)
        sums += tl.load(values + index, index < count, 0.0)
    return tl.sum(sums) / (L.D * L.A) + _CLUE_FLOOR


@triton.jit
def _expected_error(
    own: Pointer, found: Pointer, ahead: Scalar, weights: Pointers, L: tl.constexpr
) -> Scalar:
    count, length = cells_before(own, L.D, L), tl.load(own + L.length)
    clues = (
        _mean(own + L.explained + L.RESTS, count, L) + _mean(own + L.explained, L.D, L),
        _mean(found + L.RESTS, count, L),
        _mean(found, L.D, L),
        _mean(found + L.FILTERS + L.RESTS, count, L),
        tl.minimum(1 + distance(own, ahead, L), 16.0),
        tl.load(own + L.noise) + SILENCE,
        _mean(own + L.size, L.D, L),
        _mean(own + L.surprise, count, L),
        _mean(own + L.doubt, count, L),
        length / 16,
        tl.load(own + L.count) / length,
        tl.full((), L.A / 16, tl.float32),
        tl.full((), L.K / 16, tl.float32),
    )
    for_clues, bias, output = weights
    unit = tl.arange(0, _ERROR_WIDTH)
    hidden = tl.load(bias + unit)
    for index in tl.static_range(len(clues)):
        hidden += tl.load(for_clues + unit * len(clues) + index) * (tl.log(clues[index]) / 4)
    missed = clues[1] + clues[2]
    odds = missed / tl.maximum(clues[0] - missed, SILENCE)
    return tl.sigmoid(tl.log(odds) + tl.sum(tanh(hidden)[0] * tl.load(output + unit)))


@triton.jit
def _add_beams(own: Pointer, future: Pointer, antenna: Tile, L: tl.constexpr) -> None:
    beams = words(own) + L.beams + antenna * L.BEAMS
    for first in tl.range(0, L.D, 64, num_stages=1):
        tap = first + tl.arange(0, 64)
        at = future + antenna[:, None] * L.D + tap[None, :]
        live = (antenna < L.A)[:, None] & (tap < L.D)[None, :]
        cells = product(beams, 1, future + L.A * L.D + tl.minimum(tap, L.D - 1), L.D, L.R)
        write(at, plus(read(at, live), cells), live)
    tl.debug_barrier()


@triton.jit(do_not_specialize=["size", "instants", "ahead_step"])
def finish_kernel(
    workspace: Pointer, size: Scalar, weights: Pointers, aheads: Pointer, instants: Scalar,
    ahead_step: Scalar, futures: Pointer, clues: Pointer, table: "Pointer | None",
    channels: Pointer, errors: Pointer, L: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one instant's error, or else some antennas at one instant.

    Without a `table`, an FFT has transformed `futures` already.
    """
    await_inputs()
    user, job = tl.program_id(0).to(tl.int64), tl.program_id(1)
    own = workspace + user * size
    is_still = tl.load(own + L.is_still) > 0
    if job < instants:
        error = tl.where(tl.load(own + L.count) < 2, 1.0, 0.0)
        if not is_still:
            found = clues + (user * instants + job) * (2 * L.FILTERS)
            error = _expected_error(
                own, found, tl.load(aheads + user * ahead_step + job), weights, L
            )
        tl.store(errors + user * instants + job, error)
        return
    instant, antenna = job % instants, (job // instants - 1) * ROWS + tl.arange(0, ROWS)
    future = futures + (user * instants + instant) * (2 * L.LINKS * L.D)
    if not is_still:
        _add_beams(own, words(future), antenna, L)
    for first in range(0, L.K, 64):
        k = first + tl.arange(0, 64)
        live = (k < L.K)[:, None] & (antenna < L.A)[None, :]
        if is_still:
            channel = read(words(own) + L.newest + antenna[None, :] * L.K + k[:, None], live)
        else:
            if table is None:
                channel = read(words(future) + antenna[None, :] * L.D + k[:, None], live)
            else:
                starts = future + antenna * (2 * L.D)
                channel = sides(dft_tile(starts, antenna < L.A, None, table, k, L.D, 0, False))
            gain = tl.load(own + L.live + k, k < L.K, 0.0) * tl.load(own + L.scale) * 0.5**0.5
            channel = scaled(channel, gain[:, None])
        row = (user * L.A + antenna[None, :]) * instants + instant
        write(words(channels) + row * L.K + k[:, None], channel, live)
