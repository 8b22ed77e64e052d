"""A whole branch on one tile: spectral masking, the convolutions and the Chebyshev KAN.

A program takes `SPAN` subcarriers of one link. Where a link needs several tiles they overlap by
one subcarrier for each layer, and each stores only the part that it *owns*. Layers too wide for a
tile go through memory, one launch each.
"""

from collections.abc import Sequence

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
    convolve,
    pack_convolutions,
    padded,
    relu,
    widths_of,
)
from .kinds import Pointer, Pointers, Scalar, Tile
from .launch import TUNING, launch, scratch
from .partial_sums import sum_partials
from .pieces import EXACT
from .spectral_topk import (
    apply_table,
    mix_scales,
    ranked_spectrum,
    spectral_gradients,
    spectral_table,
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
    program: Scalar, K: tl.constexpr, WIDTHS: tl.constexpr
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """A program's link, the first subcarrier of its tile, and the range of them that it owns."""
    TILES: tl.constexpr = tiles_per_link(K, WIDTHS)
    HALO: tl.constexpr = halo(K, WIDTHS)
    low = program % TILES * (SPAN - 2 * HALO)
    high = tl.minimum(low + SPAN - 2 * HALO, K)
    return (program // TILES).to(tl.int64), low - HALO, low, high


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
def branch_tile(
    x: Tile, link: Scalar, k: Tile, owned: Tile, table: "Pointer | None", packed: Pointers,
    shifts: Pointer, biases: Pointers, coeffs: "Pointer | None", saved: "Pointers | None",
    K: tl.constexpr, WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr,
    PIECES: tl.constexpr,
) -> Tile:  # fmt: skip
    """The features of the tile `x`. `table`, `coeffs` and `saved` may each be None."""
    SLOTS: tl.constexpr = x.shape[1] // 2
    if table is not None:
        parts = tl.permute(tl.reshape(x, (SPAN, 2, SLOTS)), (1, 0, 2))
        columns = tl.reshape(parts, (2 * SPAN, SLOTS))
        spectrum, rank = ranked_spectrum(columns, table, WIDTHS[0] // 2, KEEP)
        parts = tl.reshape(mix_scales(spectrum, rank, table, KEEP, PIECES), (2, SPAN, SLOTS))
        x = tl.reshape(tl.permute(parts, (1, 0, 2)), (SPAN, 2 * SLOTS))

    inside = ((k >= 0) & (k < K))[:, None]
    hidden = x
    for layer in tl.static_range(len(packed)):
        hidden = convolve(hidden, packed[layer], shifts, padded(WIDTHS[layer + 1]), PIECES, False)
        hidden += _bias(biases[layer], WIDTHS[layer + 1])
        hidden = tl.where(inside, relu(hidden), 0.0) if layer + 1 < len(packed) else hidden + x
        if saved is not None:
            _store_tile(saved[layer], hidden, link, k, owned, K, WIDTHS[layer + 1])

    if coeffs is not None:
        at, live = tile_at(k, owned, K, WIDTHS[0])
        hidden = chebyshev_series(hidden, coeffs + at, WIDTHS[0] * K, live, TERMS)
    return hidden


@triton.jit
def _branch_kernel(
    x: Pointer, table: "Pointer | None", packed: Pointers, shifts: Pointer, biases: Pointers,
    coeffs: "Pointer | None", features: Pointer, saved: "Pointers | None", K: tl.constexpr,
    WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr,
) -> None:  # fmt: skip
    link, first, low, high = locate(tl.program_id(0), K, WIDTHS)
    k = first + tl.arange(0, SPAN)
    owned = (k >= low) & (k < high)
    tile = _load_tile(x, link, k, (k >= 0) & (k < K), K, WIDTHS[0])
    tile = branch_tile(
        tile, link, k, owned, table, packed, shifts, biases, coeffs, saved,
        K, WIDTHS, KEEP, TERMS, EXACT,
    )  # fmt: skip
    _store_tile(features, tile, link, k, owned, K, WIDTHS[0])


@triton.jit
def _branch_backward_kernel(
    grad: Pointer, packed: Pointers, shifts: Pointer, saved: Pointers, input_grads: Pointers,
    K: tl.constexpr, WIDTHS: tl.constexpr,
) -> None:  # fmt: skip
    """Takes the CNN's gradient back through every layer, storing that of each layer's input."""
    link, first, low, high = locate(tl.program_id(0), K, WIDTHS)
    k = first + tl.arange(0, SPAN)
    inside, owned = (k >= 0) & (k < K), (k >= low) & (k < high)
    residual = _load_tile(grad, link, k, inside, K, WIDTHS[0])
    g = residual
    for layer in tl.static_range(len(packed) - 1, -1, -1):
        g = convolve(g, packed[layer], shifts, padded(WIDTHS[layer]), EXACT, True)
        if layer > 0:
            activation = _load_tile(saved[layer - 1], link, k, inside, K, WIDTHS[layer])
            g = tl.where(activation <= 0, 0.0, g)
        else:
            g += residual
        _store_tile(input_grads[layer], g, link, k, owned, K, WIDTHS[layer])


def _by_layer(saved: Tensor, x: Tensor, widths: Sequence[int]) -> tuple[Tensor, ...]:
    """Views `saved` as each layer's `[N, width, K]`: after ReLU, or for the last, the residual."""
    links, _, subcarriers = x.shape
    layers = saved.view(-1).split([links * width * subcarriers for width in widths[1:]])
    return tuple(t.view(links, w, subcarriers) for t, w in zip(layers, widths[1:], strict=True))


def branch(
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
    packed, shifts = pack_convolutions(weights)
    if max(widths) <= WIDEST:
        features = scratch(x, *x.shape, dtype=x.dtype)
        launch(
            _branch_kernel, (links * tiles_per_link(subcarriers, widths),),
            x, table, packed, shifts, tuple(biases), coeffs, features, outputs, subcarriers, widths,
            tuple(keep), 0 if coeffs is None else len(coeffs), **TUNING["branch"],
        )  # fmt: skip
        return features, saved

    hidden = z = (
        x if table is None else _halves(apply_table(_halves(x), table, keep, torch.float32))
    )
    for layer, width in enumerate(widths[1:]):
        y = outputs[layer] if outputs else scratch(x, links, width, subcarriers)
        last = layer == len(packed) - 1
        conv_layer(hidden, packed[layer], y, bias=biases[layer], residual=z if last else None)
        hidden = y
    features = hidden.clone() if coeffs is None else chebyshev_kan(hidden, coeffs)
    return features.to(x.dtype), saved


def _halves(rows: Tensor) -> Tensor:
    """`[N, 2T, K]` as `[N, 2, T, K]`, or back."""
    return rows.unflatten(1, (2, -1)) if rows.ndim == 3 else rows.flatten(1, 2)


def _input_gradients(
    grad: Tensor, outputs: tuple[Tensor, ...], weights: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The gradient of each layer's input, from that of the CNN's output."""
    (links, _, subcarriers), widths = grad.shape, widths_of(weights)
    packed, shifts = pack_convolutions(weights)
    grads = tuple(scratch(grad, links, width, subcarriers) for width in widths[:-1])
    if max(widths) <= WIDEST:
        launch(
            _branch_backward_kernel, (links * tiles_per_link(subcarriers, widths),),
            grad, packed, shifts, outputs, grads, subcarriers, widths, **TUNING["branch"],
        )  # fmt: skip
        return grads
    later = grad
    for layer in reversed(range(1, len(packed))):
        conv_layer(later, packed[layer], grads[layer], gate=outputs[layer - 1])
        later = grads[layer]
    conv_layer(later, packed[0], grads[0], residual=grad)
    return grads


def branch_backward(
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
    grad = grad.float()
    z_grad, *hidden_grads = _input_gradients(grad, outputs, weights)

    if mix is None:
        z, x_grads = x.float(), [z_grad.to(x.dtype)] if input_grad else []
    else:
        z, x_grads = (
            scratch(x, *x.shape),
            [scratch(x, *x.shape, dtype=x.dtype)] if input_grad else [],
        )
        for_mix = spectral_gradients(z_grad, _halves(x), mix, keep, z, *x_grads)

    partials = [for_mix, *conv_gradients([z, *outputs[:-1]], [*hidden_grads, grad]), for_coeffs]
    learned = [mix, *weights, *biases, coeffs]
    return x_grads + sum_partials(*([t for t in ts if t is not None] for ts in (partials, learned)))
