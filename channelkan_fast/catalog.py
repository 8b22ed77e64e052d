"""From a name, a path or a module to a model. torch is imported only when a module is needed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .core import checkpoint
from .core import config as channelkan
from .core.config import Config, ModelConfig, forecast_order
from .core.errors import InputError
from .core.factories import Factory
from .core.paths import PathLike
from .core.soundings import last_present
from .inference.predictor import Predictor

if TYPE_CHECKING:
    from .models.base import Model
    from .models.own import OwnModel

# From a NumPy array or a tensor to the same kind.
Predict = Callable[[Any], Any]
UNTRAINED = ("ar", "hold")
SIZES = ("history", "horizon", "subcarriers")
# Each preset's family, and the fields in which it departs from that family's defaults.
PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (checkpoint.CHANNELKAN, changes) for name, changes in channelkan.PRESETS.items()},
    "doppler": (checkpoint.DOPPLER, {}),
}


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


def preset_config(preset: str, **changes: Any) -> tuple[str, ModelConfig]:
    """A preset's family and config. `history` and `subcarriers` go to those that need them."""
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    architecture, own = PRESETS[preset]
    kind = checkpoint.CONFIGS[architecture]
    unneeded = ("history", "subcarriers") if kind.any_shape else ()
    return architecture, kind(**own | {n: v for n, v in changes.items() if n not in unneeded})


def build_model(
    architecture: str, config: ModelConfig, backend: str = "auto", seed: int = 0
) -> "Model":
    """An untrained model of that family, whose weights depend on `seed` alone."""
    import torch

    from .models.families import FAMILIES

    if architecture not in FAMILIES:
        raise InputError(
            f"unknown architecture {architecture!r}: choose from {', '.join(FAMILIES)}"
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return FAMILIES[architecture].build(config, backend)


def load_model(name: PathLike, backend: str = "auto") -> "Model":
    """The module in a checkpoint of any family, or with the shipped weights of that name."""
    from .models.families import restore_model

    return restore_model(checkpoint.read(name), backend)


def load_own(factory: Factory, sizes: Config, antennas: int, seed: int = 0) -> Any:
    """What the factory builds for those sizes; an `OwnModel` unless it is one of ours."""
    import torch

    from .models.base import Model
    from .models.own import OwnModel

    stored = factory.weights and checkpoint.read(factory.weights, own=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        built = factory(**{name: getattr(sizes, name) for name in SIZES}, antennas=antennas)
    if isinstance(built, Model | Predictor) and not stored:
        return built
    model = OwnModel(built, sizes, factory.name)
    if stored:
        model.load_weights(stored)
    return model


def file_of(name: str) -> Path:
    """The checkpoint that a `--model` value reads, if it reads one."""
    factory = Factory.parse(name)
    return (factory and factory.weights) or Path(name)


def fixed_sizes(name: str) -> tuple[int, int] | None:
    """The history and horizon that a `--model` value was made for; None if it takes any."""
    factory = Factory.parse(name)
    if name in UNTRAINED or (factory and not factory.weights):
        return None
    config = checkpoint.read(file_of(name) if factory else name, own=bool(factory)).config
    return None if config.any_shape else (config.history, config.horizon)


def load_predictor(
    model: Any,
    history: int,
    horizon: int | None,
    subcarriers: int,
    *,
    antennas: int = 1,
    ahead: Sequence[float] | None = None,
    device: str = "cpu",
    precision: str = "fp32",
    backend: str = "auto",
) -> Forecaster:
    """Any predictor, for data of these sizes.

    `model` is `doppler`, `uma-array`, `ar`, `hold`, a checkpoint, `package.module:factory`, a
    `Predictor`, a module, or a function from complex `[N, A, T, K]` to `[N, A, P, K]`.
    A `horizon` of None takes the model's own. `ahead` lists instants to predict in its place.
    """
    if ahead is not None:
        horizon = len(ahead)
    name = ""
    if factory := Factory.parse(model):
        longest, steps = fixed_sizes(model) or (history, horizon or Config.horizon)
        sizes = Config(min(history, longest), max(horizon or 0, steps), subcarriers, prior=False)
        model, name = load_own(factory, sizes, antennas), factory.name
    if isinstance(model, str) and model in UNTRAINED:
        steps = Config.horizon if horizon is None else horizon
        sizes = Config(history, steps, subcarriers, prior=False)
        return _untrained(model, sizes, ahead, device, precision, backend)

    if isinstance(model, str | os.PathLike):
        title, name, model = str(model), Path(model).stem, checkpoint.read(model)
    else:
        title = name = name or getattr(model, "name", "") or type(model).__name__
        if not isinstance(model, Predictor):
            from .models.base import Model
            from .models.own import OwnModel

            if not isinstance(model, Model):
                sizes = Config(history, horizon or Config.horizon, subcarriers, prior=False)
                model = OwnModel(model, sizes)
            if isinstance(model, OwnModel):
                return _own(model, horizon, ahead, device if factory else None, precision)
    predictor = (
        model if isinstance(model, Predictor) else Predictor(model, device, precision, backend)
    )
    own: ModelConfig = predictor.config
    horizon = own.horizon if horizon is None else horizon
    if ahead is None and own.any_shape:
        ahead = range(1, horizon + 1)
    predict = predictor if ahead is None else partial(predictor, ahead=own.instants(ahead))
    _check_fit(title, own, antennas, history, horizon, subcarriers)
    other_band = getattr(model, "other_band", None)
    return Forecaster(name, min(history, own.longest_history), horizon, predict, other_band)


def _untrained(
    name: str, sizes: Config, ahead: Any, device: str, precision: str, backend: str
) -> Forecaster:
    if ahead is not None:
        Config().instants(ahead)
    if name == "hold":
        copies = [0] * sizes.horizon
        return Forecaster(
            name, sizes.history, sizes.horizon, lambda past: last_present(past)[..., copies, :]
        )
    try:
        forecast_order(sizes.history, sizes.horizon)
    except InputError as error:
        raise ShapeMismatch(str(error)) from error
    forecast = Predictor("ar", device, precision, backend, config=sizes)
    return Forecaster(name, sizes.history, sizes.horizon, forecast)


def _own(
    model: "OwnModel", horizon: int | None, ahead: Any, device: str | None, precision: str
) -> Forecaster:
    from .ops.backends import checked_device

    sizes = model.config
    if ahead is not None:
        sizes.instants(ahead)
    if precision != "fp32":
        raise InputError(f"{model.name} runs in its own precision: leave out {precision}")
    if device:
        model.to(checked_device(device))
    steps = horizon or sizes.horizon
    return Forecaster(model.name, sizes.history, steps, model.predict, model.other_band)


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
    name: str, config: ModelConfig, antennas: int, history: int, horizon: int, subcarriers: int
) -> None:
    if antennas > config.most_antennas:
        cause = f"takes up to {config.most_antennas:,} antennas, and the data has {antennas:,}"
    elif config.any_shape:
        return
    elif subcarriers != config.subcarriers:
        cause = f"takes {config.subcarriers} subcarriers, and the data has {subcarriers}"
    elif history < config.history:
        cause = f"takes {config.history} snapshots, and the history is too short, at {history}"
    elif horizon > config.horizon:
        cause = f"predicts {config.horizon} steps, and {horizon} are wanted"
    else:
        return
    untrained = "`--model ar`" if config.any_shape else "`--model doppler` or `--model ar`"
    raise ShapeMismatch(
        f"{name} {cause}: use {untrained}, with no training, or train a model for "
        "this shape with `channelkan train DATA --out MODEL`"
    )
