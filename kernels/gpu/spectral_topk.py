"""Multi-scale spectral masking: the DFT, the ranking, the masks and the mixing in one pass.

A tile holds one column of the input in each row. Its spectrum is T real *slots*: slots 2b and
2b + 1 are bin b's real and imaginary parts, but for the last bin of an even T, which is real and
takes the place of bin 0's imaginary part. (An odd T leaves that slot zero, and uses T + 1.) A
*table* holds the DFT, then for each scale the inverse DFT and `mix` folded into one matrix.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import block_for, cdiv, launch, scratch, tuned
from .numerics import inverse_power_of_two, pick, unit_root
from .partial_sums import count_shares, sum_partials
from .pieces import EXACT, load_pieces, multiply, split, store_pieces, transposed


@triton.jit
def _bin_of(slot: Tile, STEPS: tl.constexpr) -> Tile:
    return tl.where((slot == 1) & (STEPS % 2 == 0), STEPS // 2, slot // 2)


@triton.jit
def _dft_entry(step: Tile, slot: Tile, STEPS: tl.constexpr) -> Tile:
    cosine, sine = unit_root(step * _bin_of(slot, STEPS), STEPS)
    entry = tl.where((slot % 2 == 0) | ((slot == 1) & (STEPS % 2 == 0)), cosine, sine)
    return tl.where((step < STEPS) & (slot < STEPS + STEPS % 2), entry, 0.0)


@triton.jit
def _inverse_entry(step: Tile, slot: Tile, STEPS: tl.constexpr) -> Tile:
    return _dft_entry(step, slot, STEPS) * tl.where(slot < 2, 1.0 / STEPS, 2.0 / STEPS)


@triton.jit
def _table_kernel(mix: Pointer, table: Pointer, STEPS: tl.constexpr, SLOTS: tl.constexpr) -> None:
    plane = tl.program_id(0)
    row = (tl.program_id(1) * 16 + tl.arange(0, 16))[:, None]
    column = (tl.program_id(2) * 16 + tl.arange(0, 16))[None, :]
    if plane == 0:
        entries = _dft_entry(row, column, STEPS)
    else:
        step = tl.arange(0, SLOTS)
        live = (column < STEPS) & (step[:, None] < STEPS)
        at = ((plane - 1) * STEPS + column) * STEPS + step[:, None]
        mixing = tl.load(mix + at, live, 0.0).to(tl.float32)
        inverse = _inverse_entry(step[None, :], row, STEPS)
        entries = multiply(split(inverse, EXACT), split(mixing, EXACT))
    at_table = (plane * EXACT * SLOTS + row) * SLOTS + column
    store_pieces(table + at_table, SLOTS * SLOTS, entries, None, EXACT)


@triton.jit
def _times_matrix(pieces: Tiles, table: Pointer, plane: Scalar, TRANSPOSED: tl.constexpr) -> Tile:
    """The product of `pieces` and as many pieces of one of the table's matrices."""
    SLOTS: tl.constexpr = pieces[0].shape[1]
    SIZE: tl.constexpr = SLOTS * SLOTS
    row, column = tl.arange(0, SLOTS)[:, None], tl.arange(0, SLOTS)[None, :]
    at = column * SLOTS + row if TRANSPOSED else row * SLOTS + column
    matrix = table + plane * EXACT * SIZE + at
    if SLOTS <= 64:
        total = multiply(pieces, load_pieces(matrix, SIZE, None, len(pieces)))
    else:  # shared memory holds one piece at a time
        total = tl.zeros(pieces[0].shape, tl.float32)
        for index in range(len(pieces)):
            total += multiply(pieces, (tl.load(matrix + index * SIZE),))
    return total


