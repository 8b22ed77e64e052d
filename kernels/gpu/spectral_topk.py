# mypy: disable-error-code="assignment"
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
from .launch import FULL_GRID, await_inputs, block_for, cdiv, launch, on_hopper, scratch, tuned
from .numerics import peak, pick, side_by_side, unit_root
from .partial_sums import count_shares, sum_partials
from .pieces import (
    EXACT,
    HALVES_PEAK,
    fetch,
    halves_gain,
    multiply,
    operand,
    split,
    split_like,
    store_pieces,
    transposed,
)
from .replay import replayed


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
def _unit_of(table: Pointer, SLOTS: tl.constexpr, SCALES: tl.constexpr) -> Pointer:
    """After a table's matrices comes the fp32 unit of those for the scales."""
    return (table + (1 + SCALES) * 2 * SLOTS * SLOTS).to(tl.pointer_type(tl.float32))


@triton.jit
def _table_kernel(
    mix: Pointer, table: Pointer, STEPS: tl.constexpr, SLOTS: tl.constexpr, SCALES: tl.constexpr
) -> None:
    await_inputs()
    plane, row = tl.program_id(0), (tl.program_id(1) * 16 + tl.arange(0, 16))[:, None]
    # A folded entry is at most twice the largest of `mix`.
    gain, unit = halves_gain(2 * peak(mix, SCALES * STEPS * STEPS, 1024))
    if plane + tl.program_id(1) == 0:
        tl.store(_unit_of(table, SLOTS, SCALES), unit)
    for start in range(0, SLOTS, 16):
        column = (start + tl.arange(0, 16))[None, :]
        if plane == 0:
            entries = _dft_entry(row, column, STEPS) * HALVES_PEAK
        else:
            step = tl.arange(0, SLOTS)
            live = (column < STEPS) & (step[:, None] < STEPS)
            at = ((plane - 1) * STEPS + column) * STEPS + step[:, None]
            mixing = tl.load(mix + at, live, 0.0).to(tl.float32) * gain
            inverse = _inverse_entry(step[None, :], row, STEPS)
            entries = multiply(split(inverse, EXACT), split(mixing, EXACT))
        at_table = (plane * 2 * SLOTS + row) * SLOTS + column
        store_pieces(table + at_table, SLOTS * SLOTS, entries, None, 2)


@triton.constexpr_function
def _is_held(slots: int, scales: int) -> bool:
    """Only Hopper's products read a matrix from shared memory as it lies."""
    return slots == 16 and scales <= 4 and on_hopper()


