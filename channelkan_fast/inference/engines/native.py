"""The CPU engine: one native call from complex history to complex future.

It imports torch only once it is handed a tensor.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core.config import forecast_order
from ...core.errors import InputError
from ...kernels import cpu
from . import Plan, split_branches


class Ring(NamedTuple):
    """A stream's window `[..., A, T, K]`, whose time axis starts at `oldest` and wraps round."""

    rows: np.ndarray
    oldest: int


class NativeEngine:
    def __init__(self, plan: Plan) -> None:
        self._config = config = plan.config
        arrays = plan.weights or {}
        self._predict = cpu.native().make_engine(
            config.history,
            config.horizon,
            config.subcarriers,
            forecast_order(config.history, config.horizon) if config.prior else 0,
            split_branches(config, arrays) if arrays else [],
            config.keep,
            config.cnn_per_step,
            arrays.get("fusion.weight"),
            arrays.get("fusion.bias"),
            plan.precision == "bf16",
        )

    def adopt(self, array: Any) -> np.ndarray:
        if not isinstance(array, np.ndarray):
            import torch

            if not isinstance(array, torch.Tensor):
                kind = f"{type(array).__module__}.{type(array).__name__}"
                raise InputError(f"a CPU predictor takes NumPy arrays and tensors, not {kind}")
            single = array if array.dtype is torch.complex64 else array.to(torch.complex64)
            array = single.numpy(force=True)
        array = np.ascontiguousarray(array, np.complex64)
        return array if array.flags.aligned else array.copy()

    def slide(self, window: Ring | None, snapshot: np.ndarray) -> Ring:
        steps = self._config.history
        rows, oldest = window or (
            np.zeros((*snapshot.shape[:-1], steps, snapshot.shape[-1]), np.complex64),
            0,
        )
        rows[..., oldest, :] = snapshot
        return Ring(rows, (oldest + 1) % steps)

    def predict(self, history: np.ndarray | Ring) -> np.ndarray:
        rows, oldest = history if isinstance(history, Ring) else (history, 0)
        shape = rows.shape
        future = np.empty((*shape[:-2], self._config.horizon, shape[-1]), np.complex64)
        if future.size:
            users, futures = rows.reshape(-1, *shape[-3:]), future.reshape(-1, *future.shape[-3:])
            self._predict(users, oldest, futures, cpu.threads())
        return future

    def hand_back(self, future: np.ndarray, like: Any) -> Any:
        if isinstance(like, np.ndarray):
            return future.astype(like.dtype.type, copy=False)
        import torch

        result = torch.from_numpy(future)
        same = like.is_cpu and like.dtype is torch.complex64
        return result if same else result.to(like.device, like.dtype)
