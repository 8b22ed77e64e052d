"""The engine that calls a torch module: the reference, a baseline or a customised model."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...models.families import restore_model
from . import ENGINES, Plan


class ModuleEngine:
    def __init__(self, plan: Plan, device: torch.device, backend: str) -> None:
        self.config, self.device = plan.config, device
        # A reference computes in the history's precision. Of any other `forward`, nothing is known.
        self._is_reference = plan.architecture in ENGINES and not plan.module
        self._run: Callable[..., Tensor]
        if plan.module:
            self._run = plan.module.to(device).float()
            vars(plan.module)["backend"] = backend
        elif plan.stored:
            self._run = restore_model(plan.stored, backend).to(device).eval().forward
        else:
            self._run = partial(ops.ar_forecast, horizon=plan.config.horizon, backend=backend)

    def adopt(self, array: Any) -> Tensor:
        if not isinstance(array, Tensor):
            if not isinstance(array, np.ndarray):
                array = array.get()  # CuPy's, through the host, which orders it with any stream
            array = torch.as_tensor(array.astype(array.dtype.newbyteorder("="), order="C"))
        return array.detach().to(self.device)

    def slide(self, window: Tensor | None, snapshot: Tensor) -> Tensor:
        newest = snapshot.unsqueeze(-2)
        if window is None:
            return newest.repeat_interleave(self.config.history, dim=-2)
        return torch.cat([window[..., 1:, :], newest], dim=-2)

    @torch.no_grad()
    def predict(self, history: Tensor, **options: Any) -> Tensor:
        if self._is_reference:
            return self._run(history, **options)
        # The copies keep that `forward` from changing its input, or a result that it gave earlier.
        return self._run(history.to(torch.complex64, copy=True), **options).clone()

    def hand_back(self, future: Tensor, like: Any) -> Any:
        if isinstance(like, Tensor):
            return future.to(like.device, like.dtype)
        array = future.cpu().numpy().astype(like.dtype.type, copy=False)
        if isinstance(like, np.ndarray):
            return array
        with like.device:
            return sys.modules["cupy"].asarray(array)
