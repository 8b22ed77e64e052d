# mypy: disable-error-code="assignment"
"""The network for inference: from a complex window to the fusion, with weights packed once.

The window comes in one domain, and the programs of the other domain transform it as they load it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from .branch import WIDEST, branch_tile, locate, tile_at, tiles_per_link
from .convolution import SPAN, pack_convolutions, padded, widths_of
from .kinds import Pointer, Pointers, Scalar, Tile
from .launch import FULL_GRID, TUNING, WITH_TENSOR_MEMORY, cdiv, generation, launch, scratch, tuned
from .numerics import norm
from .partial_sums import count_shares, sum_partials
from .pieces import EXACT, load_pieces, multiply, pack, split, store_pieces
from .spectral_topk import spectral_table
from .subcarrier_dft import dft_tile, from_pairs, to_pairs

_HEADROOM = tl.constexpr(4.0)


@triton.jit
def _either(pair: Pointers, domain: Scalar) -> Pointer:
    """The frequency or the delay branch's pointer."""
    return tl.where(domain == 0, pair[0], pair[1])


@triton.jit
def _each_layer(pairs: Pointers, domain: Scalar) -> Pointers:
    chosen = ()
    for layer in tl.static_range(len(pairs)):
        chosen += (_either(pairs[layer], domain),)
    return chosen


