# mypy: disable-error-code="assignment, misc"
"""Convolutions along the subcarriers, with kernel 3, as matrix products.

A tile has subcarriers down and channels across. The channels are padded to a multiple of 32, half
of them in each half of the tile, so that a link's real and imaginary rows fill one half each.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Pointers, Scalar, Tile, Tiles
from .launch import FULL_GRID, cdiv, launch, scratch, tuned
from .numerics import pick
from .partial_sums import count_shares
from .pieces import EXACT, dot, load_pieces, multiply, split, store_pieces, transposed

SPAN = tl.constexpr(64)  # the subcarriers in a tile that stays on the chip
_BLOCK = tl.constexpr(32)


@triton.constexpr_function
def padded(channels: int) -> int:
    return (channels + 31) // 32 * 32


@triton.jit
def channel_of(column: Tile, COUNT: tl.constexpr) -> tuple[Tile, Tile]:
    """The channel that each of a tile's columns holds, and whether it holds one."""
    if padded(COUNT) == COUNT:
        channel, live = column, column < COUNT
    else:
        HALF: tl.constexpr = (COUNT + 1) // 2
        SIDE: tl.constexpr = padded(COUNT) // 2
        channel = column // SIDE * HALF + column % SIDE
        live = (column % SIDE < HALF) & (channel < COUNT)
    return channel, live


