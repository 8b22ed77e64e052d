"""The GPU engine: the whole model in at most four Triton launches for either preset."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..config import forecast_order
from ..kernels.gpu.fused_model import FusedModel
from ..kernels.gpu.network import BranchWeights, Network
from . import Plan, placement, split_branches
from .graphs import GraphCache
from .ops import OpsEngine
from .placement import Placed

# Up to this many links times subcarriers, the launches cost more than a graph's two copies.
MOST_GRAPHED_COLUMNS = 1024 * 48


def _network(plan: Plan, device: torch.device) -> Network | None:
    if plan.weights is None:
        return None
    config, bf16 = plan.config, plan.precision == "bf16"
    weights = {name: torch.tensor(array, device=device) for name, array in plan.weights.items()}
    branches = [BranchWeights(*branch) for branch in split_branches(config, weights)]
    fusion = weights["fusion.weight"], weights.get("fusion.bias")
    return Network(branches, config.keep, *fusion, config.horizon, bf16)


def _fuses(plan: Plan) -> bool:
    config = plan.config
    if not FusedModel.takes(config.subcarriers):
        return False
    if plan.weights is None:
        return True
    whole = config.dual_domain and config.cnn_kan and not config.cnn_per_step
    return whole and Network.takes((2 * config.history, *config.channels), config.horizon)


class TritonEngine:
    """Models that the fused kernels don't take go through the single ops, in fp32."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if on_gpu and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._config, self._device = plan.config, device
        self._run: Callable[[Tensor], Tensor]
        self._graphs: GraphCache | None = None
        if not _fuses(plan):
            self._run = OpsEngine(plan, device, "triton").predict
        else:
            config = plan.config
            order = forecast_order(config.history, config.horizon) if config.prior else None
            network = _network(plan, device)
            self._run = FusedModel(network, config.subcarriers, config.horizon, order, device)
            self._graphs = GraphCache(self._run)
        if on_gpu:
            torch.cuda.current_stream(device).synchronize()  # any stream may read the weights next

    def adopt(self, array: Any) -> Placed:
        return placement.place(array, self._device)

    def slide(self, window: Placed | None, snapshot: Placed) -> Placed:
        newest = snapshot.tensor.unsqueeze(-2)
        if window is None:
            earlier = [newest] * (self._config.history - 1)
        else:
            earlier = [window.tensor[..., 1:, :]]
            if window.stream and snapshot.stream and window.stream != snapshot.stream:
                snapshot.stream.wait_stream(window.stream)
                window.tensor.record_stream(snapshot.stream)
        with snapshot.current():
            return snapshot._replace(tensor=torch.cat([*earlier, newest], dim=-2))

    def predict(self, history: Placed) -> Placed:
        tensor, stream, cupy_stream = history
        small = 0 < tensor.numel() <= MOST_GRAPHED_COLUMNS * self._config.history
        with history.current():
            if small and self._graphs is not None and stream is not None:
                return Placed(self._graphs(tensor, stream), stream, cupy_stream)
            return Placed(self._run(tensor), stream, cupy_stream)

    def hand_back(self, future: Placed, like: Any) -> Any:
        return placement.hand_back(future, like)
