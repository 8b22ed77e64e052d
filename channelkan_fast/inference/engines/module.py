"""The engine that calls a torch module: the reference, a baseline or a customised model."""

import sys
from collections.abc import Callable, Sequence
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
            self._model: Any = restore_model(plan.stored, backend).to(device).eval()
            self._run = self._model.forward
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

    @torch.no_grad()
    def forecast(self, history: Tensor, ahead: Any = None) -> tuple[Tensor, Tensor]:
        return self._model.forecast(history, ahead)

    def keep(self, sounding: Tensor) -> Tensor:
        return sounding.clone()

    def stack(self, windows: Sequence[Sequence[Any]]) -> Tensor:
        lost = torch.zeros_like(windows[0][-1])
        users = [torch.stack([lost if r is None else r for r in rows], -2) for rows in windows]
        return torch.stack(users).flatten(0, -4)

    def fit(self, history: Tensor) -> list[Tensor]:
        """A module can't keep its fit, so a state is the history itself."""
        return [user.clone() for user in history]  # a view would keep the whole batch alive

    def extrapolate(self, states: Sequence[Tensor], ahead: np.ndarray) -> tuple[Tensor, Tensor]:
        channels, errors = zip(*map(self.forecast, states, ahead), strict=True)
        return torch.stack(channels), torch.stack(errors)

    def hand_back_error(self, error: Tensor, like: Any) -> Any:
        if isinstance(like, Tensor):
            return error.to(like.device, torch.float32)
        return self.hand_back(error, like[..., :0].real.astype(np.float32))

    def hand_back(self, future: Tensor, like: Any) -> Any:
        if isinstance(like, Tensor):
            return future.to(like.device, like.dtype)
        array = future.cpu().numpy().astype(like.dtype.type, copy=False)
        if isinstance(like, np.ndarray):
            return array
        with like.device:
            return sys.modules["cupy"].asarray(array)
