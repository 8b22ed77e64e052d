# mypy: disable-error-code="assignment"
"""The unitary DFT over the subcarriers, as a matrix product at fp32's precision.

Complex arrays come in two layouts. *Pairs* are the callers' `[N, steps, K, 2]`. *Planes* are
`[N, K, 2, steps]`, which keeps each tap's series together. In a tile, subcarriers run down, and
across run the real parts of some rows (a row is one step of one link), then their imaginary parts.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile
from .launch import await_inputs, cdiv, launch, scratch, tuned
from .numerics import norms, side_by_side, unit_root
from .pieces import HALVES_PEAK, halves_gain, load_pieces, multiply, split, store_pieces

# The product grows with the square of the subcarriers; cuFFT serves more than these.
MOST_SUBCARRIERS = 512
_SPAN = tl.constexpr(64)


@triton.jit
def _hartley_kernel(table: Pointer, K: tl.constexpr, PITCH: tl.constexpr) -> None:
    await_inputs()
    row = (tl.program_id(0) * 4 + tl.arange(0, 4))[:, None]
    column = (tl.program_id(1) * _SPAN + tl.arange(0, _SPAN))[None, :]
    cosine, sine = unit_root(row * column, K)
    entries = tl.where((row < K) & (column < K), (cosine + sine) * HALVES_PEAK, 0.0)
    store_pieces(table + row * PITCH + column, PITCH * PITCH, entries, None, 2)


def dft_table(like: Tensor, subcarriers: int) -> Tensor:
    """The halves of Hartley's matrix, cosine plus sine. The DFT's would be twice the size."""
    side = cdiv(subcarriers, _SPAN.value) * _SPAN.value
    table = scratch(like, 2, side, side, dtype=torch.float16)
    launch(_hartley_kernel, (side // 4, side // _SPAN.value), table, subcarriers, side)
    return table


@triton.jit
def plane_offsets(
    row: Tile, part: Tile, K: tl.constexpr, STEPS: tl.constexpr, PITCH: tl.constexpr
) -> Tile:
    """Where each row's first tap is, in planes of `PITCH` steps of which `STEPS` are rows."""
    return row // STEPS * 2 * K * PITCH + part * PITCH + row % STEPS


@triton.jit
def load_parts(
    starts: Pointer, live: Tile, k: Tile, wanted: Tile, PITCH: tl.constexpr
) -> tuple[Tile, Tile]:
    """The real and imaginary parts at subcarriers `k`, from planes; from pairs if `PITCH` is 0."""
    if PITCH == 0:
        at = starts[:, None, None] + 2 * k[None, :, None] + tl.arange(0, 2)[None, None, :]
        real, imag = tl.split(tl.load(at, live[:, None, None] & wanted[None, :, None], 0.0))
        real, imag = tl.trans(real), tl.trans(imag)
    else:
        at, mask = starts[None, :] + k[:, None] * 2 * PITCH, live[None, :] & wanted[:, None]
        real, imag = tl.load(at, mask, 0.0), tl.load(at + PITCH, mask, 0.0)
    return real, imag


@triton.jit
def dft_tile(
    starts: Pointer, live: Tile, gain: "Tile | None", table: Pointer, k: Tile, K: tl.constexpr,
    PITCH: tl.constexpr, INVERSE: tl.constexpr,
) -> Tile:  # fmt: skip
    """The DFT, at subcarriers `k`, of the rows that begin at `starts`; zero outside K.

    A `gain` multiplies the rows, and must leave them within 32. Without one, any size will do.
    """
    ROWS: tl.constexpr = starts.shape[0]
    SIDE: tl.constexpr = (K + _SPAN - 1) // _SPAN * _SPAN
    SIGN: tl.constexpr = -1.0 if INVERSE else 1.0
    inside = ((k >= 0) & (k < K))[:, None]
    total = tl.zeros((k.shape[0], 2 * ROWS), tl.float32)
    for first in range(0, K, _SPAN):
        inner = first + tl.arange(0, _SPAN)
        # Cosines see a row's even part, and sines its odd part. Both loads are made to look
        # scattered, so that they get one layout.
        real, imag = load_parts(starts, live, K - (K - inner), inner < K, PITCH)
        mirror_real, mirror_imag = load_parts(starts, live, (K - inner) % K, inner < K, PITCH)
        folded = side_by_side(
            real + mirror_real + SIGN * (imag - mirror_imag),
            imag + mirror_imag - SIGN * (real - mirror_real),
        )
        if gain is None:
            factor, unit = halves_gain(tl.max(tl.abs(folded), 0, keep_dims=True))
        else:
            factor, unit = gain * (HALVES_PEAK / 128), 128 / HALVES_PEAK
        roots = load_pieces(table + k[:, None] * SIDE + inner[None, :], SIDE * SIDE, inside, 2)
        total += multiply(roots, split(folded * factor, 2, tl.float16)) * unit
    return total * (0.5 / HALVES_PEAK * K**-0.5)


