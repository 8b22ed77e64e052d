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
from .launch import FULL_GRID, await_inputs, cdiv, launch, on_hopper, scratch, tuned
from .numerics import peak, pick, side_by_side, sides
from .partial_sums import count_shares
from .pieces import (
    EXACT,
    fetch,
    halves_gain,
    load_pieces,
    multiply,
    operand,
    split,
    split_like,
    store_pieces,
    transposed,
)

SPAN = tl.constexpr(64)  # the subcarriers in a tile that stays on the chip
_BLOCK = tl.constexpr(32)


@triton.constexpr_function
def padded(channels: int) -> int:
    return (channels + 31) // 32 * 32


@triton.constexpr_function
def _pieces_in(kind: tl.dtype) -> int:
    """Packed weights are fp16 halves, or else one bf16 piece."""
    return 2 if kind.is_fp16() else 1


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
    weight: Pointer, packed: Pointer, unit: Pointer, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr
) -> None:
    PIECES: tl.constexpr = _pieces_in(packed.dtype.element_ty)
    ACROSS: tl.constexpr = padded(OUTPUTS) // _BLOCK
    SIZE: tl.constexpr = padded(INPUTS) * padded(OUTPUTS)
    gain, inverse = 1.0, 1.0
    if PIECES > 1:
        gain, inverse = halves_gain(peak(weight, 3 * INPUTS * OUTPUTS, 4096))
    tap = tl.program_id(1)
    if tl.program_id(0) + tap == 0:
        tl.store(unit, inverse)
    for index in range(tl.program_id(0), SIZE // (_BLOCK * _BLOCK), tl.num_programs(0)):
        tile = tl.cast(index, tl.int32)
        row = (tile // ACROSS * _BLOCK + tl.arange(0, _BLOCK))[:, None]
        column = (tile % ACROSS * _BLOCK + tl.arange(0, _BLOCK))[None, :]
        source, source_live = channel_of(row, INPUTS)
        target, target_live = channel_of(column, OUTPUTS)
        live = source_live & target_live
        values = tl.load(weight + (target * INPUTS + source) * 3 + tap, live, 0).to(tl.float32)
        at = tap * PIECES * SIZE + row * padded(OUTPUTS) + column
        store_pieces(packed + at, SIZE, values * gain, None, PIECES)


@triton.jit
def _pack_convolutions_kernel(
    units: Pointer, weights: Pointers, packed: Pointers, WIDTHS: tl.constexpr
) -> None:
    await_inputs()
    for layer in tl.static_range(len(weights)):
        if tl.program_id(2) == layer:
            _pack_layer(
                weights[layer], packed[layer], units + layer, WIDTHS[layer], WIDTHS[layer + 1]
            )


def widths_of(weights: Sequence[Tensor]) -> tuple[int, ...]:
    """The channels before the first layer, and after each."""
    return (weights[0].shape[1], *(weight.shape[0] for weight in weights))


def pack_convolutions(
    weights: Sequence[Tensor], bf16: bool = False
) -> tuple[tuple[Tensor, ...], Tensor]:
    """Each `[out, in, 3]` as `[3 taps, pieces, padded in, padded out]`, and each layer's unit."""
    pieces, kind = (1, torch.bfloat16) if bf16 else (2, torch.float16)
    packed = tuple(
        scratch(w, 3, pieces, padded(w.shape[1]), padded(w.shape[0]), dtype=kind) for w in weights
    )
    units = scratch(weights[0], len(weights))
    grid = (4, 3, len(weights))  # few programs, since each reads its whole layer for the peak
    launch(_pack_convolutions_kernel, grid, units, tuple(weights), packed, widths_of(weights))
    return packed, units


@triton.jit
def _tap_weights(
    packed: Pointer, tap: Tile, source: Tile, target: Tile, SOURCES: tl.constexpr,
    TARGETS: tl.constexpr, ADJOINT: tl.constexpr, HELD: tl.constexpr,
) -> Tiles:  # fmt: skip
    """The `operand` for the subcarrier `tap - 1` away. `ADJOINT` runs the layer backwards."""
    PIECES: tl.constexpr = _pieces_in(packed.dtype.element_ty)
    SIZE: tl.constexpr = SOURCES * TARGETS
    if ADJOINT:
        at = ((2 - tap) * PIECES * SIZE + target * SOURCES)[None, :] + source[:, None]
    else:
        at = (tap * PIECES * SIZE + target)[None, :] + source[:, None] * TARGETS
    return operand(packed + at, SIZE, PIECES, HELD)


@triton.constexpr_function
def _is_held(widths: Sequence[int], layer: int, pieces: int, room: int) -> bool:
    sizes = [6 * pieces * padded(widths[i]) * padded(widths[i + 1]) for i in range(layer + 1)]
    return sum(sizes) <= room


@triton.jit
def conv_operands(
    packed: Pointers, WIDTHS: tl.constexpr, ADJOINT: tl.constexpr, ROOM: tl.constexpr
) -> Tiles:
    """Each layer's weights, for `convolve`. `ROOM` bytes of them are held."""
    layers = ()
    for layer in tl.static_range(len(packed)):
        layers += (
            _layer_operands(
                packed[layer], padded(WIDTHS[layer + ADJOINT]), padded(WIDTHS[layer + 1 - ADJOINT]),
                ADJOINT, _is_held(WIDTHS, layer, _pieces_in(packed[0].dtype.element_ty), ROOM),
            ),
        )  # fmt: skip
    return layers


@triton.jit
def _layer_operands(
    packed: Pointer, SOURCES: tl.constexpr, TARGETS: tl.constexpr, ADJOINT: tl.constexpr,
    HELD: tl.constexpr,
) -> Tiles:  # fmt: skip
    """The centre tap; then the outer ones side by side, or none and the step from tap to tap."""
    source, target, both = tl.arange(0, SOURCES), tl.arange(0, TARGETS), tl.arange(0, 2 * TARGETS)
    centre = _tap_weights(packed, 1, source, target, SOURCES, TARGETS, ADJOINT, HELD)
    if HELD or on_hopper() or SOURCES + TARGETS == 2 * _BLOCK:
        tap, column = both // TARGETS * 2, both % TARGETS
        layer = centre, _tap_weights(packed, tap, source, column, SOURCES, TARGETS, ADJOINT, HELD)
    else:  # other chips take the weights through registers, which have room for one wide tap
        layer = centre, (), (1 - 2 * ADJOINT) * len(centre) * SOURCES * TARGETS
    return layer


@triton.jit
def paired(tile: Tile) -> Tile:
    """Reorders rows so that each thread of a tensor-core result holds two adjacent subcarriers."""
    grouped = tl.reshape(tile, (SPAN // 16, 8, 2, tile.shape[1]))
    return tl.reshape(tl.permute(grouped, (0, 2, 1, 3)), tile.shape)


@triton.jit
def unpaired(tile: Tile) -> Tile:
    grouped = tl.reshape(tile, (SPAN // 16, 2, 8, tile.shape[1]))
    return tl.reshape(tl.permute(grouped, (0, 2, 1, 3)), tile.shape)


@triton.jit
def paired_rows() -> Tile:
    """Which row of the plain tile each row of a `paired` one is."""
    row = tl.arange(0, SPAN)
    return row // 16 * 16 + row % 8 * 2 + row // 8 % 2


@triton.jit
def _even_and_odd(tile: Tile) -> tuple[Tile, Tile]:
    """The even and the odd subcarriers of a `paired` tile."""
    grouped = tl.permute(tl.reshape(tile, (SPAN // 16, 2, 8, tile.shape[1])), (0, 2, 3, 1))
    return tl.split(tl.reshape(grouped, (SPAN // 2, tile.shape[1], 2)))


@triton.jit
def _from_even_and_odd(even: Tile, odd: Tile) -> Tile:
    grouped = tl.reshape(tl.join(even, odd), (SPAN // 16, 8, even.shape[1], 2))
    return tl.reshape(tl.permute(grouped, (0, 3, 1, 2)), (SPAN, even.shape[1]))


@triton.jit
def convolve(x: Tile, layer: Tiles, weights_unit: Scalar) -> Tile:
    """One layer on a `paired` tile that stays on the chip, with zeros beyond the tile's ends."""
    if len(layer[1]) > 0:
        total = _moving_products(x, layer, weights_unit)
    else:
        total = _moving_rows(x, layer[0], layer[2]) * weights_unit
    return total


@triton.jit
def _moving_rows(x: Tile, centre: Tiles, step: Scalar) -> Tile:
    total = tl.zeros((SPAN, centre[0].shape[1]), tl.float32)
    for shift in range(-1, 2):
        weights = load_pieces(centre[0] + shift * step, centre[0].numel, None, len(centre))
        near = paired_rows()[:, None] + shift
        lies_at = near & (SPAN - 16) | (near & 1) * 8 | (near & 15) // 2
        rows = tl.gather(x, tl.broadcast_to(lies_at, x.shape), 0)
        pieces, unit = split_like(tl.where((near >= 0) & (near < SPAN), rows, 0.0), weights)
        total += multiply(pieces, weights) * unit
    return total


@triton.jit
def _moving_products(x: Tile, layer: Tiles, weights_unit: Scalar) -> Tile:
    """Each row is multiplied where it lies. Half of its neighbours are in the same thread."""
    outer = fetch(layer[1])
    TARGETS: tl.constexpr = outer[0].shape[1] // 2
    pieces, unit = split_like(x, outer)
    unit *= weights_unit
    for_next, for_previous = sides(multiply(pieces, outer) * unit)
    even_for_next, odd_for_next = _even_and_odd(for_next)
    even_for_previous, odd_for_previous = _even_and_odd(for_previous)

    pair, column = tl.arange(0, SPAN // 2)[:, None], tl.arange(0, 2 * TARGETS)[None, :]
    sender = pair + tl.where(column < TARGETS, -1, 1)
    moved = tl.gather(side_by_side(odd_for_next, even_for_previous), sender & SPAN // 2 - 1, 0)
    from_previous, from_next = sides(moved)
    total = multiply(pieces, fetch(layer[0])) * unit + _from_even_and_odd(
        odd_for_previous, even_for_next
    )
    row = paired_rows()[:, None]
    inner = (row > 0) & (row < SPAN - 1)
    # Added last and alone, so that Triton takes nothing else through the gather's layout.
    return tl.where(inner, total + _from_even_and_odd(from_previous, from_next), total)


@triton.jit
def relu(x: Tile) -> Tile:
    return tl.maximum(x, 0.0, tl.PropagateNan.ALL)


@triton.jit
def _positions(
    tile: Scalar, count: Scalar, K: tl.constexpr, LENGTH: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """The link and subcarrier of `LENGTH` of the batch's `count` positions, and which exist."""
    position = tl.cast(tile, tl.int64) * LENGTH + tl.arange(0, LENGTH)
    return position // K, (position % K).to(tl.int32), position < count


@triton.jit
def _conv_layer_kernel(
    x: Pointer, packed: Pointer, weights_unit: Pointer, bias: "Pointer | None",
    gate: "Pointer | None", residual: "Pointer | None", y: Pointer, count: Scalar, K: tl.constexpr,
    SOURCES: tl.constexpr, TARGETS: tl.constexpr, LENGTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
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
            packed, tap, source, target, padded(SOURCES), padded(TARGETS), bias is None, True
        )
        pieces, unit = split_like(values.to(tl.float32), weights)
        total += multiply(pieces, weights) * unit

    total *= tl.load(weights_unit)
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
    unit: Tensor,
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
        x, packed, unit, bias, gate, residual, y, links * subcarriers, subcarriers, sources,
        targets, length, wide, **options,
    )  # fmt: skip


@triton.jit
def _conv_gradients_kernel(
    _device: Pointer, inputs: Pointers, grads: Pointers, weight_partials: Pointers,
    bias_partials: Pointers, count: Scalar, K: tl.constexpr, WIDTHS: tl.constexpr,
    LENGTH: tl.constexpr, TALL: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums one tap's block of one layer's gradient over its share of the positions."""
    await_inputs()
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
