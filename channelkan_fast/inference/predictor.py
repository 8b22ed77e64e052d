"""`Predictor`: inference with packed weights, on a window or one snapshot at a time.

On the CPU, with NumPy arrays, it never imports torch, which would take seconds.
"""

import os
from typing import TYPE_CHECKING, Any

from ..core.checkpoint import SHIPPED_MODEL, Checkpoint, read
from ..core.config import Config
from ..core.errors import BackendError, InputError
from ..core.paths import PathLike
from ..core.shapes import check_history, check_snapshot
from .engines import Engine, Plan
from .engines.native import NativeEngine
from .stream import Stream

if TYPE_CHECKING:
    import torch

    from ..models.channelkan import ChannelKAN

PRECISIONS = ("fp32", "bf16")


def _make_plan(
    model: "ChannelKAN | Checkpoint | PathLike", config: Config | None, precision: str
) -> Plan:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}: choose {' or '.join(PRECISIONS)}")
    if model == "ar":
        sizes = config or Config()
        return Plan(Config(sizes.history, sizes.horizon, sizes.subcarriers), None, precision)
    if config is not None:
        raise InputError("config gives the sizes for 'ar' alone: a model has its own")
    if isinstance(model, str | os.PathLike):
        model = read(model)
    if isinstance(model, Checkpoint):
        stored = model.as_channelkan()
        return Plan(stored.config, stored.weights, precision)

    from ..models.channelkan import ChannelKAN
    from ..models.stock import Customised, inference_copy

    if not isinstance(model, ChannelKAN):
        raise InputError(f"model must be a ChannelKAN or a path, not {type(model).__name__}")
    try:
        weights = model.stock_weights()
    except Customised:
        return Plan(model.config, None, precision, inference_copy(model))
    return Plan(model.config, {name: weights[name].numpy() for name in weights}, precision)


def _make_engine(plan: Plan, device: "str | torch.device", backend: str) -> Engine:
    if device == "cpu" and backend in ("auto", "native") and plan.module is None:
        return NativeEngine(plan)

    import torch

    from ..ops.backends import checked_device, resolve
    from .engines.module import ModuleEngine
    from .engines.ops import OpsEngine

    device = checked_device(device)
    backend = resolve(backend, device, torch.float32)
    if backend == "reference" and plan.precision != "fp32":
        raise BackendError(f"the reference back end has no {plan.precision} precision")
    if plan.module is not None:
        return ModuleEngine(plan, device, backend)
    if backend == "native":
        return NativeEngine(plan)
    if backend == "triton":
        from .engines.triton import TritonEngine

        return TritonEngine(plan, device)
    return OpsEngine(plan, device, backend)


class Predictor:
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    `model` is a `ChannelKAN` (its weights are copied), a checkpoint's path, `uma-array` (the
    shipped weights) or `ar` (the forecast alone, with the sizes in `config`). NumPy, torch or CuPy
    arrays go in, and the same kind comes out. Several threads may call one predictor at once.

    The fused engines take a model that its config and weights describe, as `save` does. Any other
    runs through a copy of itself, with its own `forward` and hooks, in fp32.

    >>> import numpy as np
    >>> Predictor("ar")(np.ones((32, 16, 48), np.complex64)).shape
    (32, 4, 48)
    """

    def __init__(
        self,
        model: "ChannelKAN | Checkpoint | PathLike" = SHIPPED_MODEL,
        device: "str | torch.device" = "cpu",
        precision: str = "fp32",
        backend: str = "auto",
        *,
        config: Config | None = None,
    ) -> None:
        self._start(_make_plan(model, config, precision), device, backend)

    def _start(self, plan: Plan, device: "str | torch.device", backend: str) -> None:
        self.config = plan.config
        self._recipe = (plan, device, backend)
        self._engine = _make_engine(plan, device, backend)
        self._stream = Stream(self._engine, plan.config.history)

    def __getstate__(self) -> dict[str, Any]:
        """An engine belongs to one process, so a copy makes its own and takes the stream again."""
        return vars(self) | {"_engine": None, "_stream": self._stream.snapshots()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(*self._recipe)
        for snapshot in state["_stream"]:
            self._stream.step(snapshot, predict=False)

    def __call__(self, history: Any) -> Any:
        config, engine = self.config, self._engine
        check_history(history, config.history, config.subcarriers)
        return engine.hand_back(engine.predict(engine.adopt(history)), history)

    def step(self, snapshot: Any) -> Any | None:
        """Takes the next snapshot `[..., A, K]`. Returns None until T are in, then a prediction."""
        check_snapshot(snapshot, self.config.subcarriers)
        return self._stream.step(snapshot)

    def reset(self) -> None:
        """Forgets the snapshots that `step` has taken."""
        self._stream.reset()
