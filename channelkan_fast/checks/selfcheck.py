"""Runs each back end that this machine has against the float64 reference."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import torch
from torch import Tensor

from .. import __version__, ops, reference
from ..core.checkpoint import DOPPLER
from ..core.config import PRESETS, Config
from ..inference.engines import ENGINES
from ..inference.predictor import Predictor
from ..kernels import cpu
from ..ops import backends
from .verification import (
    BF16_TOLERANCE,
    DOPPLER_TOLERANCE,
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    decided_history,
    fading_channel,
    flat_fading_channel,
    float64_twin,
    model_error,
    near_ties,
    random_model,
    relative_error,
)


@dataclass(frozen=True)
class Target:
    """One set of kernels. `selected()` is a context in which `backend` reaches them."""

    name: str
    backend: str
    device: str
    selected: Callable[[], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True)
class Outcome:
    target: str
    check: str
    tolerance: float
    error: float = torch.inf
    failure: str = ""  # what was raised, if the check couldn't run

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def targets() -> list[Target]:
    found = [
        Target(f"native, {isa}", "native", "cpu", partial(cpu.use_isa, isa))
        for isa in cpu.available_isas()
    ]
    if backends.TRITON_INSTALLED and backends.TRITON_INTERPRETED:
        found.append(Target("triton, interpreted", "triton", "cpu"))
    elif backends.TRITON_INSTALLED:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        found += [Target(f"triton, {device}", "triton", device) for device in devices]
    return found


def describe() -> dict[str, str]:
    """The versions, the devices, the back ends and the instruction set in use."""
    gpus = range(torch.cuda.device_count())
    triton = metadata.version("triton") if backends.TRITON_INSTALLED else "not installed"
    chips = map(torch.cuda.get_device_properties, gpus)
    devices = [
        f"cuda:{i} ({chip.name}, sm_{chip.major}{chip.minor})" for i, chip in enumerate(chips)
    ]
    return {
        "Versions": f"channelkan-fast {__version__}, torch {torch.__version__}, Triton {triton}",
        "Devices": ", ".join([f"cpu (threads: {torch.get_num_threads()})", *devices]),
        "Back ends": ", ".join([*dict.fromkeys(t.backend for t in targets()), "reference"]),
        "Instruction set": f"{cpu.isa()} (of {', '.join(cpu.available_isas())})",
    }


def _op_error(op: Callable[..., Tensor], x: Tensor, weight: Tensor, target: Target) -> float:
    """The worst of the value's error and both gradients'."""

    def results(backend: str, device: str, dtype: torch.dtype) -> list[Tensor]:
        leaves = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in (x, weight)]
        y = op(*leaves, backend=backend)
        grad = torch.arange(y.numel(), device=device).view(y.shape) % 7 - 2
        return [y, *torch.autograd.grad(y, leaves, grad.to(dtype))]

    actual = results(target.backend, target.device, torch.float32)
    return max(map(relative_error, actual, results("reference", "cpu", torch.float64)))


def _forecast_error(target: Target) -> float:
    """On white noise the equations are so easy that an unstable solver would pass."""
    history, horizon = flat_fading_channel(), Config.horizon
    forecast = ops.ar_forecast(history.to(target.device), horizon, backend=target.backend)
    return relative_error(forecast, reference.ar_forecast(history.to(torch.cdouble), horizon))


def _prediction_error(config: Config, precision: str, target: Target) -> float:
    """The worse of two calls: on a GPU, the second is a replay."""
    model = random_model(config)
    predictor = Predictor(model, target.device, precision, target.backend)
    histories = [decided_history(config, 2) for _ in range(1 if target.device == "cpu" else 2)]
    return max(model_error(model, history, predictor(history)) for history in histories)


def _doppler_error(subcarriers: int, target: Target) -> float:
    channel, ahead = fading_channel(2, 16, 16, subcarriers), [0, 0.5, 4]
    history = channel + 0.3 * torch.randn_like(channel)
    future = Predictor("doppler", target.device, backend=target.backend)(history, ahead)
    exact = Predictor("doppler", backend="reference")(history.to(torch.cdouble), ahead)
    return relative_error(future, exact)


def _training_error(config: Config, target: Target) -> float:
    model, history = (
        random_model(config, target.backend).to(target.device),
        decided_history(config, 2),
    )
    twin, results = float64_twin(model), []
    for module, window in ((model, history.to(target.device)), (twin, history.to(torch.cdouble))):
        future = torch.view_as_real(module(window))
        results.append(
            [future, *torch.autograd.grad(future.square().sum(), [*module.parameters()])]
        )
    return max(map(relative_error, *results))


def _checks(target: Target) -> Iterator[tuple[str, float, Callable[[Target], float]]]:
    keep, columns = (2, 4, 9), torch.randn(3, 16, 50)
    columns = columns[..., ~near_ties(columns, keep).any(0)]
    for name, op, x, weight in (
        ("chebyshev_kan", ops.chebyshev_kan, torch.randn(9, 70), torch.randn(5, 70)),
        ("chebyshev_linear", ops.chebyshev_linear, torch.randn(9, 20), torch.randn(20, 7, 5)),
        ("spectral_topk", partial(ops.spectral_topk, keep=keep), columns, torch.randn(3, 16, 16)),
    ):
        yield name, OP_TOLERANCE, partial(_op_error, op, x, weight)
    yield "ar_forecast", MODEL_TOLERANCE, _forecast_error

    has_bf16 = target.backend == "triton" or cpu.native().has_bf16_products()
    interpreted = (target.backend, target.device) == ("triton", "cpu")
    for preset in PRESETS:
        config = Config.preset(preset, subcarriers=4) if interpreted else Config.preset(preset)
        yield f"{preset}, fp32", MODEL_TOLERANCE, partial(_prediction_error, config, "fp32")
        if has_bf16:
            yield f"{preset}, bf16", BF16_TOLERANCE, partial(_prediction_error, config, "bf16")
        yield f"{preset}, gradients", MODEL_TOLERANCE, partial(_training_error, config)
    if target.backend in ENGINES[DOPPLER]:
        yield "doppler", DOPPLER_TOLERANCE, partial(_doppler_error, 2 if interpreted else 48)


def run(target: Target) -> Iterator[Outcome]:
    """Every check on one target. One that raises is reported, and the rest still run."""
    with target.selected(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for name, tolerance, check in _checks(target):
            try:
                yield Outcome(target.name, name, tolerance, check(target))
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                yield Outcome(target.name, name, tolerance, failure=cause)
