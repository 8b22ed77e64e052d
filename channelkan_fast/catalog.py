"""From a `--model` value to something that predicts. Only a trained baseline needs torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .core import checkpoint
from .core.config import Config, forecast_order
from .core.errors import InputError
from .core.paths import PathLike
from .inference.predictor import Predictor

# From a NumPy array or a tensor to the same kind.
Predict = Callable[[Any], Any]
UNTRAINED = ("ar", "hold")


class ShapeMismatch(InputError):
    """A sound model that was made for data of another shape, or for another band."""


@dataclass(frozen=True)
class Forecaster:
    """Predicts complex `[N, A, horizon, K]` from the last `history` snapshots of an array.

    `other_band` is whether it was trained on targets in another band (FDD), if that is known.
    """

    name: str
    history: int
    horizon: int
    predict: Predict
    other_band: bool | None = None

    def __call__(self, history: Any) -> Any:
        return self.predict(history[..., -self.history :, :])[..., : self.horizon, :]


def load_predictor(
    model: PathLike,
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
    if model in UNTRAINED:
        horizon = Config.horizon if horizon is None else horizon
        config = Config(history, horizon, subcarriers, prior=False)
        if model == "hold":
            last = [-1] * horizon
            return Forecaster("hold", history, horizon, lambda past: past[..., last, :])
        try:
            forecast_order(history, horizon)
        except InputError as error:
            raise ShapeMismatch(str(error)) from error
        forecast = Predictor("ar", device, precision, backend, config=config)
        return Forecaster("ar", history, horizon, forecast)

    stored = checkpoint.read(model)
    predict: Predict
    if stored.architecture == checkpoint.CHANNELKAN:
        predict = Predictor(stored, device, precision, backend)
    else:
        predict = _baseline(stored, device, precision)
    horizon = stored.config.horizon if horizon is None else horizon
    _check_fit(model, stored.config, history, horizon, subcarriers)
    return Forecaster(Path(model).stem, stored.config.history, horizon, predict, stored.other_band)


def check_band(name: str, trained_on_other: bool | None, targets_in_other: bool) -> None:
    """Raises if a model is known to predict another band than the one that the targets lie in."""
    if trained_on_other and not targets_in_other:
        raise ShapeMismatch(
            f"{name} was trained on targets in another band (FDD), and these are in the history's "
            "own: pass --fdd, with the other band's targets"
        )
    if targets_in_other and trained_on_other is False:
        raise ShapeMismatch(
            f"{name} was trained on targets in the history's own band, and these are in another "
            "(FDD): train a model on such targets, with `--preset paper`"
        )


def _check_fit(
    name: PathLike, config: Config, history: int, horizon: int, subcarriers: int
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


def _baseline(stored: checkpoint.Checkpoint, device: str, precision: str) -> Predict:
    import torch

    from .models.architectures import restore_model
    from .ops.backends import checked_device

    module = restore_model(stored).to(checked_device(device)).eval()
    if precision != "fp32":
        raise InputError(
            f"{stored.path} holds a {stored.architecture} baseline, which runs in fp32 only"
        )

    @torch.no_grad()
    def predict(history: Any) -> Any:
        tensor = torch.as_tensor(history)
        future = module(tensor.to(device, torch.complex64)).to(tensor.device, tensor.dtype)
        return future if isinstance(history, torch.Tensor) else future.numpy()

    return predict
