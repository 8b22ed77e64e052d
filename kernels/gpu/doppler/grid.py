# mypy: disable-error-code="assignment"
"""From the channel to the grid `[D, LINKS, STEPS]`. Links are the antennas, then the beams."""

import triton
import triton.language as tl

from ..complex_tiles import plus, power, read, scaled, times, words, write
from ..kinds import Pointer, Scalar, Tile
from ..launch import await_inputs
from ..numerics import sides
from ..subcarrier_dft import dft_tile
from .layout import ROWS


@triton.jit
def _is_live(own: Pointer, k: Tile, L: tl.constexpr) -> Tile:
    return tl.load(own + L.live + k, k < L.K, 0.0) > 0


@triton.jit
def _store_band(own: Pointer, link: Scalar, band: Pointer, L: tl.constexpr) -> None:
    """A link's subcarriers at unit power, padded with zeros."""
    step, is_beam = tl.arange(0, L.STEPS)[:, None], link >= L.A
    for first in range(0, L.D, 64):
        k = first + tl.arange(0, 64)[None, :]
        sums = tl.zeros((L.STEPS, 64), tl.float32), tl.zeros((L.STEPS, 64), tl.float32)
        start = tl.where(is_beam, 0, link)
        for antenna in range(start, tl.where(first >= L.K, 0, tl.where(is_beam, L.A, link + 1))):
            real, imag = read(words(own) + L.beams + antenna * L.BEAMS + tl.maximum(link - L.A, 0))
            x = read(words(own) + L.channel + (step * L.A + antenna) * L.K + k, k < L.K)
            sums = plus(
                sums, times(x, (tl.where(is_beam, real, 1.0), tl.where(is_beam, -imag, 0.0)))
            )
        write(band + step * L.D + k, scaled(sums, tl.load(own + L.gain)), k < L.D)
    tl.debug_barrier()


@triton.jit
def _soften_edges(own: Pointer, band: Pointer, L: tl.constexpr) -> None:
    """In place: it reads only live subcarriers, and writes only the others."""
    step, slope = tl.arange(0, L.STEPS)[:, None], read(words(own) + L.slope)
    for first in range(0, L.D, 64):
        k = first + tl.arange(0, 64)[None, :]
        added = tl.zeros((L.STEPS, 64), tl.float32), tl.zeros((L.STEPS, 64), tl.float32)
        tapers = tl.zeros((1, 64), tl.float32)
        for side in range(-1, 2, 2):
            empty, gain = ~_is_live(own, k, L) & (k < L.D), (slope[0], side * slope[1])
            for distance in range(1, 4):
                source, taper = (k - side * distance + 2 * L.D) % L.D, 1 - 0.25 * distance
                is_nearest = empty & _is_live(own, source, L)
                x = read(band + step * L.D + source, is_nearest)
                added = plus(added, times(x, scaled(gain, taper)))
                tapers += tl.where(is_nearest, taper, 0.0)
                empty, gain = empty & ~is_nearest, times(gain, (slope[0], side * slope[1]))
        write(band + step * L.D + k, scaled(added, 1 / tl.maximum(tapers, 1.0)), tapers > 0)
    tl.debug_barrier()


@triton.jit
def grid_kernel(workspace: Pointer, table: "Pointer | None", L: tl.constexpr) -> None:
    """Without a `table` it stops at the band, for an FFT to go on from."""
    await_inputs()
    own, link = workspace + tl.program_id(0).to(tl.int64) * L.SIZE, tl.program_id(1)
    if tl.load(own + L.is_still) > 0:
        return
    band = words(own) + L.band + link.to(tl.int64) * (L.STEPS * L.D)
    _store_band(own, link, band, L)
    _soften_edges(own, band, L)
    if table is not None:
        for first in range(0, L.D, 64):
            tap, energy = first + tl.arange(0, 64), tl.zeros((64,), tl.float32)
            for first_step in range(0, L.STEPS, ROWS):
                step = first_step + tl.arange(0, ROWS)
                starts = own + 2 * (L.band + (link * L.STEPS + step) * L.D)
                tile = dft_tile(starts, step >= 0, None, table, tap, L.D, 0, True)
                series = sides(tile * 2**0.5)
                at = (tap[:, None] * L.LINKS + link) * L.STEPS + step[None, :]
                write(words(own) + L.grid + at, series, (tap < L.D)[:, None])
                energy += tl.sum(power(series), 1)
            at = own + L.strength + tap * L.R + link - L.A
            tl.store(at, energy / tl.load(own + L.length), tap < tl.where(link >= L.A, L.D, 0))
