"""ChannelKAN's CPU engine: one native call from history to future, without torch."""

from typing import Any

import numpy as np

from ...core.config import forecast_order
from ...kernels import cpu
from . import Plan
from .host import HostEngine, Ring


class NativeEngine(HostEngine):
    def __init__(self, plan: Plan, device: Any) -> None:
        self.config = config = plan.config
        arrays = plan.weights or {}
        self._predict = cpu.native().make_engine(
            config.history,
            config.horizon,
            config.subcarriers,
            forecast_order(config.history, config.horizon) if config.prior else 0,
            config.branches(arrays) if arrays else [],
            config.keep,
            config.cnn_per_step,
            arrays.get("fusion.weight"),
            arrays.get("fusion.bias"),
            plan.precision == "bf16",
        )

    def predict(self, history: np.ndarray | Ring) -> np.ndarray:
        rows, oldest = history if isinstance(history, Ring) else (history, 0)
        shape = rows.shape
        future = np.empty((*shape[:-2], self.config.horizon, shape[-1]), np.complex64)
        if future.size:
            users, futures = rows.reshape(-1, *shape[-3:]), future.reshape(-1, *future.shape[-3:])
            self._predict(users, oldest, futures, cpu.threads())
        return future