@triton.jit
def _pack_layer(
    weight: Pointer, packed: Pointer, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr
) -> None:
    ACROSS: tl.constexpr = padded(OUTPUTS) // _BLOCK
    SIZE: tl.constexpr = padded(INPUTS) * padded(OUTPUTS)
    tile, tap = tl.program_id(0), tl.program_id(1)
    if tile < SIZE // (_BLOCK * _BLOCK):
        row = (tile // ACROSS * _BLOCK + tl.arange(0, _BLOCK))[:, None]
        column = (tile % ACROSS * _BLOCK + tl.arange(0, _BLOCK))[None, :]
        source, source_live = channel_of(row, INPUTS)
        target, target_live = channel_of(column, OUTPUTS)
        values = tl.load(
            weight + (target * INPUTS + source) * 3 + tap, source_live & target_live, 0
        )
        at = tap * EXACT * SIZE + row * padded(OUTPUTS) + column
        store_pieces(packed + at, SIZE, values.to(tl.float32), None, EXACT)


@triton.jit
def _pack_convolutions_kernel(
    shifts: Pointer, weights: Pointers, packed: Pointers, WIDTHS: tl.constexpr
) -> None:
    for layer in tl.static_range(len(weights)):
        if tl.program_id(2) == layer:
            _pack_layer(weights[layer], packed[layer], WIDTHS[layer], WIDTHS[layer + 1])
    if tl.program_id(0) + tl.program_id(2) == 0:
        tap, row, column = (
            tl.program_id(1),
            tl.arange(0, SPAN)[:, None],
            tl.arange(0, SPAN)[None, :],
        )
        shift = tl.where(column == row + tap - 1, 1.0, 0.0)
        tl.store(shifts + (row + tap * SPAN) * SPAN + column, shift)


def widths_of(weights: Sequence[Tensor]) -> tuple[int, ...]:
    """The channels before the first layer, and after each."""
    return (weights[0].shape[1], *(weight.shape[0] for weight in weights))


def pack_convolutions(weights: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor]:
    """Each `[out, in, 3]` as bf16 `[3 taps, 3 pieces, padded in, padded out]`; each tap's shift."""
    packed = tuple(
        scratch(w, 3, EXACT.value, padded(w.shape[1]), padded(w.shape[0]), dtype=torch.bfloat16)
        for w in weights
    )
    shifts = scratch(weights[0], 3, SPAN.value, SPAN.value, dtype=torch.bfloat16)
    tiles = max(p.shape[2] * p.shape[3] for p in packed) // _BLOCK.value**2
    grid = (tiles, 3, len(weights))
    launch(_pack_convolutions_kernel, grid, shifts, tuple(weights), packed, widths_of(weights))
    return packed, shifts


@triton.jit
def _tap_weights(
    packed: Pointer, tap: Scalar, source: Tile, target: Tile, SOURCES: tl.constexpr,
    TARGETS: tl.constexpr, PIECES: tl.constexpr, ADJOINT: tl.constexpr,
) -> Tiles:  # fmt: skip
    """The matrix for the subcarrier `tap - 1` away. `ADJOINT` runs the layer backwards."""
    SIZE: tl.constexpr = SOURCES * TARGETS
    if ADJOINT:
        at = (2 - tap) * EXACT * SIZE + target[None, :] * SOURCES + source[:, None]
    else:
        at = tap * EXACT * SIZE + source[:, None] * TARGETS + target[None, :]
    return load_pieces(packed + at, SIZE, None, PIECES)


@triton.jit
def convolve(
    x: Tile, packed: Pointer, shifts: Pointer, TARGETS: tl.constexpr, PIECES: tl.constexpr,
    ADJOINT: tl.constexpr,
) -> Tile:  # fmt: skip
    """One layer on a tile that stays on the chip, with zeros beyond the tile's ends.

    Rows move by a product with a matrix of ones and zeros, which is exact. `tl.gather` would take
    every element through shared memory and shuffles instead.
    """
    SOURCES: tl.constexpr = x.shape[1]
    target, row = tl.arange(0, TARGETS), tl.arange(0, SPAN)
    # Registers are short. So three pieces go in 32 channels at a time, and the loop over the taps
    # must not be unrolled: its length, always 3 in these one-axis grids, is hidden from compilers.
    taps = 2 + tl.num_programs(2)
    blocks = (x,)
    if SOURCES > _BLOCK and PIECES > 1:
        low, high = tl.split(tl.permute(tl.reshape(x, (SPAN, 2, _BLOCK)), (0, 2, 1)))
        blocks = (low, high)
    total = tl.zeros((SPAN, TARGETS), tl.float32)
    for block in tl.static_range(len(blocks)):
        pieces = split(blocks[block], PIECES)
        source = tl.arange(0, SOURCES // len(blocks)) + block * _BLOCK
        for tap in range(taps):
            shift = tl.load(shifts + (row[:, None] + tap * SPAN) * SPAN + row[None, :])
            weights = _tap_weights(packed, tap, source, target, SOURCES, TARGETS, PIECES, ADJOINT)
            moved = ()
            for index in tl.static_range(PIECES):
                moved += (dot(shift, pieces[index], None).to(tl.bfloat16),)
            total += multiply(moved, weights)
    return total


@triton.jit
def relu(x: Tile) -> Tile:
    return tl.where(x < 0, 0.0, x)  # `tl.maximum` would swallow NaN


@triton.jit
def _positions(
    tile: Scalar, count: Scalar, K: tl.constexpr, LENGTH: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """The link and subcarrier of `LENGTH` of the batch's `count` positions, and which exist."""
    position = tl.cast(tile, tl.int64) * LENGTH + tl.arange(0, LENGTH)
    return position // K, (position % K).to(tl.int32), position < count


@triton.jit
def _conv_layer_kernel(
    x: Pointer, packed: Pointer, bias: "Pointer | None", gate: "Pointer | None",
    residual: "Pointer | None", y: Pointer, count: Scalar, K: tl.constexpr, SOURCES: tl.constexpr,
    TARGETS: tl.constexpr, LENGTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    link, k, exists = _positions(tl.program_id(0), count, K, LENGTH)
    target = tl.program_id(1) * WIDE + tl.arange(0, WIDE)
    total = tl.zeros((LENGTH, WIDE), tl.float32)
    for step in range(3 * padded(SOURCES) // _BLOCK):
        tap, source = step % 3, tl.arange(0, _BLOCK) + step // 3 * _BLOCK
        row, row_live = channel_of(source[None, :], SOURCES)
        near = k + tap - 1
        inside = (exists & (near >= 0) & (near < K))[:, None] & row_live
        values = tl.load(x + (link * SOURCES * K + near)[:, None] + row * K, inside, 0.0)
        weights = _tap_weights(
            packed, tap, source, target, padded(SOURCES), padded(TARGETS), EXACT, bias is None
        )
        total += multiply(split(values.to(tl.float32), EXACT), weights)

    channel, channel_live = channel_of(target[None, :], TARGETS)
    at, live = (link * TARGETS * K + k)[:, None] + channel * K, exists[:, None] & channel_live
    if bias is not None:
        total += tl.load(bias + channel, channel_live, 0.0).to(tl.float32)
    if residual is not None:
        total += tl.load(residual + at, live, 0.0).to(tl.float32)
    elif gate is not None:
        total = tl.where(tl.load(gate + at, live, 0.0) <= 0, 0.0, total)
    else:
        total = relu(total)
    tl.store(y + at, total, live)


def conv_layer(
    x: Tensor,
    packed: Tensor,
    y: Tensor,
    *,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    residual: Tensor | None = None,
) -> None:
    """One layer of any width, from memory to `y`; without a `bias`, the layer's adjoint.

    The result then has `residual` added, or is zeroed where `gate` isn't positive, or else passes
    through ReLU.
    """
    (links, sources, subcarriers), targets = x.shape, y.shape[1]
    length, options = tuned("conv_layer")
    wide = 32 if padded(targets) % 64 else 64
    launch(
        _conv_layer_kernel, (cdiv(links * subcarriers, length), padded(targets) // wide),
        x, packed, bias, gate, residual, y, links * subcarriers, subcarriers, sources, targets,
        length, wide, **options,
    )  # fmt: skip


@triton.jit
def _conv_gradients_kernel(
    _device: Pointer, inputs: Pointers, grads: Pointers, weight_partials: Pointers,
    bias_partials: Pointers, count: Scalar, K: tl.constexpr, WIDTHS: tl.constexpr,
    LENGTH: tl.constexpr, TALL: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums one tap's block of one layer's gradient over its share of the positions."""
    tap, block = tl.program_id(0) % 3, tl.program_id(0) // 3
    layer, share = tl.program_id(1), tl.program_id(2)
    sources, targets = pick(WIDTHS, layer), pick(WIDTHS, layer + 1)
    across = tl.cdiv(sources, _BLOCK)
    if block < across * tl.cdiv(targets, TALL):
        source = block % across * _BLOCK + tl.arange(0, _BLOCK)
        target = block // across * TALL + tl.arange(0, TALL)
        x = pick(inputs, layer) + source[:, None] * K
        grad = pick(grads, layer) + target[:, None] * K
        source_live, target_live = source < sources, target < targets
        total, for_bias = tl.zeros((TALL, _BLOCK), tl.float32), tl.zeros((TALL, LENGTH), tl.float32)
        for tile in range(share, tl.cdiv(count, LENGTH), tl.num_programs(2)):
            link, k, exists = _positions(tile, count, K, LENGTH)
            near = k + tap - 1
            inside = source_live[:, None] & (exists & (near >= 0) & (near < K))[None, :]
            values = tl.load(x + (link * sources * K + near)[None, :], inside, 0.0)
            wanted = target_live[:, None] & exists[None, :]
            g = tl.load(grad + (link * targets * K + k)[None, :], wanted, 0.0)
            total += multiply(split(g, EXACT), transposed(split(values, EXACT)))
            for_bias += g

        row = share * targets + target
        at = (row[:, None] * sources + source[None, :]) * 3 + tap
        live = target_live[:, None] & source_live[None, :]
        tl.store(pick(weight_partials, layer) + at, total, live)
        if (tap == 0) & (block % across == 0):
            tl.store(pick(bias_partials, layer) + row, tl.sum(for_bias, 1), target_live)


def conv_gradients(inputs: Sequence[Tensor], grads: Sequence[Tensor]) -> list[Tensor]:
    """Partial sums for every weight, then every bias, from each layer's fp32 input and gradient."""
    x, widths = inputs[0], (inputs[0].shape[1], *(grad.shape[1] for grad in grads))
    layers = list(zip(widths[1:], widths, strict=False))
    count, (length, options) = len(x) * x.shape[2], tuned("conv_gradients")
    tall = 64 if max(widths) > 32 else 32
    blocks = [3 * cdiv(targets, tall) * cdiv(sources, _BLOCK.value) for targets, sources in layers]
    shares = count_shares(cdiv(count, 4 * length), sum(blocks), 2 * FULL_GRID)
    weights = tuple(scratch(x, shares, targets, sources, 3) for targets, sources in layers)
    biases = tuple(scratch(x, shares, targets) for targets, _ in layers)
    launch(
        _conv_gradients_kernel, (max(blocks), len(layers), shares),
        x, tuple(inputs), tuple(grads), weights, biases, count, x.shape[2], widths, length, tall,
        **options,
    )  # fmt: skip
    return [*weights, *biases]