@triton.jit(do_not_specialize=["links"])
def _to_taps_kernel(
    pairs: Pointer, table: Pointer, planes: Pointer, row_norms: "Pointer | None", links: Scalar,
    K: tl.constexpr, STEPS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    first, k = tl.program_id(0).to(tl.int64) * ROWS, tl.program_id(1) * _SPAN + tl.arange(0, _SPAN)
    row, column = first + tl.arange(0, ROWS), tl.arange(0, 2 * ROWS)[None, :]
    starts, exists = pairs + row * 2 * K, row // STEPS < links
    taps = dft_tile(starts, exists, None, table, k, K, 0, True)
    if row_norms is not None:  # noqa: SIM102 (the first test is made at compile time)
        if tl.program_id(1) == 0:
            tl.store(row_norms + row, norms(starts, exists, 2 * K, 128), exists)
    row = first + column % ROWS
    at = plane_offsets(row, column // ROWS, K, STEPS, STEPS) + k[:, None] * 2 * STEPS
    tl.store(planes + at, taps, (row // STEPS < links) & (k < K)[:, None])


@triton.jit(do_not_specialize=["links"])
def _from_taps_kernel(
    planes: Pointer, table: Pointer, addend: "Pointer | None", pairs: Pointer, links: Scalar,
    K: tl.constexpr, STEPS: tl.constexpr, PITCH: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first, exists = tl.program_id(1) * _SPAN, row // STEPS < links
    k = first + tl.arange(0, _SPAN)
    if addend is not None:
        others = addend + plane_offsets(row, 0, K, STEPS, STEPS)
        real, imag = load_parts(others, exists, k, k < K, STEPS)
    starts = planes + plane_offsets(row, 0, K, STEPS, PITCH)
    tile = dft_tile(starts, exists, None, table, k, K, PITCH, False)
    if addend is not None:
        tile += side_by_side(real, imag)
    tile = tl.reshape(tl.permute(tl.reshape(tile, (_SPAN, 2, ROWS)), (2, 0, 1)), (ROWS, 2 * _SPAN))
    column = 2 * first + tl.arange(0, 2 * _SPAN)[None, :]
    tl.store(pairs + row[:, None] * 2 * K + column, tile, exists[:, None] & (column < 2 * K))


def to_taps(pairs: Tensor, table: Tensor, row_norms: Tensor | None = None) -> Tensor:
    """The inverse DFT, from pairs to planes. Fills `row_norms`, if given, with each row's norm."""
    (links, steps, subcarriers, _), (rows, options) = pairs.shape, tuned("subcarrier_dft")
    planes = scratch(pairs, links, subcarriers, 2, steps)
    launch(
        _to_taps_kernel, (cdiv(links * steps, rows), cdiv(subcarriers, _SPAN.value)),
        pairs, table, planes, row_norms, links, subcarriers, steps, rows, **options,
    )  # fmt: skip
    return planes


def from_taps(planes: Tensor, steps: int, table: Tensor, addend: Tensor | None = None) -> Tensor:
    """Pairs that hold the DFT of the first `steps` in `planes`, plus the planes of `addend`."""
    (links, subcarriers, _, pitch), (rows, options) = planes.shape, tuned("subcarrier_dft")
    pairs = scratch(planes, links, steps, subcarriers, 2)
    launch(
        _from_taps_kernel, (cdiv(links * steps, rows), cdiv(subcarriers, _SPAN.value)),
        planes, table, addend, pairs, links, subcarriers, steps, pitch, rows, **options,
    )  # fmt: skip
    return pairs
