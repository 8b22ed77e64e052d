"""`DopplerKAN`, the module that holds the weights for `reference.predict`."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core import checkpoint
from ..core.doppler_config import (
    NETWORKS,
    WIDTH,
    DopplerConfig,
    check_doppler_history,
    network_shapes,
)
from ..core.errors import InputError
from ..reference import doppler as reference
from .base import Model


class SpectrumNetwork(nn.Module):
    """One network's weights. Untrained, it averages the logs of a series' and its tap's spectra."""

    def __init__(self, spectra: int) -> None:
        super().__init__()
        start = {name: torch.zeros(shape) for name, shape in network_shapes(spectra).items()}
        for name in ("spectra", "constants", "hidden"):
            start[name][:WIDTH].normal_(std=(3 * start[name][0].numel()) ** -0.5)
        start["spectra"][WIDTH, [0, -4], 1] = 0.5
        for name, value in start.items():
            self.register_parameter(name, nn.Parameter(value))
        self.names = list(start)

    def forward(self) -> dict[str, Tensor]:
        """Read in a call, so that pruning and parametrisations take effect."""
        return {name: getattr(self, name) for name in self.names}


class DopplerKAN(Model):
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    One set of weights takes up to 256 antennas and 64 snapshots, and any subcarriers. `ahead` lists
    the P instants in periods after the last snapshot; 0 denoises it. A history that never
    changes, such as one snapshot, is held. The arithmetic has the history's precision.

    >>> model = DopplerKAN.load("doppler")
    >>> model(torch.ones(8, 10, 24, dtype=torch.complex64), ahead=[0.5, 1]).shape
    torch.Size([8, 2, 24])
    """

    architecture = checkpoint.DOPPLER
    config: DopplerConfig

    def __init__(self, config: DopplerConfig | None = None) -> None:
        super().__init__()
        if not isinstance(config, DopplerConfig | None):
            raise InputError(f"config must be a DopplerConfig, not {type(config).__name__}")
        self.config = config or DopplerConfig()
        for name, spectra in NETWORKS.items():
            self.add_module(name, SpectrumNetwork(spectra))

    def forward(self, history: Tensor, ahead: Any = None) -> Tensor:
        if not isinstance(history, Tensor):
            raise InputError(f"the history must be a tensor, not {type(history).__name__}")
        check_doppler_history(history)
        instants = torch.as_tensor(self.config.instants(ahead), device=history.device)
        shape = (*history.shape[:-2], len(instants), history.shape[-1])
        if not history.numel():
            return history.new_empty(shape)
        weights = {name: weight.to(history.real.dtype) for name, weight in self._weights().items()}
        users = history.reshape(-1, *history.shape[-3:])
        with torch.autocast(history.device.type, enabled=False):  # the solves need every bit
            return reference.predict(users, instants, weights, self.config).reshape(shape)

    def _weights(self) -> dict[str, Tensor]:
        networks = {network: getattr(self, network)() for network in NETWORKS}
        return {f"{n}.{name}": weight for n in networks for name, weight in networks[n].items()}
