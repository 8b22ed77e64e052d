"""Times on the device alone, without the host's launches: bandwidth, and one user's latency."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

import channelkan_fast as ck
from channelkan_fast import reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    model_error,
    random_model,
    relative_error,
)

from .. import cases
from .jobs import Turn

REPEATS = 10


def replayed(work: Callable[[], Any], device: str, repeats: int = REPEATS) -> Callable[[int], Any]:
    """A run that does `work` `repeats` times, from a CUDA graph. A rehearsal's does nothing."""
    work()
    if device == "cpu":
        return lambda call: None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            work()

    def replay(call: int, holds_the_graphs_inputs: Any = work) -> None:
        graph.replay()

    return replay


def microseconds(
    runs: Mapping[str, Callable[[int], Any]], turn: Turn, repeats: int = REPEATS
) -> dict[str, float]:
    """Waits for the turn, then gives the median time of each run's work."""
    return {name: 1e3 * each.p50_ms / repeats for name, each in turn.race(runs).items()}


def bandwidth(links: int, turn: Turn) -> dict[str, Any]:
    """`chebyshev_kan` beside a device-to-device copy of the same bytes."""
    runs, moved = {}, {}
    for label, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        x = torch.randn(links, 32, 48, dtype=dtype, device=turn.device)
        coeffs = torch.randn(5, 32, 48, device=turn.device)
        kan = partial(ck.ops.chebyshev_kan, x, coeffs, backend="triton")
        expected = reference.chebyshev_kan(x[-8:].double(), coeffs.double())
        assert relative_error(kan()[-8:], expected) <= max(OP_TOLERANCE, torch.finfo(dtype).eps)
        for name, work in (("copy", partial(torch.empty_like(x).copy_, x)), ("chebyshev_kan", kan)):
            runs[f"{name}, {label}"] = replayed(work, turn.device)
            moved[f"{name}, {label}"] = 2 * x.nbytes
    rates = {name: moved[name] / time / 1e3 for name, time in microseconds(runs, turn).items()}
    shares = {p: rates[f"chebyshev_kan, {p}"] / rates[f"copy, {p}"] for p in ("fp32", "bf16")}
    return {"GB/s": rates, "share of the copy's bandwidth": shares}


def one_user(configs: Mapping[str, ck.Config], ports: int, turn: Turn) -> dict[str, Any]:
    runs, repeats = {}, 10 * REPEATS
    for name, config in configs.items():
        model, shape = random_model(config), (ports, config.history, config.subcarriers)
        history = torch.randn(shape, dtype=torch.complex64, device=turn.device)
        for precision, tolerance in (("fp32", MODEL_TOLERANCE), ("bf16", cases.BF16_TOLERANCE)):
            predict = partial(ck.Predictor(model, turn.device, precision, "triton"), history)
            assert model_error(model, history, predict()) <= tolerance
            runs[f"{name}, {precision}"] = replayed(predict, turn.device, repeats)
    return {"us": microseconds(runs, turn, repeats)}
