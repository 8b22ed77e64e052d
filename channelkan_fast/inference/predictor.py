"""`Predictor`: inference with packed weights, on a window or one snapshot at a time.

On the CPU, with NumPy arrays, it never imports torch, which would take seconds.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.checkpoint import CHANNELKAN, DEFAULT_MODEL, Checkpoint, read
from ..core.config import Config
from ..core.errors import InputError
from ..core.paths import PathLike
from ..core.shapes import check_snapshot
from .engines import Plan, make_engine
from .engines.tracking import Forecast, tracking
from .stream import Stream

if TYPE_CHECKING:
    import torch

    from ..models.base import Model

PRECISIONS = ("fp32", "bf16")


def make_plan(
    model: "Model | Checkpoint | PathLike", config: Config | None, precision: str
) -> Plan:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}: choose {' or '.join(PRECISIONS)}")
    if model == "ar":
        sizes = config or Config()
        return Plan(CHANNELKAN, Config(sizes.history, sizes.horizon, sizes.subcarriers), precision)
    if config is not None:
        raise InputError("config gives the sizes for 'ar' alone: a model has its own")
    if isinstance(model, str | os.PathLike):
        model = read(model)
    if isinstance(model, Checkpoint):
        return Plan(model.architecture, model.config, precision, model)

    from ..models.base import Model
    from ..models.stock import Customised, inference_copy

    if not isinstance(model, Model):
        raise InputError(
            f"model must be a ChannelKAN, a DopplerKAN or a path, not {type(model).__name__}"
        )
    try:
        weights = {name: weight.numpy() for name, weight in model.stock_weights().items()}
    except Customised:
        return Plan(model.architecture, model.config, precision, module=inference_copy(model))
    stored = Checkpoint(Path(), model.architecture, model.config, weights, model.other_band)
    return Plan(model.architecture, model.config, precision, stored)


class Predictor:
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    `model` is `doppler` or `uma-array` (the shipped weights), a checkpoint's path, a `ChannelKAN`
    or a `DopplerKAN` (its weights are copied), or `ar` (the forecast alone, with the sizes in
    `config`). NumPy, torch or CuPy arrays go in, and the same kind comes out. Several threads may
    call one predictor at once.

    The fused engines take a model that its config and weights describe, as `save` does. Any other
    runs through a copy of itself, with its own `forward` and hooks, in fp32.

    >>> import numpy as np
    >>> Predictor()(np.ones((8, 10, 24), np.complex64), ahead=[0.5, 1]).shape
    (8, 2, 24)
    """

    def __init__(
        self,
        model: "Model | Checkpoint | PathLike" = DEFAULT_MODEL,
        device: "str | torch.device" = "cpu",
        precision: str = "fp32",
        backend: str = "auto",
        *,
        config: Config | None = None,
    ) -> None:
        self._start(make_plan(model, config, precision), device, backend)

    def _start(self, plan: Plan, device: "str | torch.device", backend: str) -> None:
        self.config = plan.config
        self._recipe = (plan, device, backend)
        self._engine = make_engine(plan, device, backend)
        self._stream = Stream(self._engine, plan.config.history)

    def __getstate__(self) -> dict[str, Any]:
        """An engine belongs to one process, so a copy makes its own and takes the stream again."""
        return vars(self) | {"_engine": None, "_stream": self._stream.snapshots()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(*self._recipe)
        for snapshot in state["_stream"]:
            self._stream.step(snapshot, predict=False)

    def __call__(self, history: Any, ahead: Any = None) -> Any:
        """`ahead` lists the instants to predict, in periods after the last snapshot."""
        self.config.check_history(history)
        engine = self._engine
        future = engine.predict(engine.adopt(history), **self._options(ahead))
        return engine.hand_back(future, history)

    def forecast(self, history: Any, ahead: Any = None) -> Forecast:
        """A call's result as `channel`, with its expected NMSE `[..., P]` as `error`."""
        engine = tracking(self._engine, self._recipe[0], "forecast")
        self.config.check_history(history)
        channel, error = engine.forecast(engine.adopt(history), **self._options(ahead))
        return Forecast(engine.hand_back(channel, history), engine.hand_back_error(error, history))

    def step(self, snapshot: Any, ahead: Any = None) -> Any | None:
        """Takes the next snapshot `[..., A, K]`. Returns None until T are in, then a prediction."""
        check_snapshot(snapshot, self.config.subcarriers, self.config.most_antennas)
        return self._stream.step(snapshot, **self._options(ahead))

    def _options(self, ahead: Any) -> dict[str, Any]:
        return {} if ahead is None else {"ahead": self.config.instants(ahead)}

    def reset(self) -> None:
        """Forgets the snapshots that `step` has taken."""
        self._stream.reset()