@triton.constexpr_function
def _ranks_needed(keep: Sequence[int], steps: int) -> int:
    return max([count for count in keep if count <= steps // 2], default=0)


@triton.jit
def ranked_spectrum(
    x: Tile, table: Pointer, STEPS: tl.constexpr, KEEP: tl.constexpr
) -> tuple[Tile, Tile]:
    """Each row's spectrum, and each slot's rank; ranks that no scale tells apart are equal.

    Forward and backward both call this, and so agree on every mask.
    """
    ROWS: tl.constexpr = x.shape[0]
    SLOTS: tl.constexpr = x.shape[1]
    RANKS: tl.constexpr = _ranks_needed(KEEP, STEPS)
    spectrum = _times_matrix(split(x, EXACT), table, 0, False)

    # An exact scaling keeps the squares in range, and ties as they are.
    scaled = spectrum * inverse_power_of_two(tl.max(tl.abs(spectrum), 1, keep_dims=True))
    real, imag = tl.split(tl.reshape(scaled, (ROWS, SLOTS // 2, 2)))
    both = tl.fma(real, real, imag * imag)
    apart = (tl.arange(0, SLOTS // 2)[None, :] == 0) & (STEPS % 2 == 0)
    power = tl.join(tl.where(apart, real * real, both), tl.where(apart, imag * imag, both))
    power = tl.reshape(power, (ROWS, SLOTS))

    slot = tl.arange(0, SLOTS)[None, :]
    bins = _bin_of(slot, STEPS)
    rank = tl.where(power == power, RANKS, 0)  # NaN is always kept, so that it shows
    power = tl.where(slot < STEPS + STEPS % 2, power, -1.0)
    for place in range(RANKS):
        strongest = power == tl.max(power, 1, keep_dims=True)
        taken = bins == tl.min(tl.where(strongest, bins, SLOTS), 1, keep_dims=True)
        rank = tl.where(taken, place, rank)
        power = tl.where(taken, -1.0, power)
    return spectrum, rank


@triton.jit
def mix_scales(
    spectrum: Tile, rank: Tile, table: Pointer, KEEP: tl.constexpr, PIECES: tl.constexpr
) -> Tile:
    """The sum over the scales of each one's kept slots, inverted and mixed."""
    total = tl.zeros(spectrum.shape, tl.float32)
    for scale in range(len(KEEP)):
        kept = split(tl.where(rank < pick(KEEP, scale), spectrum, 0.0), PIECES)
        total += _times_matrix(kept, table, 1 + scale, False)
    return total


@triton.jit
def _tile_of(
    tile: Scalar, count: Scalar, first_step: Scalar, columns: Scalar, STEPS: tl.constexpr,
    ROWS: tl.constexpr, SLOTS: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """Offsets and mask of `ROWS` of the `count` columns, counted through the whole batch."""
    index = tl.cast(tile, tl.int64) * ROWS + tl.arange(0, ROWS)
    step = tl.arange(0, SLOTS)[None, :] + first_step
    first = index // columns * STEPS * columns + index % columns
    return first[:, None] + step.to(tl.int64) * columns, (index < count)[:, None] & (step < STEPS)


@triton.jit
def _spectral_kernel(
    x: Pointer, table: Pointer, z: Pointer, count: Scalar, COLUMNS: tl.constexpr,
    STEPS: tl.constexpr, KEEP: tl.constexpr, ROWS: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    at, live = _tile_of(tl.program_id(0), count, 0, COLUMNS, STEPS, ROWS, SLOTS)
    spectrum, rank = ranked_spectrum(tl.load(x + at, live, 0.0).to(tl.float32), table, STEPS, KEEP)
    tl.store(z + at, mix_scales(spectrum, rank, table, KEEP, EXACT), live)


@triton.jit
def _input_gradient(grad: Tiles, rank: Tile, table: Pointer, KEEP: tl.constexpr) -> Tile:
    total = tl.zeros(rank.shape, tl.float32)
    for scale in range(len(KEEP)):
        unmixed = _times_matrix(grad, table, 1 + scale, True)
        total += tl.where(rank < pick(KEEP, scale), unmixed, 0.0)
    return _times_matrix(split(total, EXACT), table, 0, True)


@triton.jit
def _spectral_backward_kernel(
    grad: Pointer, x: Pointer, table: Pointer, x_grad: "Pointer | None", z: "Pointer | None",
    partials: Pointer, count: Scalar, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
    KEEP: tl.constexpr, ROWS: tl.constexpr, SLOTS: tl.constexpr, GROUP: tl.constexpr,
    PART: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums, over its share of the tiles, `PART` rows of `GROUP` scales' gradients."""
    share, group = tl.program_id(0), tl.program_id(1)
    first_step = tl.program_id(2) * PART if PART < SLOTS else 0
    scale = group * GROUP + tl.arange(0, GROUP)
    keep = pick(KEEP, scale[None, :, None]) + tl.zeros((1, GROUP, 1), tl.int32)
    sums = tl.zeros((GROUP * SLOTS, PART), tl.float32)
    for tile in range(share, tl.cdiv(count, ROWS), tl.num_programs(0)):
        at, live = _tile_of(tile, count, 0, COLUMNS, STEPS, ROWS, SLOTS)
        g = split(tl.load(grad + at, live, 0.0).to(tl.float32), EXACT)
        part = g
        if PART < SLOTS:
            at_part, part_live = _tile_of(tile, count, first_step, COLUMNS, STEPS, ROWS, PART)
            part = split(tl.load(grad + at_part, part_live, 0.0).to(tl.float32), EXACT)
        values = tl.load(x + at, live, 0.0).to(tl.float32)
        spectrum, rank = ranked_spectrum(values, table, STEPS, KEEP)
        kept = tl.where(rank[:, None, :] < keep, spectrum[:, None, :], 0.0)
        sums += multiply(transposed(split(tl.reshape(kept, (ROWS, GROUP * SLOTS)), EXACT)), part)
        if group + first_step == 0:
            if x_grad is not None:
                tl.store(x_grad + at, _input_gradient(g, rank, table, KEEP), live)
            if z is not None:
                tl.store(z + at, mix_scales(spectrum, rank, table, KEEP, EXACT), live)

    # That is the gradient of the folded matrices; the inverse DFT takes it back to `mix`.
    sums = tl.permute(tl.reshape(sums, (GROUP, SLOTS, PART)), (0, 2, 1))
    by_slot = split(tl.reshape(sums, (GROUP * PART, SLOTS)), EXACT)
    row = tl.arange(0, GROUP * PART)[:, None]
    row_scale, row_step = group * GROUP + row // PART, row % PART + first_step
    partials += ((share * len(KEEP) + row_scale) * STEPS + row_step) * STEPS
    for start in range(0, SLOTS, 16):
        step = start + tl.arange(0, 16)[None, :]
        inverse = split(_inverse_entry(step, tl.arange(0, SLOTS)[:, None], STEPS), EXACT)
        wanted = (row_scale < len(KEEP)) & (row_step < STEPS) & (step < STEPS)
        tl.store(partials + step, multiply(by_slot, inverse), wanted)


def spectral_table(mix: Tensor) -> Tensor:
    """The table for `mix`, as bf16 pieces `[1 + scales, 3, slots, slots]`."""
    scales, steps, _ = mix.shape
    slots = block_for(steps, least=16)
    table = scratch(mix, 1 + scales, EXACT.value, slots, slots, dtype=torch.bfloat16)
    launch(_table_kernel, (1 + scales, slots // 16, slots // 16), mix, table, steps, slots)
    return table


def _tiling(x: Tensor, table: Tensor, keep: Sequence[int]) -> tuple[int, tuple, dict[str, int]]:
    """The number of tiles, the arguments that both kernels end with, and the launch options."""
    size, options = tuned("spectral_topk")
    steps, columns, slots = *x.shape[-2:], table.shape[-1]
    count, rows = x.numel() // steps, size if slots <= 32 else 2048 // slots
    return cdiv(count, rows), (count, max(1, columns), steps, tuple(keep), rows, slots), options


def apply_table(x: Tensor, table: Tensor, keep: Sequence[int], dtype: torch.dtype) -> Tensor:
    z = scratch(x, *x.shape, dtype=dtype)
    tiles, sizes, options = _tiling(x, table, keep)
    launch(_spectral_kernel, (tiles,), x, table, z, *sizes, **options)
    return z


def spectral_topk(x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
    return apply_table(x, spectral_table(mix), keep, x.dtype)


def spectral_gradients(
    grad: Tensor,
    x: Tensor,
    mix: Tensor,
    keep: Sequence[int],
    z: Tensor | None,
    x_grad: Tensor | None = None,
) -> Tensor:
    """Partial sums for the gradient of `mix`. Fills the output `z` and `x_grad`, if given."""
    table = spectral_table(mix)
    tiles, sizes, options = _tiling(x, table, keep)
    slots = table.shape[-1]
    group, part = block_for(len(keep), most=max(1, 64 // slots)), slots if slots <= 64 else 32
    groups, parts = cdiv(len(keep), group), slots // part
    partials = scratch(x, count_shares(tiles, groups * parts), *mix.shape)
    launch(
        _spectral_backward_kernel, (len(partials), groups, parts),
        grad, x, table, x_grad, z, partials, *sizes, group, part, **options,
    )  # fmt: skip
    return partials


def spectral_topk_backward(
    grad: Tensor, x: Tensor, mix: Tensor, keep: Sequence[int]
) -> tuple[Tensor, Tensor]:
    x_grad = scratch(x, *x.shape, dtype=x.dtype)
    return x_grad, sum_partials([spectral_gradients(grad, x, mix, keep, None, x_grad)], [mix])[0]
