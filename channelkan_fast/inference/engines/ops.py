"""The engine that runs the model op by op, for the reference back end."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...models.channelkan import ChannelKAN
from . import Plan


class OpsEngine:
    def __init__(self, plan: Plan, device: torch.device, backend: str) -> None:
        self.config, self.device, self.backend = plan.config, device, backend
        self.model: ChannelKAN | None = None
        if plan.weights is not None:
            self.model = ChannelKAN(plan.config, backend, device="meta")
            copies = {name: torch.tensor(w, device=device) for name, w in plan.weights.items()}
            self.model.load_state_dict(copies, assign=True)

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
    def predict(self, history: Tensor) -> Tensor:
        if self.model is None:
            return ops.ar_forecast(history, self.config.horizon, backend=self.backend)
        return self.model.forward(history)

    def hand_back(self, future: Tensor, like: Any) -> Any:
        if isinstance(like, Tensor):
            return future.to(like.device, like.dtype)
        array = future.cpu().numpy().astype(like.dtype.type, copy=False)
        if isinstance(like, np.ndarray):
            return array
        with like.device:
            return sys.modules["cupy"].asarray(array)
