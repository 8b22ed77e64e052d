"""Times other launch configurations beside those in `kernels/gpu/launch.py`."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any
from unittest import mock

import torch
from channelkan_fast.kernels import gpu
from channelkan_fast.kernels.gpu.launch import JOURNAL, TUNING, Journal
from torch import Tensor

import channelkan_fast as ck
from channelkan_fast import ops
from channelkan_fast.checks.verification import random_model, relative_error

from .device_time import microseconds, replayed
from .jobs import Turn

Work = Callable[[], Sequence[Tensor]]
# A change of tile changes the order of sums, and now and then the side that a near-tie falls on.
TOLERANCE = 1e-2


def _random(device: str, *shapes: tuple[int, ...]) -> list[Tensor]:
    return [torch.randn(shape, device=device) for shape in shapes]


def _kan(links: int, device: str) -> Work:
    x, coeffs = _random(device, (8 * links, 1536), (5, 1536))
    return lambda: [gpu.chebyshev_kan(x, coeffs)]


def _kan_backward(links: int, device: str) -> Work:
    tensors = _random(device, (8 * links, 1536), (8 * links, 1536), (5, 1536))
    return lambda: gpu.chebyshev_kan_backward(*tensors)


def _linear(links: int, device: str) -> Work:
    size = max(1, links // 8)
    grad, x, coeffs = _random(device, (links, size), (links, size), (size, size, 5))
    return lambda: [
        gpu.chebyshev_linear(x, coeffs),
        *gpu.chebyshev_linear_backward(grad, x, coeffs, input_grad=True),
    ]


def _spectral(links: int, device: str) -> Work:
    grad, x, mix = _random(device, (links, 2, 16, 48), (links, 2, 16, 48), (3, 16, 16))
    scales = mix, (2, 4, 9)
    return lambda: [gpu.spectral_topk(x, *scales), *gpu.spectral_topk_backward(grad, x, *scales)]


def _convolutions(width: int, links: int, device: str) -> Work:
    """Forward and backward through two layers alone."""
    (x,) = _random(device, (links, 32, 48))
    weights, biases = (
        _random(device, (width, 32, 3), (32, width, 3)),
        _random(device, (width,), (32,)),
    )
    rest = (None, (1,), weights, biases, None, True)

    def work() -> list[Tensor]:
        features, saved = gpu.branch(x, *rest)
        return gpu.branch_backward(features, x, saved, *rest)

    return work


def _prediction(preset: str, precision: str, links: int, device: str) -> Work:
    config = ck.Config.preset(preset, subcarriers=48 if links > 1 else 4)
    shape = (-(-links // 32), min(links, 32), config.history, config.subcarriers)
    history = torch.randn(shape, dtype=torch.complex64, device=device)
    predictor = ck.Predictor(random_model(config), device, precision, "triton")
    return lambda: [predictor(history)]


def _forecast(links: int, device: str) -> Work:
    shape = (-(-links // 32), 32, 16, 48 if links > 1 else 4)
    history = torch.randn(shape, dtype=torch.complex64, device=device)
    return lambda: [ops.ar_forecast(history, 4, backend="triton")]


_STAGES = [{"num_stages": 1}, {"num_stages": 3}]
_ELEMENTWISE = [{"TILE": 1024}, {"TILE": 8192}, {"num_warps": 2}, {"num_warps": 8}]
_BRANCH = [{"HELD_KIB": 0}, {"PROGRAMS": 264}, {"maxnreg": 128}, {"maxnreg": 168}]
_FUSION = [{"num_stages": 2}, {"num_stages": 4}, {"BLOCK": 64, "num_warps": 4}]
_DFT = [*_STAGES, {"ROWS": 32}]
_FORECAST = [{"ANTENNAS": 16}, {"maxnreg": 128}]
# Each row: the entry of `TUNING`, the work that shows it, and the changes to try.
SWEEPS: dict[str, tuple[str, Callable[[int, str], Work], list[dict[str, int]]]] = {
    "chebyshev_kan": ("chebyshev_kan", _kan, _ELEMENTWISE),
    "chebyshev_kan_backward": ("chebyshev_kan_backward", _kan_backward, _ELEMENTWISE),
    "chebyshev_linear": ("chebyshev_linear", _linear, [*_STAGES, {"DEPTH": 16}, {"DEPTH": 64}]),
    "spectral_topk": ("spectral_topk", _spectral, [{"ROWS": 128}, {"num_stages": 2}]),
    "branch, array, bf16": ("branch", partial(_prediction, "array", "bf16"), _BRANCH),
    "branch, paper, fp32": ("branch", partial(_prediction, "paper", "fp32"), _BRANCH),
    "conv_layer": ("conv_layer", partial(_convolutions, 128), [*_STAGES, {"LENGTH": 128}]),
    "conv_gradients": ("conv_gradients", partial(_convolutions, 64), [*_STAGES, {"LENGTH": 64}]),
    "subcarrier_dft": ("subcarrier_dft", partial(_prediction, "array", "bf16"), _DFT),
    "ar_forecast": ("ar_forecast", _forecast, _FORECAST),
    "dense_fusion": ("dense_fusion", partial(_prediction, "paper", "bf16"), _FUSION),
}


def sweep(row: str, links: int, most_changes: int | None, turn: Turn) -> dict[str, Any]:
    entry, make, changes = SWEEPS[row]
    work = make(links, turn.device)
    expected, runs, refused = work(), {"default": replayed(work, turn.device)}, {}
    for change in changes[:most_changes]:
        name = ", ".join(f"{option} {value}" for option, value in change.items())
        changed = partial(_with_change, entry, change, work)
        try:
            error = max(map(relative_error, changed(), expected))
        except Exception as refusal:  # too much shared memory, mostly
            refused[name] = f"{type(refusal).__name__}: {refusal}"
            continue
        if error > TOLERANCE:
            raise AssertionError(f"{name} changes the result by {error:.1e}")
        runs[name] = replayed(changed, turn.device)
    return {"us": microseconds(runs, turn), "default": TUNING[entry], "refused": refused}


def _with_change(entry: str, change: dict[str, int], work: Work) -> Sequence[Tensor]:
    def unrecorded() -> Sequence[Tensor]:
        JOURNAL.set(Journal())  # a replay of earlier launches would hide the change
        return work()

    with mock.patch.dict(TUNING[entry], change):
        return copy_context().run(unrecorded)
