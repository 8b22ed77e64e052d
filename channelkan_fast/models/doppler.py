"""`DopplerKAN`, the module that holds the weights for `reference.forecast`."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core import checkpoint
from ..core.doppler_config import (
    ERROR_SHAPES,
    NETWORKS,
    WIDTH,
    DopplerConfig,
    check_doppler_history,
    network_shapes,
)
from ..core.errors import InputError
from ..reference import doppler as reference
from ..reference import soundings
from .base import Model

IN_TAP = {"first": 1, "second": 3, "rest": 1}  # the input that pools a series with its neighbours


class SpectrumNetwork(nn.Module):
    """One network's weights. Untrained, it averages the logs of a series' and its tap's spectra."""

    def __init__(self, spectra: int, in_tap: int) -> None:
        super().__init__()
        start = {name: torch.zeros(shape) for name, shape in network_shapes(spectra).items()}
        for name in ("spectra", "constants", "hidden"):
            start[name][:WIDTH].normal_(std=(3 * start[name][0].numel()) ** -0.5)
        start["spectra"][WIDTH, [0, in_tap], 1] = 0.5
        for name, value in start.items():
            self.register_parameter(name, nn.Parameter(value))
        self.names = list(start)

    def forward(self) -> dict[str, Tensor]:
        """Read in a call, so that pruning and parametrisations take effect."""
        return {name: getattr(self, name) for name in self.names}

    def series(self) -> Tensor:
        """The KAN's Chebyshev coefficients, `[functions, degree + 1]`."""
        return nn.functional.pad(self()["chebyshev"].T, (1, 0))


class ErrorNetwork(nn.Module):
    """Corrects the filters' estimate of their own error. Unfitted, it changes nothing.

    Its weights are buffers, because no loss on the channel reaches them.
    """

    def __init__(self) -> None:
        super().__init__()
        for name, shape in ERROR_SHAPES.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())


class DopplerKAN(Model):
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    One set of weights takes up to 256 antennas and 64 snapshots, and any subcarriers. `ahead` lists
    the P instants in periods after the last snapshot; 0 denoises it. A snapshot that is all zero or
    not finite is lost, and left out. A history that never changes, such as one snapshot, is held.
    The arithmetic has the history's precision.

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
            self.add_module(name, SpectrumNetwork(spectra, in_tap=IN_TAP[name]))
        self.error = ErrorNetwork()

    def forward(self, history: Tensor, ahead: Any = None) -> Tensor:
        return self.forecast(history, ahead)[0]

    def forecast(self, history: Tensor, ahead: Any = None) -> tuple[Tensor, Tensor]:
        """The prediction and its expected NMSE `[..., P]`, where 1 is no better than zero."""
        users, weights = self._prepared(history)
        instants = torch.as_tensor(self.config.instants(ahead), device=history.device)
        shape = (*history.shape[:-2], len(instants), history.shape[-1])
        error_shape = (*history.shape[:-3], len(instants))
        if not history.numel():
            return history.new_empty(shape), history.real.new_empty(error_shape)
        with torch.autocast(history.device.type, enabled=False):  # the solves need every bit
            future, error = reference.forecast(users, instants, weights, self.config)
        return future.reshape(shape), error.reshape(error_shape)

    def spectrum(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """The Doppler spectrum that it infers: frequencies in cycles a period, and power density.

        Both are `[..., F]`, since each user has its own frequencies. They ascend.
        """
        users, weights = self._prepared(history)
        if not history.numel() or (soundings.present(users).sum(1) < 2).any():
            raise InputError("a Doppler spectrum needs a user with two snapshots that aren't lost")
        with torch.autocast(history.device.type, enabled=False):
            frequency, density = reference.Fit(users, weights, self.config).spectrum()
        shape = (*history.shape[:-3], -1)
        return frequency.reshape(shape), density.reshape(shape)

    def _prepared(self, history: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """`[B, A, T, K]`, and the weights in its precision."""
        if not isinstance(history, Tensor):
            raise InputError(f"the history must be a tensor, not {type(history).__name__}")
        check_doppler_history(history)
        weights = {name: weight.to(history.real.dtype) for name, weight in self.weights().items()}
        return history.reshape(-1, *history.shape[-3:]), weights

    def weights(self) -> dict[str, Tensor]:
        """By the names that the reference takes."""
        networks = {network: getattr(self, network)() for network in (*NETWORKS, "error")}
        return {f"{n}.{name}": weight for n in networks for name, weight in networks[n].items()}
