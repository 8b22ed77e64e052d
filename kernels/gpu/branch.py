"""A whole branch on one tile: spectral masking, the convolutions and the Chebyshev KAN.

A program takes `SPAN` subcarriers of one link. Where a link needs several tiles they overlap by
one subcarrier for each layer, and each stores only the part that it *owns*. Layers too wide for a
tile go through memory, one launch each.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .chebyshev_kan import chebyshev_kan, chebyshev_series, kan_gradients
from .convolution import (
    SPAN,
    channel_of,
    conv_gradients,
    conv_layer,
    conv_operands,
    convolve,
    pack_convolutions,
    padded,
    paired,
    paired_rows,
    relu,
    unpaired,
    widths_of,
)
from .kinds import Pointer, Pointers, Scalar, Tile, Tiles
from .launch import HOPPER, await_inputs, generation, launch, scratch, tuned
from .partial_sums import sum_partials
from .replay import replayed
from .spectral_topk import (
    apply_table,
    mix_scales,
    ranked_spectrum,
    spectral_gradients,
    spectral_table,
    table_operands,
)

WIDEST = 64


@triton.constexpr_function
def halo(subcarriers: int, widths: Sequence[int]) -> int:
    return 0 if subcarriers <= SPAN.value else len(widths) - 1


@triton.constexpr_function
def tiles_per_link(subcarriers: int, widths: Sequence[int]) -> int:
    return -(-subcarriers // (SPAN.value - 2 * halo(subcarriers, widths)))


@triton.jit
def locate(
    tile: Scalar, K: tl.constexpr, WIDTHS: tl.constexpr
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """A tile's link, its first subcarrier, and the range of them that it owns."""
    TILES: tl.constexpr = tiles_per_link(K, WIDTHS)
    HALO: tl.constexpr = halo(K, WIDTHS)
    tile = tl.cast(tile, tl.int32)  # the interpreter counts loops in plain numbers
    low = tile % TILES * (SPAN - 2 * HALO)
    high = tl.minimum(low + SPAN - 2 * HALO, K)
    return (tile // TILES).to(tl.int64), low - HALO, low, high


@triton.jit
def end_and_step(
    first: Scalar, tiles: Scalar, programs: Scalar, ROOM: tl.constexpr
) -> tuple[Scalar, Scalar]:
    """Of a program's tiles. One that holds no weights takes a single tile, and so needs no loop."""
    return (tiles, programs) if ROOM > 0 else (first + 1, 1)


@triton.jit
def tile_at(k: Tile, wanted: Tile, K: tl.constexpr, COUNT: tl.constexpr) -> tuple[Tile, Tile]:
    """A tile's offsets within one link's `[COUNT, K]`, and the mask of its `wanted` subcarriers."""
    channel, live = channel_of(tl.arange(0, padded(COUNT))[None, :], COUNT)
    return channel * K + k[:, None], live & wanted[:, None]


@triton.jit
def _load_tile(
    rows: Pointer, link: Scalar, k: Tile, wanted: Tile, K: tl.constexpr, COUNT: tl.constexpr
) -> Tile:
    at, live = tile_at(k, wanted, K, COUNT)
    return tl.load(rows + link * COUNT * K + at, live, 0.0).to(tl.float32)


@triton.jit
def _store_tile(
    rows: Pointer, tile: Tile, link: Scalar, k: Tile, wanted: Tile, K: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:  # fmt: skip
    at, live = tile_at(k, wanted, K, COUNT)
    tl.store(rows + link * COUNT * K + at, tile, live)


@triton.jit
def _bias(bias: Pointer, COUNT: tl.constexpr) -> Tile:
    channel, live = channel_of(tl.arange(0, padded(COUNT)), COUNT)
    return tl.load(bias + channel, live, 0.0).to(tl.float32)[None, :]


@triton.jit
def _by_thread(tile: Tile) -> Tile:
    """A tile, flat, in the order in which 16-byte loads give a tensor-core result's layout."""
    grouped = tl.reshape(tile, (4, 2, 8, tile.shape[1] // 8, 4, 2))
    return tl.reshape(tl.permute(grouped, (3, 0, 2, 4, 1, 5)), (tile.numel,))


@triton.jit
def _from_threads(flat: Tile) -> Tile:
    grouped = tl.reshape(flat, (flat.numel // (8 * SPAN), 4, 8, 4, 2, 2))
    return tl.reshape(tl.permute(grouped, (1, 4, 2, 0, 3, 5)), (SPAN, flat.numel // SPAN))


@triton.jit
def _pack_coeffs_kernel(
    coeffs: Pointer, packed: Pointer, K: tl.constexpr, WIDTHS: tl.constexpr
) -> None:
    await_inputs()
    index, term = tl.program_id(0), tl.program_id(1)
    _, first, low, high = locate(index, K, WIDTHS)
    k = first + paired_rows()
    flat = _by_thread(_load_tile(coeffs, term, k, (k >= low) & (k < high), K, WIDTHS[0]))
    tl.store(
        packed + (index * tl.num_programs(1) + term) * flat.numel + tl.arange(0, flat.numel), flat
    )


def pack_coeffs(coeffs: Tensor, widths: tuple[int, ...]) -> Tensor:
    """The KAN's coefficients for each of a link's tiles, as `branch_tile` reads them."""
    terms, rows, subcarriers = coeffs.shape
    packed = scratch(coeffs, tiles_per_link(subcarriers, widths), terms, SPAN.value * padded(rows))
    launch(_pack_coeffs_kernel, packed.shape[:2], coeffs, packed, subcarriers, widths)
    return packed


@triton.jit
def branch_operands(
    table: "Pointer | None", packed: Pointers, WIDTHS: tl.constexpr, KEEP: tl.constexpr,
    ROOM: tl.constexpr,
) -> tuple[Tiles, Tiles]:  # fmt: skip
    """The matrices of the masking, if there is any, and of the convolutions."""
    SLOTS: tl.constexpr = padded(WIDTHS[0]) // 2
    matrices = ()
    if table is not None:
        matrices = table_operands(table, SLOTS, len(KEEP), False)
    return matrices, conv_operands(packed, WIDTHS, False, ROOM)


@triton.jit
def branch_tile(
    x: Tile, index: Scalar, matrices: Tiles, layers: Tiles,
    units: Pointer, biases: Pointers, coeffs: "Pointer | None", saved: "Pointers | None",
    K: tl.constexpr, WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr,
) -> Tile:  # fmt: skip
    """The features of `x`, the tile of that `index`, both `paired`. `coeffs` is packed."""
    SLOTS: tl.constexpr = x.shape[1] // 2
    link, first, low, high = locate(index, K, WIDTHS)
    if len(matrices) > 0:
        parts = tl.permute(tl.reshape(x, (SPAN, 2, SLOTS)), (1, 0, 2))
        columns = tl.reshape(parts, (2 * SPAN, SLOTS))
        ranked = ranked_spectrum(columns, matrices[0], WIDTHS[0] // 2, KEEP)
        mixed = mix_scales(ranked, matrices, len(layers[0][0]))
        parts = tl.permute(tl.reshape(mixed, (2, SPAN, SLOTS)), (1, 0, 2))
        x = tl.reshape(parts, (SPAN, 2 * SLOTS))

    hidden, row = x, (first + paired_rows())[:, None]
    for layer in tl.static_range(len(layers)):
        hidden = convolve(hidden, layers[layer], tl.load(units + layer))
        hidden += _bias(biases[layer], WIDTHS[layer + 1])
        if layer + 1 < len(layers):
            hidden = tl.where((row >= 0) & (row < K), relu(hidden), 0.0)
        else:
            hidden += x
        if saved is not None:
            k = first + tl.arange(0, SPAN)
            owned = (k >= low) & (k < high)
            _store_tile(saved[layer], unpaired(hidden), link, k, owned, K, WIDTHS[layer + 1])

    if coeffs is not None:
        SIZE: tl.constexpr = hidden.numel
        at = tl.arange(0, SIZE)
        coeffs += low // (SPAN - 2 * halo(K, WIDTHS)) * TERMS * SIZE + at
        # Each warp has 16 rows, and one that is past the link's end need load nothing.
        wanted = first + at // 128 % 4 * 16 < high
        hidden = _from_threads(chebyshev_series(_by_thread(hidden), coeffs, SIZE, wanted, TERMS))
    return hidden


@triton.jit(do_not_specialize=["tiles"])
def _branch_kernel(
    x: Pointer, table: "Pointer | None", packed: Pointers, units: Pointer, biases: Pointers,
    coeffs: "Pointer | None", features: Pointer, saved: "Pointers | None", tiles: Scalar,
    K: tl.constexpr, WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    matrices, layers = branch_operands(table, packed, WIDTHS, KEEP, ROOM)
    start = tl.program_id(0)
    end, step = end_and_step(start, tiles, tl.num_programs(0), ROOM)
    for index in tl.range(start, end, step, disable_licm=True):
        link, first, low, high = locate(index, K, WIDTHS)
        k = first + tl.arange(0, SPAN)
        owned = (k >= low) & (k < high)
        tile = _load_tile(x, link, k, (k >= 0) & (k < K), K, WIDTHS[0])
        tile = branch_tile(
            paired(tile), index, matrices, layers, units, biases, coeffs, saved,
            K, WIDTHS, KEEP, TERMS,
        )  # fmt: skip
        _store_tile(features, unpaired(tile), link, k, owned, K, WIDTHS[0])


@triton.jit(do_not_specialize=["tiles"])
def _branch_backward_kernel(
    grad: Pointer, packed: Pointers, units: Pointer, saved: Pointers, input_grads: Pointers,
    tiles: Scalar, K: tl.constexpr, WIDTHS: tl.constexpr, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """Takes the CNN's gradient back through every layer, storing that of each layer's input."""
    await_inputs()
    layers = conv_operands(packed, WIDTHS, True, ROOM)
    start = tl.program_id(0)
    end, step = end_and_step(start, tiles, tl.num_programs(0), ROOM)
    for index in tl.range(start, end, step, disable_licm=True):
        link, first, low, high = locate(index, K, WIDTHS)
        k = first + tl.arange(0, SPAN)
        inside, owned = (k >= 0) & (k < K), (k >= low) & (k < high)
        residual = paired(_load_tile(grad, link, k, inside, K, WIDTHS[0]))
        g = residual
        for layer in tl.static_range(len(packed) - 1, -1, -1):
            g = convolve(g, layers[layer], tl.load(units + layer))
            if layer > 0:
                activation = _load_tile(saved[layer - 1], link, k, inside, K, WIDTHS[layer])
                g = tl.where(paired(activation) <= 0, 0.0, g)
            else:
                g += residual
            _store_tile(input_grads[layer], unpaired(g), link, k, owned, K, WIDTHS[layer])


def branch_tuning(tiles: int) -> tuple[int, int, dict[str, int]]:
    """The programs for that many tiles, the bytes of weights that each holds, and the options."""
    kib, options = tuned("branch")
    programs = min(tiles, max(options.pop("PROGRAMS"), tiles // 16))
    room = 1024 * kib if generation() == HOPPER else 0
    return programs if room else tiles, room, options


def _by_layer(saved: Tensor, x: Tensor, widths: Sequence[int]) -> tuple[Tensor, ...]:
    """Views `saved` as each layer's `[N, width, K]`: after ReLU, or for the last, the residual."""
    links, _, subcarriers = x.shape
    layers = saved.view(-1).split([links * width * subcarriers for width in widths[1:]])
    return tuple(t.view(links, w, subcarriers) for t, w in zip(layers, widths[1:], strict=True))


def _forward(
    x: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    training: bool,
) -> tuple[Tensor, Tensor]:
    (links, _, subcarriers), widths = x.shape, widths_of(weights)
    saved = scratch(x, links, sum(widths[1:]) * subcarriers if training else 0)
    outputs = _by_layer(saved, x, widths) if training else None
    table = None if mix is None else spectral_table(mix)
    packed, units = pack_convolutions(weights)
    if max(widths) <= WIDEST:
        features = scratch(x, *x.shape, dtype=x.dtype)
        tiles = links * tiles_per_link(subcarriers, widths)
        programs, room, options = branch_tuning(tiles)
        series = None if coeffs is None else pack_coeffs(coeffs, widths)
        launch(
            _branch_kernel, (programs,),
            x, table, packed, units, tuple(biases), series, features, outputs, tiles, subcarriers,
            widths, tuple(keep), 0 if coeffs is None else len(coeffs), room, **options,
        )  # fmt: skip
        return features, saved

    hidden = z = (
        x if table is None else _halves(apply_table(_halves(x), table, keep, torch.float32))
    )
    for layer, width in enumerate(widths[1:]):
        y = outputs[layer] if outputs else scratch(x, links, width, subcarriers)
        residual = z if layer == len(packed) - 1 else None
        conv_layer(hidden, packed[layer], units[layer], y, bias=biases[layer], residual=residual)
        hidden = y
    features = hidden.clone() if coeffs is None else chebyshev_kan(hidden, coeffs)
    return features.to(x.dtype), saved


_replayed_forward = replayed(_forward)


def branch(
    x: Tensor, mix: Tensor | None, keep: Sequence[int], weights: Sequence[Tensor], *rest: Any
) -> tuple[Tensor, Tensor]:
    """Takes `_forward`'s arguments. Wide layers end with torch's own work, so aren't replayed."""
    forward = _replayed_forward if max(widths_of(weights)) <= WIDEST else _forward
    return forward(x, mix, keep, weights, *rest)


def _halves(rows: Tensor) -> Tensor:
    """`[N, 2T, K]` as `[N, 2, T, K]`, or back."""
    return rows.unflatten(1, (2, -1)) if rows.ndim == 3 else rows.flatten(1, 2)


def _input_gradients(
    grad: Tensor, outputs: tuple[Tensor, ...], weights: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The gradient of each layer's input, from that of the CNN's output."""
    (links, _, subcarriers), widths = grad.shape, widths_of(weights)
    packed, units = pack_convolutions(weights)
    grads = tuple(scratch(grad, links, width, subcarriers) for width in widths[:-1])
    if max(widths) <= WIDEST:
        tiles = links * tiles_per_link(subcarriers, widths)
        programs, room, options = branch_tuning(tiles)
        launch(
            _branch_backward_kernel, (programs,),
            grad, packed, units, outputs, grads, tiles, subcarriers, widths, room, **options,
        )  # fmt: skip
        return grads
    later = grad
    for layer in reversed(range(1, len(packed))):
        conv_layer(later, packed[layer], units[layer], grads[layer], gate=outputs[layer - 1])
        later = grads[layer]
    conv_layer(later, packed[0], units[0], grads[0], residual=grad)
    return grads


@replayed
def _backward(
    grad: Tensor,
    x: Tensor,
    saved: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    input_grad: bool,
) -> list[Tensor]:
    outputs = _by_layer(saved, x, widths_of(weights))
    for_coeffs = for_mix = None
    if coeffs is not None:
        grad, for_coeffs = kan_gradients(grad, outputs[-1], coeffs)
    z_grad, *hidden_grads = _input_gradients(grad, outputs, weights)

    if mix is None:
        z, x_grads = x, [z_grad] if input_grad else []
    else:
        z, x_grads = scratch(x, *x.shape), [scratch(x, *x.shape)] if input_grad else []
        for_mix = spectral_gradients(z_grad, _halves(x), mix, keep, z, *x_grads)

    partials = [for_mix, *conv_gradients([z, *outputs[:-1]], [*hidden_grads, grad]), for_coeffs]
    learned = [mix, *weights, *biases, coeffs]
    return x_grads + sum_partials(*([t for t in ts if t is not None] for ts in (partials, learned)))


def branch_backward(grad: Tensor, x: Tensor, *rest: Any) -> list[Tensor]:
    """Takes `_backward`'s arguments, with `grad` and `x` of any width."""
    grads, input_grad = _backward(grad.float(), x.float(), *rest), rest[-1]
    return [grads[0].to(x.dtype), *grads[1:]] if input_grad else grads