@triton.jit
def _network_kernel(
    window: Pointer, dft: Pointer, tables: "Pointers | None", packed: Pointers, shifts: Pointer,
    biases: Pointers, coeffs: "Pointers | None", tap_fusion: "Pointer | None", output: Pointer,
    scales: "Pointer | None", plane: Scalar, K: tl.constexpr, PITCH: tl.constexpr,
    WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr, HORIZON: tl.constexpr,
    PRIOR: tl.constexpr, PIECES: tl.constexpr,
) -> None:  # fmt: skip
    """One branch of one link. With `PRIOR` the window is in taps, and ends with the forecast."""
    STEPS: tl.constexpr = WIDTHS[0] // 2
    domain = tl.program_id(0) % 2
    link, first, low, high = locate(tl.program_id(0) // 2, K, WIDTHS)
    window, plane = window + link * PITCH, plane.to(tl.int64)
    k, step = first + tl.arange(0, SPAN), tl.arange(0, padded(WIDTHS[0]) // 2)
    pair = 2 * first + tl.arange(0, 2 * SPAN)[None, :]
    owned = (k >= low) & (k < high)

    scale = norm(window, STEPS * 2 * K, 2048) * (_HEADROOM * (STEPS * K) ** -0.5)
    if domain == PRIOR:
        inside = (step < STEPS)[:, None] & (pair >= 0) & (pair < 2 * K)
        x = from_pairs(tl.load(window + step[:, None] * 2 * K + pair, inside, 0.0))
    else:
        x = dft_tile(window + step * 2 * K, step < STEPS, dft, k, K, not PRIOR)
    features = branch_tile(
        x * tl.where(scale == 0, 0.0, 1.0 / scale), link, k, owned,
        None if tables is None else _either(tables, domain),
        _each_layer(packed, domain), shifts, _each_layer(biases, domain),
        None if coeffs is None else _either(coeffs, domain),
        None, K, WIDTHS, KEEP, TERMS, PIECES,
    )  # fmt: skip

    if tap_fusion is None:
        at, live = tile_at(k, owned, K, WIDTHS[0])
        output += (2 * link + domain) * WIDTHS[0] * K
        store_pieces(output + at, plane, features, live, PIECES)
        if (domain == 0) & (low == 0):
            tl.store(scales + link, scale)
    else:
        future = _fuse_taps(features, tap_fusion, domain, HORIZON, PIECES) * scale
        ahead = tl.arange(0, future.shape[0])[:, None]
        at, live = ahead * 2 * K + pair, (ahead < HORIZON) & (pair >= 2 * low) & (pair < 2 * high)
        if PRIOR:
            forecast = window + (STEPS - HORIZON) * 2 * K + at
            future += tl.load(forecast, live & (ahead < domain * HORIZON), 0.0)  # for the taps only
        tl.store(output + domain * plane + link * HORIZON * 2 * K + at, future, live)


@triton.constexpr_function
def _padded_horizon(horizon: int) -> int:
    return max(8, 1 << (horizon - 1).bit_length())


@triton.jit
def _fuse_taps(
    features: Tile, weights: Pointer, domain: Scalar, HORIZON: tl.constexpr, PIECES: tl.constexpr
) -> Tile:
    INPUTS: tl.constexpr = features.shape[1]
    OUTPUTS: tl.constexpr = 2 * _padded_horizon(HORIZON)
    at = tl.arange(0, INPUTS)[:, None] * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    weights += domain * PIECES * INPUTS * OUTPUTS
    matrix = load_pieces(weights + at, INPUTS * OUTPUTS, None, PIECES)
    return to_pairs(multiply(split(features, PIECES), matrix))


@triton.jit(do_not_specialize=["links"])
def _dense_fusion_kernel(
    features: Pointer, weights: Pointer, bias: Pointer, scales: Pointer, partials: Pointer,
    links: Scalar, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, PIECES: tl.constexpr,
    BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    PITCH: tl.constexpr = (OUTPUTS + 127) // 128 * 128
    SIZE: tl.constexpr = (INPUTS + 127) // 128 * 128 * PITCH
    ACROSS: tl.constexpr = (OUTPUTS + BLOCK - 1) // BLOCK
    links, share = links.to(tl.int64), tl.program_id(1)
    link = (tl.program_id(0).to(tl.int64) // ACROSS * BLOCK + tl.arange(0, BLOCK))[:, None]
    output = (tl.program_id(0) % ACROSS * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for tile in range(share, (INPUTS + DEPTH - 1) // DEPTH, tl.num_programs(1)):
        inner = tile * DEPTH + tl.arange(0, DEPTH)
        wanted = (link < links) & (inner < INPUTS)[None, :]
        a = load_pieces(features + link * INPUTS + inner[None, :], links * INPUTS, wanted, PIECES)
        b = load_pieces(weights + inner[:, None] * PITCH + output, SIZE, None, PIECES)
        total += multiply(a, b)
    total += tl.load(bias + output, output < tl.where(share == 0, OUTPUTS, 0), 0.0)
    total *= tl.load(scales + link, link < links, 0.0)
    live = (link < links) & (output < OUTPUTS)
    tl.store(partials + (share * links + link) * OUTPUTS + output, total, live)


class BranchWeights(NamedTuple):
    mix: Tensor | None
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    coeffs: Tensor | None


class Network:
    """Both branches and the fusion, from fp32 weights on the device; `tap` if `bias` is None."""

    @staticmethod
    def takes(widths: Sequence[int], horizon: int) -> bool:
        return max(*widths, 2 * horizon) <= WIDEST

    def __init__(
        self,
        branches: Sequence[BranchWeights],
        keep: Sequence[int],
        fusion: Tensor,
        bias: Tensor | None,
        horizon: int,
        bf16: bool,
    ) -> None:
        mixes, weights, biases, coeffs = zip(*branches, strict=True)
        self.widths, self.keep, self.horizon = widths_of(weights[0]), tuple(keep), horizon
        self.pieces = 1 if bf16 else EXACT.value
        self.tables = None if mixes[0] is None else tuple(map(spectral_table, mixes))
        (frequency, self.shifts), (delay, _) = map(pack_convolutions, weights)
        self.packed = tuple(zip(frequency, delay, strict=True))
        self.biases = tuple(zip(*biases, strict=True))
        self.coeffs = None if coeffs[0] is None else coeffs
        if bias is None:
            steps = self.widths[0] // 2
            gaps = (0, padded(2 * steps) // 2 - steps, 0, 0, 0, _padded_horizon(horizon) - horizon)
            spread = F.pad(fusion.view(2, 2, horizon, 2, steps), gaps).flatten(3).flatten(1, 2)
            self.fusion, self.bias = pack(spread.mT, self.pieces, 16), None
        else:
            # The outputs are reordered from two planes to complex pairs.
            paired = fusion.unflatten(0, (2, -1)).permute(2, 1, 0).flatten(1)
            self.fusion, self.bias = (
                pack(paired[None], self.pieces, 128),
                bias.view(2, -1).T.flatten(),
            )

    def __call__(self, window: Tensor, dft: Tensor, prior: bool) -> tuple[Tensor, Tensor | None]:
        """The future, as a part over subcarriers and any part over taps, each `[N, P, K, 2]`.

        `window` is `[N, T, K, 2]`, and may have gaps between links. With `prior` it is over taps,
        and its last P steps, the forecast, are added to the future.
        """
        links, steps, subcarriers, _ = window.shape
        shape = (links, self.horizon, subcarriers, 2)
        if self.bias is None:
            tap_fusion, output, scales = self.fusion, scratch(window, 2, *shape), None
        else:
            tap_fusion, scales, inputs = None, scratch(window, links), 4 * steps * subcarriers
            output = scratch(window, self.pieces, links, inputs, dtype=torch.bfloat16)
        launch(
            _network_kernel, (2 * links * tiles_per_link(subcarriers, self.widths),),
            window, dft, self.tables, self.packed, self.shifts, self.biases, self.coeffs,
            tap_fusion, output, scales, output.stride(0), subcarriers, window.stride(0),
            self.widths, self.keep, len(self.coeffs[0]) if self.coeffs else 0, self.horizon,
            prior, self.pieces, **TUNING["branch"],
        )  # fmt: skip
        if scales is None:
            return output[0], output[1]
        forecast = window[:, -self.horizon :] if prior else None
        return self._dense_fusion(output, scales, shape), forecast

    def _dense_fusion(self, features: Tensor, scales: Tensor, shape: tuple[int, ...]) -> Tensor:
        _, links, inputs = features.shape
        outputs, (block, options) = math.prod(shape[1:]), tuned("dense_fusion")
        depth = 64 if self.pieces == 1 else 32
        if self.pieces > 1 and generation() in WITH_TENSOR_MEMORY:
            block, options["num_warps"] = 64, 4  # each of six products takes its own columns
        # A small batch splits the inputs between programs, so that it still fills the chip.
        tiles = cdiv(links, block) * cdiv(outputs, block)
        partials = scratch(features, count_shares(inputs // 128, tiles, FULL_GRID // 4), *shape)
        launch(
            _dense_fusion_kernel, (tiles, len(partials)),
            features, self.fusion, self.bias, scales, partials, links, inputs, outputs,
            self.pieces, block, depth, **options,
        )  # fmt: skip
        return partials[0] if len(partials) == 1 else sum_partials([partials], [partials[0]])[0]