@triton.jit
def table_operands(
    table: Pointer, SLOTS: tl.constexpr, SCALES: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tuple[Tiles, Tiles, Scalar]:
    """An `operand` for the DFT, one for each scale, and the unit of those."""
    row, column = tl.arange(0, SLOTS)[:, None], tl.arange(0, SLOTS)[None, :]
    at = table + (column * SLOTS + row if TRANSPOSED else row * SLOTS + column)
    HELD: tl.constexpr = _is_held(SLOTS, SCALES)
    mixes = ()
    for scale in tl.static_range(1, 1 + SCALES):
        mixes += (operand(at + scale * 2 * SLOTS * SLOTS, SLOTS * SLOTS, 2, HELD),)
    return operand(at, SLOTS * SLOTS, 2, HELD), mixes, tl.load(_unit_of(table, SLOTS, SCALES))


@triton.jit
def _times_dft(x: Tile, dft: Tiles) -> tuple[Tile, Tile]:
    """The product, and each row's unit."""
    matrix = fetch(dft)
    pieces, unit = split_like(x, matrix)
    return multiply(pieces, matrix), unit * (1 / HALVES_PEAK)


@triton.constexpr_function
def _ranks_needed(keep: Sequence[int], steps: int) -> int:
    return max([count for count in keep if count <= steps // 2], default=0)


@triton.jit
def ranked_spectrum(
    x: Tile, dft: Tiles, STEPS: tl.constexpr, KEEP: tl.constexpr
) -> tuple[Tile, Tile, Tile, Tiles]:
    """Each row's spectrum, fitted to fp16, and its unit; each slot's key, and each scale's limit.

    A scale keeps the slots whose key is at least its limit. Forward and backward both call this,
    and so agree on every mask.
    """
    ROWS: tl.constexpr = x.shape[0]
    SLOTS: tl.constexpr = x.shape[1]
    spectrum, unit = _times_dft(x, dft)
    gain, inverse = halves_gain(tl.max(tl.abs(spectrum), 1, keep_dims=True))
    spectrum *= gain
    real, imag = tl.split(tl.reshape(spectrum, (ROWS, SLOTS // 2, 2)))
    both = tl.fma(real, real, imag * imag)
    apart = (tl.arange(0, SLOTS // 2)[None, :] == 0) & (STEPS % 2 == 0)
    power = tl.join(tl.where(apart, real * real, both), tl.where(apart, imag * imag, both))
    power = tl.reshape(power, (ROWS, SLOTS))

    # A key is the magnitude in fixed point, and below it the bin, to break ties.
    slot = tl.arange(0, SLOTS)[None, :]
    magnitude = (tl.sqrt(power) * (2.0**30 / HALVES_PEAK)).to(tl.uint32) & (2**32 - SLOTS)
    key = magnitude | (_bin_of(slot, STEPS) ^ SLOTS - 1).to(tl.uint32)
    key = tl.where(slot < STEPS + STEPS % 2, key, 0)
    last = tl.zeros((ROWS, 1), tl.uint32)
    limits = ()
    for _ in tl.static_range(len(KEEP)):
        limits += (last,)
    for count in tl.range(1, _ranks_needed(KEEP, STEPS) + 1, loop_unroll_factor=4):
        last += tl.max(key - last, 1, keep_dims=True)  # keys from the last one up wrap round
        updated = ()
        for scale in tl.static_range(len(KEEP)):
            updated += (tl.where(count == KEEP[scale], last, limits[scale]),)
        limits = updated
    return spectrum, unit * inverse, key, limits


@triton.jit
def mix_scales(ranked: Tiles, matrices: Tiles, PIECES: tl.constexpr) -> Tile:
    """The sum over the scales of each one's kept slots, inverted and mixed."""
    spectrum, unit, key, limits = ranked
    total = tl.zeros(spectrum.shape, tl.float32)
    for scale in tl.static_range(len(limits)):
        kept = split(tl.where(key >= limits[scale], spectrum, 0.0), PIECES, tl.float16)
        total += multiply(kept, fetch(matrices[1][scale][:PIECES]))
    return total * (unit * matrices[2])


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
    await_inputs()
    matrices = table_operands(table, SLOTS, len(KEEP), False)
    for tile in tl.range(
        tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0), disable_licm=True
    ):
        at, live = _tile_of(tile, count, 0, COLUMNS, STEPS, ROWS, SLOTS)
        values = tl.load(x + at, live, 0.0).to(tl.float32)
        ranked = ranked_spectrum(values, matrices[0], STEPS, KEEP)
        tl.store(z + at, mix_scales(ranked, matrices, 2), live)


@triton.jit
def _input_gradient(grad: Tile, key: Tile, limits: Tiles, transposes: Tiles) -> Tile:
    dft, mixes, mixes_unit = transposes
    gain, grad_unit = halves_gain(tl.max(tl.abs(grad), 1, keep_dims=True))
    pieces, total = split(grad * gain, 2, tl.float16), tl.zeros(key.shape, tl.float32)
    for scale in tl.static_range(len(limits)):
        total += tl.where(key >= limits[scale], multiply(pieces, fetch(mixes[scale])), 0.0)
    product, unit = _times_dft(total, dft)
    return product * (unit * mixes_unit * grad_unit)


@triton.jit
def _in_a_row(tiles: Tiles) -> Tile:
    """One, two or four tiles side by side."""
    row = tiles[0] if len(tiles) == 1 else side_by_side(tiles[0], tiles[1])
    return side_by_side(row, side_by_side(tiles[2], tiles[3])) if len(tiles) == 4 else row


@triton.jit
def _spectral_backward_kernel(
    grad: Pointer, x: Pointer, table: Pointer, x_grad: "Pointer | None", z: "Pointer | None",
    partials: Pointer, count: Scalar, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
    KEEP: tl.constexpr, ROWS: tl.constexpr, SLOTS: tl.constexpr, GROUP: tl.constexpr,
    PART: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums, over its share of the tiles, `PART` rows of `GROUP` scales' gradients."""
    await_inputs()
    matrices = table_operands(table, SLOTS, len(KEEP), False)
    transposes = table_operands(table, SLOTS, len(KEEP), True)
    share, group = tl.program_id(0), tl.program_id(1)
    first_step = tl.program_id(2) * PART if PART < SLOTS else 0
    sums = tl.zeros((GROUP * SLOTS, PART), tl.float32)
    for tile in tl.range(share, tl.cdiv(count, ROWS), tl.num_programs(0), disable_licm=True):
        at, live = _tile_of(tile, count, 0, COLUMNS, STEPS, ROWS, SLOTS)
        at_part, part_live = _tile_of(tile, count, first_step, COLUMNS, STEPS, ROWS, PART)
        part = split(tl.load(grad + at_part, part_live, 0.0).to(tl.float32), EXACT)
        values = tl.load(x + at, live, 0.0).to(tl.float32)
        ranked = ranked_spectrum(values, matrices[0], STEPS, KEEP)
        spectrum, unit, key, limits = ranked
        kept = ()
        for member in tl.static_range(GROUP):
            limit = pick(limits, group * GROUP + member)
            kept += (tl.where(key >= limit, spectrum * unit, 0.0),)
        sums += multiply(transposed(split(_in_a_row(kept), EXACT)), part)
        if group + first_step == 0:
            if x_grad is not None:
                g = tl.load(grad + at, live, 0.0).to(tl.float32)
                tl.store(x_grad + at, _input_gradient(g, key, limits, transposes), live)
            if z is not None:
                tl.store(z + at, mix_scales(ranked, matrices, 2), live)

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
    """The table for `mix`, as halves `[1 + scales, 2, slots, slots]` and a row for their unit."""
    scales, steps, _ = mix.shape
    slots = block_for(steps, least=16)
    table = scratch(mix, (1 + scales) * 2 * slots + 1, slots, dtype=torch.float16)
    launch(_table_kernel, (1 + scales, slots // 16), mix, table, steps, slots, scales)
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
    launch(_spectral_kernel, (min(tiles, 4 * FULL_GRID),), x, table, z, *sizes, **options)
    return z


@replayed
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


@replayed
def spectral_topk_backward(
    grad: Tensor, x: Tensor, mix: Tensor, keep: Sequence[int]
) -> tuple[Tensor, Tensor]:
    x_grad = scratch(x, *x.shape, dtype=x.dtype)
    return x_grad, sum_partials([spectral_gradients(grad, x, mix, keep, None, x_grad)], [mix])[0]
