"""The engine for a customised model, which only its own `forward` can run."""

import torch
from torch import Tensor

from . import Plan
from .ops import OpsEngine


class ModuleEngine(OpsEngine):
    def __init__(self, plan: Plan, device: torch.device, backend: str) -> None:
        super().__init__(plan, device, backend)
        assert plan.module is not None
        self._module = plan.module.to(device).float()
        self._module.backend = backend

    @torch.no_grad()
    def predict(self, history: Tensor) -> Tensor:
        # The copies keep that `forward` from changing its input, or a result that it gave earlier.
        return self._module(history.to(torch.complex64, copy=True)).clone()
