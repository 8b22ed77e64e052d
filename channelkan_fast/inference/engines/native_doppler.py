"""DopplerKAN's CPU engine: one native call from history to future, without torch."""

from typing import Any

import numpy as np

from ...core.doppler_config import NETWORKS, network_shapes
from ...kernels import cpu
from . import Plan
from .host import HostEngine, Ring


class NativeDoppler(HostEngine):
    """Predicts complex64 `[..., A, P, K]` from an adopted `[..., A, T, K]`.

    It copies the weights, and several threads may call it at once. NaN or Inf in one user's
    history spoils that user's result alone.
    """

    def __init__(self, plan: Plan, device: Any) -> None:
        self.config = config = plan.config
        weights = plan.weights or {}
        networks = [
            [weights[f"{network}.{name}"] for name in network_shapes(spectra)]
            for network, spectra in NETWORKS.items()
        ]
        effort = config.beams, config.sweeps, config.cells
        self._predict = cpu.native().make_doppler(*effort, *networks)

    def predict(self, history: np.ndarray | Ring, ahead: Any = None) -> np.ndarray:
        history = history.in_order() if isinstance(history, Ring) else history
        instants = self.config.instants(ahead).tolist()
        future = np.empty((*history.shape[:-2], len(instants), history.shape[-1]), np.complex64)
        if future.size:
            users = history.reshape(-1, *history.shape[-3:])
            self._predict(users, instants, future.reshape(-1, *future.shape[-3:]), cpu.threads())
        return future
