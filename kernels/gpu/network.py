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

from .branch import (
    WIDEST,
    branch_operands,
    branch_tile,
    branch_tuning,
    end_and_step,
    locate,
    pack_coeffs,
    tiles_per_link,
)
from .convolution import channel_of, pack_convolutions, padded, paired_rows, widths_of
from .dual_domain import scaled_tile
from .kinds import Pointer, Pointers, Scalar
from .launch import (
    FULL_GRID,
    HOPPER,
    WITH_TENSOR_MEMORY,
    await_inputs,
    cdiv,
    generation,
    launch,
    on_hopper,
    scratch,
    tuned,
)
from .partial_sums import count_shares, sum_partials
from .pieces import (
    EXACT,
    HALVES_PEAK,
    fetch,
    load_pieces,
    multiply,
    operand,
    pack,
    split_like,
    store_pieces,
)
from .spectral_topk import spectral_table
from .subcarrier_dft import from_taps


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


@triton.constexpr_function
def _padded_horizon(horizon: int) -> int:
    return max(8, 1 << (horizon - 1).bit_length())


@triton.jit(do_not_specialize=["links"])
def _network_kernel(
    window: Pointer, dft: Pointer, tables: "Pointers | None", packed: Pointers, units: Pointers,
    biases: Pointers, coeffs: "Pointers | None", tap_fusion: "Pointer | None", output: Pointer,
    scales: "Pointer | None", links: Scalar, fusion_factor: Scalar, K: tl.constexpr,
    WIDTHS: tl.constexpr, KEEP: tl.constexpr, TERMS: tl.constexpr, HORIZON: tl.constexpr,
    PRIOR: tl.constexpr, PIECES: tl.constexpr, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """One branch of some links. With `PRIOR` the window is what `forecast_taps` gives.

    `PIECES` are those of the fusion's operands. `fusion_factor` is the unit of the `tap` fusion's
    weights, or the gain of the features that are stored for the dense one.
    """
    STEPS: tl.constexpr = WIDTHS[0] // 2
    INPUTS: tl.constexpr = padded(WIDTHS[0])
    OUTPUTS: tl.constexpr = 2 * _padded_horizon(HORIZON)
    domain = tl.program_id(0) % 2
    # The weights were packed long ago, so they load while the window is still being made.
    matrices, layers = branch_operands(
        None if tables is None else _either(tables, domain), _each_layer(packed, domain), WIDTHS,
        KEEP, ROOM,
    )  # fmt: skip
    column = tl.arange(0, OUTPUTS)[None, :]
    if tap_fusion is not None:
        tap_fusion += (domain * PIECES * INPUTS + tl.arange(0, INPUTS)[:, None]) * OUTPUTS + column
        fusion = operand(tap_fusion, INPUTS * OUTPUTS, PIECES, on_hopper())
    await_inputs()

    start, tiles = tl.program_id(0) // 2, links * tiles_per_link(K, WIDTHS)
    end, step = end_and_step(start, tiles, tl.num_programs(0) // 2, ROOM)
    for index in tl.range(start, end, step, disable_licm=True):
        link, first, low, high = locate(index, K, WIDTHS)
        own, k = window + link * 2 * STEPS * K, first + paired_rows()
        owned = (k >= low) & (k < high)
        x, scale = scaled_tile(own, dft, k, domain != PRIOR, K, STEPS, HORIZON if PRIOR else None)
        features = branch_tile(
            x, index, matrices, layers, _either(units, domain),
            _each_layer(biases, domain), None if coeffs is None else _either(coeffs, domain),
            None, K, WIDTHS, KEEP, TERMS,
        )  # fmt: skip

        if tap_fusion is None:
            channel, live = channel_of(tl.arange(0, INPUTS)[None, :], WIDTHS[0])
            at = ((2 * link + domain) * K + k[:, None]) * WIDTHS[0] + channel
            plane = links.to(tl.int64) * 2 * WIDTHS[0] * K
            store_pieces(
                output + at, plane, features * fusion_factor, live & owned[:, None], PIECES
            )
            if (domain == 0) & (low == 0):
                tl.store(scales + link, scale)
        else:
            matrix = fetch(fusion)
            pieces, unit = split_like(features, matrix)
            future = multiply(pieces, matrix) * (unit * fusion_factor) * scale
            part, ahead = column // (OUTPUTS // 2), column % (OUTPUTS // 2)
            series, live = 2 * k[:, None] + part, owned[:, None] & (ahead < HORIZON)
            if PRIOR:  # the forecast, for the taps only
                future += tl.load(
                    own + series * STEPS + ahead, live & (ahead < domain * HORIZON), 0.0
                )
            at = ((domain * links + link) * 2 * K + series) * HORIZON + ahead
            tl.store(output + at, future, live)


@triton.jit(do_not_specialize=["links"])
def _dense_fusion_kernel(
    features: Pointer, weights: Pointer, bias: Pointer, scales: Pointer, partials: Pointer,
    links: Scalar, unit: Scalar, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
    PIECES: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    PITCH: tl.constexpr = (OUTPUTS + 127) // 128 * 128
    SIZE: tl.constexpr = (INPUTS + 127) // 128 * 128 * PITCH
    ACROSS: tl.constexpr = (OUTPUTS + BLOCK - 1) // BLOCK
    await_inputs()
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
    total = total * unit + tl.load(bias + output, output < tl.where(share == 0, OUTPUTS, 0), 0.0)
    total *= tl.load(scales + link, link < links, 0.0)
    live = (link < links) & (output < OUTPUTS)
    tl.store(partials + (share * links + link) * OUTPUTS + output, total, live)


class BranchWeights(NamedTuple):
    mix: Tensor | None
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    coeffs: Tensor | None


def _gain_for_halves(peak: Tensor) -> float:
    return HALVES_PEAK.value * 2.0 ** (1 - max(math.frexp(peak.item())[1], -40))


class Network:
    """Both branches and the fusion, from fp32 weights on the device; `tap` if `bias` is None.

    With `prior` its windows are what `forecast_taps` gives, and it adds the forecast.
    """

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
        prior: bool,
        bf16: bool,
    ) -> None:
        mixes, weights, biases, coeffs = zip(*branches, strict=True)
        self.widths, self.keep = widths_of(weights[0]), tuple(keep)
        self.horizon, self.prior = horizon, prior
        self.tables = None if mixes[0] is None else tuple(map(spectral_table, mixes))
        packed, self.units = zip(*(pack_convolutions(w, bf16) for w in weights), strict=True)
        self.packed = tuple(zip(*packed, strict=True))
        self.biases = tuple(zip(*biases, strict=True))
        self.coeffs = (
            None if coeffs[0] is None else tuple(pack_coeffs(c, self.widths) for c in coeffs)
        )
        pieces, kind = (1, torch.bfloat16) if bf16 else (2, torch.float16)
        gain = _gain_for_halves(fusion.abs().max())
        if bias is None:
            steps = self.widths[0] // 2
            gaps = (0, padded(2 * steps) // 2 - steps, 0, 0, 0, _padded_horizon(horizon) - horizon)
            spread = F.pad(fusion.view(2, 2, horizon, 2, steps), gaps).flatten(3).flatten(1, 2)
            self.fusion, self.bias = pack(gain * spread.mT, pieces, 16, kind), None
            self.fusion_factor = 1 / gain
            return
        self.fusion_factor = 1.0
        if self.coeffs:  # no Chebyshev polynomial passes 1, which bounds the features
            self.fusion_factor = _gain_for_halves(torch.stack(coeffs).abs().sum(1).max())
        elif not bf16:
            pieces, kind = EXACT.value, torch.bfloat16
        # The outputs are put in the order of planes, to meet the forecast, or else of pairs.
        outputs = torch.arange(len(bias), device=bias.device).view(2, horizon, -1)
        order = outputs.permute((2, 0, 1) if prior else (1, 2, 0)).flatten()
        by_subcarrier = fusion[order].view(len(bias), 2, self.widths[0], -1).mT.flatten(1)
        self.fusion, self.bias = pack(gain * by_subcarrier.T[None], pieces, 128, kind), bias[order]
        self.fusion_unit = 1 / (gain * self.fusion_factor)

    def __call__(self, window: Tensor, dft: Tensor) -> Tensor:
        """The future, as pairs."""
        links, subcarriers = len(window), window.shape[1 if self.prior else 2]
        planes, pieces = (links, subcarriers, 2, self.horizon), self.fusion.shape[1]
        if self.bias is None:
            tap_fusion, output, scales = self.fusion, scratch(window, 2, *planes), None
        else:
            tap_fusion, scales = None, scratch(window, links)
            inputs = 2 * self.widths[0] * subcarriers
            output = scratch(window, pieces, links, inputs, dtype=self.fusion.dtype)
        programs, room, options = branch_tuning(
            2 * links * tiles_per_link(subcarriers, self.widths)
        )
        launch(
            _network_kernel, (2 * cdiv(programs, 2),),
            window, dft, self.tables, self.packed, self.units, self.biases, self.coeffs,
            tap_fusion, output, scales, links, self.fusion_factor, subcarriers, self.widths,
            self.keep, self.coeffs[0].shape[1] if self.coeffs else 0, self.horizon, self.prior,
            pieces, room, **options,
        )  # fmt: skip
        if scales is None:
            return from_taps(output[1], self.horizon, dft, addend=output[0])
        future = self._dense_fusion(output, scales, subcarriers)
        return from_taps(window, self.horizon, dft, addend=future) if self.prior else future

    def _dense_fusion(self, features: Tensor, scales: Tensor, subcarriers: int) -> Tensor:
        (pieces, links, inputs), shape = features.shape, (len(scales), self.horizon, subcarriers, 2)
        outputs, (block, options) = math.prod(shape[1:]), tuned("dense_fusion")
        depth = 64 if pieces == 1 or (pieces == 2 and generation() == HOPPER) else 32
        # With tensor memory, each product of pieces takes its own columns.
        if links <= 64 or (pieces > 1 and generation() in WITH_TENSOR_MEMORY):
            block, options["num_warps"] = 64, 4
        # A small batch splits the inputs between programs, so that it still fills the chip.
        tiles = cdiv(links, block) * cdiv(outputs, block)
        partials = scratch(features, count_shares(inputs // 128, tiles, FULL_GRID // 4), *shape)
        launch(
            _dense_fusion_kernel, (tiles, len(partials)),
            features, self.fusion, self.bias, scales, partials, links, self.fusion_unit, inputs,
            outputs, pieces, block, depth, **options,
        )  # fmt: skip
        return partials[0] if len(partials) == 1 else sum_partials([partials], [partials[0]])[0]
