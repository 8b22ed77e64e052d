"""ChannelKAN's GPU engine: the whole model in at most four Triton launches for either preset."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...checks import verification
from ...core.config import forecast_order
from ...kernels.gpu.fused_model import fused_model
from ...kernels.gpu.network import BranchWeights, Network
from ...kernels.gpu.subcarrier_dft import MOST_SUBCARRIERS
from . import Plan, first_use
from .module import ModuleEngine
from .placement import DeviceEngine, Placed


def _network(plan: Plan, device: torch.device) -> Network | None:
    if plan.weights is None:
        return None
    config, bf16 = plan.config, plan.precision == "bf16"
    weights = {name: torch.tensor(array, device=device) for name, array in plan.weights.items()}
    branches = [BranchWeights(*branch) for branch in config.branches(weights)]
    fusion = weights["fusion.weight"], weights.get("fusion.bias")
    return Network(branches, config.keep, *fusion, config.horizon, config.prior, bf16)


def _fuses(plan: Plan) -> bool:
    config = plan.config
    if config.subcarriers > MOST_SUBCARRIERS:
        return False
    if plan.weights is None:
        return True
    whole = config.dual_domain and config.cnn_kan and not config.cnn_per_step
    return whole and Network.takes((2 * config.history, *config.channels), config.horizon)


def _probe(plan: Plan, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    user = verification.comparable_history(plan.config, 1, like.shape[-3])[0].to(like.device)
    expected = ModuleEngine(plan, like.device, "reference").predict(user.to(torch.complex128))
    return user, expected, ~verification.links_near_ties(plan.config, user)


class TritonEngine(DeviceEngine):
    """Models that the fused kernels don't take go through the single ops, in fp32."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        super().__init__(plan.config, device)
        device = self.device
        self._run: Callable[[Tensor], Tensor]
        if not _fuses(plan):
            self._run = ModuleEngine(plan, device, "triton").predict
        else:
            config = plan.config
            order = forecast_order(config.history, config.horizon) if config.prior else None
            network = _network(plan, device)
            self._run = fused_model(network, config.subcarriers, config.horizon, order, device)
        if first_use.needs_check(device):
            exact = plan.precision == "fp32"
            tolerance = verification.MODEL_TOLERANCE if exact else verification.BF16_TOLERANCE
            self._run = first_use.CheckedAtFirstUse(self._run, partial(_probe, plan), tolerance)
        self.settle()

    def predict(self, history: Placed) -> Placed:
        if history.cupy_stream is None:
            return Placed(self._run(history.tensor.contiguous()))
        with history.current():
            return history._replace(tensor=self._run(history.tensor.contiguous()), made_on=None)
