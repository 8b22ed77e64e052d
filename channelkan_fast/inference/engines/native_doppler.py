"""DopplerKAN's CPU engine: one native call from history to future, without torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.doppler_config import NETWORKS, DopplerConfig, check_doppler_history, network_shapes
from ...core.errors import InputError
from ...kernels import cpu


class NativeDoppler:
    """Predicts complex64 `[..., A, P, K]` from a complex NumPy array `[..., A, T, K]`.

    It copies the weights, and several threads may call it at once. NaN or Inf in one user's
    history spoils that user's result alone.

    >>> from channelkan_fast.core.doppler_checkpoint import read
    >>> NativeDoppler(*read("doppler")).predict(np.ones((8, 10, 24), complex), [0.5, 1]).shape
    (8, 2, 24)
    """

    def __init__(self, config: DopplerConfig, weights: Mapping[str, np.ndarray]) -> None:
        self.config = config
        networks = [
            [weights[f"{network}.{name}"] for name in network_shapes(spectra)]
            for network, spectra in NETWORKS.items()
        ]
        effort = config.beams, config.sweeps, config.cells
        self._predict = cpu.native().make_doppler(*effort, *networks)

    def predict(self, history: np.ndarray, ahead: Any = None) -> np.ndarray:
        if not isinstance(history, np.ndarray):
            raise InputError(f"the history must be a NumPy array, not {type(history).__name__}")
        check_doppler_history(history)
        instants = self.config.instants(ahead).tolist()
        future = np.empty((*history.shape[:-2], len(instants), history.shape[-1]), np.complex64)
        if future.size:
            users = np.require(history, np.complex64, ["C", "A"]).reshape(-1, *history.shape[-3:])
            self._predict(users, instants, future.reshape(-1, *future.shape[-3:]), cpu.threads())
        return future
