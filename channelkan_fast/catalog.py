"""From the names that users give, an architecture or a `--model` value, to something that runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from . import checkpoint
from .baselines import BASELINES, Baseline, hold
from .config import Config, forecast_order
from .errors import InputError
from .model import ChannelKAN
from .predictor import Predictor, checked_device

Model = ChannelKAN | Baseline
ARCHITECTURES = (ChannelKAN.architecture, *BASELINES)


class ShapeMismatch(InputError):
    """A sound model that was made for data of another shape."""


@dataclass(frozen=True)
class Forecaster:
    """Predicts complex `[N, A, horizon, K]` from the last `history` snapshots of a tensor."""

    name: str
    history: int
    horizon: int
    predict: Callable[[Tensor], Tensor]

    def __call__(self, history: Tensor) -> Tensor:
        return self.predict(history[..., -self.history :, :])[..., : self.horizon, :]


def build_model(architecture: str, config: Config, backend: str = "auto", seed: int = 0) -> Model:
    """An untrained ChannelKAN or baseline, whose weights depend on `seed` alone."""
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"unknown architecture {architecture!r}: choose from {', '.join(ARCHITECTURES)}"
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if architecture in BASELINES:
            return BASELINES[architecture](config)
        return ChannelKAN(config, backend)


def load_model(path: checkpoint.PathLike, backend: str = "auto") -> Model:
    """The model in a checkpoint of any architecture. `uma-array` names the shipped weights."""
    stored = checkpoint.read(path)
    if stored.architecture not in ARCHITECTURES:
        raise InputError(
            f"{path} holds a model of the unknown architecture {stored.architecture!r}: "
            "upgrade channelkan-fast"
        )
    with torch.device("meta"):
        model = build_model(stored.architecture, stored.config, backend)
    stored.restore(model)
    return model


def load_predictor(
    model: checkpoint.PathLike,
    history: int,
    horizon: int | None,
    subcarriers: int,
    *,
    device: str = "cpu",
    precision: str = "fp32",
    backend: str = "auto",
) -> Forecaster:
    """A checkpoint, `uma-array`, `ar` or `hold`, for data of these sizes.

    A `horizon` of None takes the model's own.
    """
    if model in ("hold", "ar"):
        horizon = Config.horizon if horizon is None else horizon
        config = Config(history, horizon, subcarriers, prior=False)
        if model == "hold":
            return Forecaster("hold", history, horizon, partial(hold, horizon=horizon))
        try:
            forecast_order(history, horizon)
        except InputError as error:
            raise ShapeMismatch(str(error)) from error
        forecast = Predictor("ar", device, precision, backend, config=config)
        return Forecaster("ar", history, horizon, forecast)

    module = load_model(model, backend)
    horizon = module.config.horizon if horizon is None else horizon
    _check_fit(model, module.config, history, horizon, subcarriers)
    predict: Callable[[Tensor], Tensor]
    if isinstance(module, ChannelKAN):
        predict = Predictor(module, device, precision, backend)
    elif precision != "fp32":
        raise InputError(f"{model} holds a {module.architecture} baseline, which runs in fp32 only")
    else:
        predict = partial(_run_baseline, module.to(checked_device(device)).eval())
    return Forecaster(Path(model).stem, module.config.history, horizon, predict)


def _check_fit(
    name: checkpoint.PathLike, config: Config, history: int, horizon: int, subcarriers: int
) -> None:
    if subcarriers != config.subcarriers:
        cause = f"takes {config.subcarriers} subcarriers, and the data has {subcarriers}"
    elif history < config.history:
        cause = f"takes {config.history} snapshots, and the history is too short, at {history}"
    elif horizon > config.horizon:
        cause = f"predicts {config.horizon} steps, and {horizon} are wanted"
    else:
        return
    raise ShapeMismatch(
        f"{name} {cause}: use `--model ar`, which needs no training, or train a model for "
        "this shape with `channelkan train DATA --out MODEL`"
    )


@torch.no_grad()
def _run_baseline(module: Baseline, history: Tensor) -> Tensor:
    device = next(module.parameters()).device
    return module(history.to(device, torch.complex64)).to(history.device, history.dtype)
