"""`Predictor`: inference with packed weights, on a window or one snapshot at a time.

On the CPU, with NumPy arrays, it never imports torch, which would take seconds.
"""

import os
import threading
from typing import TYPE_CHECKING, Any

from .checkpoint import SHIPPED_MODEL, Checkpoint, read
from .config import Config
from .engines import Engine, Plan
from .engines.native import NativeEngine
from .errors import BackendError, InputError
from .paths import PathLike
from .shapes import check_history, check_snapshot

if TYPE_CHECKING:
    import torch

    from .model import ChannelKAN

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

    from .model import ChannelKAN

    if not isinstance(model, ChannelKAN):
        raise InputError(f"model must be a ChannelKAN or a path, not {type(model).__name__}")
    state = model.state_dict()
    weights = {name: state[name].float().contiguous().numpy(force=True) for name in state}
    return Plan(model.config, weights, precision)


def _make_engine(plan: Plan, device: "str | torch.device", backend: str) -> Engine:
    if device == "cpu" and backend in ("auto", "native"):
        return NativeEngine(plan)

    import torch

    from .engines.ops import OpsEngine
    from .ops.backends import checked_device, resolve

    device = checked_device(device)
    backend = resolve(backend, device, torch.float32)
    if backend == "native":
        return NativeEngine(plan)
    if backend == "triton":
        from .engines.triton import TritonEngine

        return TritonEngine(plan, device)
    if plan.precision != "fp32":
        raise BackendError(f"the reference back end has no {plan.precision} precision")
    return OpsEngine(plan, device, backend)


class Predictor:
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    `model` is a `ChannelKAN` (its weights are copied), a checkpoint's path, `uma-array` (the
    shipped weights) or `ar` (the forecast alone, with the sizes in `config`). NumPy, torch or CuPy
    arrays go in, and the same kind comes out. Several threads may call one predictor at once.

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
        plan = _make_plan(model, config, precision)
        self.config = plan.config
        self._engine = _make_engine(plan, device, backend)
        self._stream_lock = threading.Lock()
        self._window: Any = None
        self._snapshots = 0
        self._snapshot_shape: tuple[int, ...] = ()

    def __call__(self, history: Any) -> Any:
        check_history(history, self.config.history, self.config.subcarriers)
        engine = self._engine
        return engine.hand_back(engine.predict(engine.adopt(history)), history)

    def step(self, snapshot: Any) -> Any | None:
        """Takes the next snapshot `[..., A, K]`. Returns None until T are in, then a prediction."""
        check_snapshot(snapshot, self.config.subcarriers)
        engine = self._engine
        with self._stream_lock:
            if self._snapshots and snapshot.shape != self._snapshot_shape:
                raise InputError(
                    f"the snapshot has the shape {tuple(snapshot.shape)}, but the stream began "
                    f"with {tuple(self._snapshot_shape)}: call reset() to start another"
                )
            self._window = engine.slide(self._window, engine.adopt(snapshot))
            self._snapshot_shape = snapshot.shape
            self._snapshots += 1
            if self._snapshots < self.config.history:
                return None
            return engine.hand_back(engine.predict(self._window), snapshot)

    def reset(self) -> None:
        """Forgets the snapshots that `step` has taken."""
        with self._stream_lock:
            self._window, self._snapshots = None, 0
