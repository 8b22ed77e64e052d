"""DopplerKAN's CPU engine: one native call from history to future, without torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...kernels import cpu
from . import Plan
from .host import HostEngine, Ring


class NativeDoppler(HostEngine):
    """Predicts complex64 `[..., A, P, K]` from an adopted `[..., A, T, K]`.

    It copies the weights, and several threads may call it at once.
    """

    def __init__(self, plan: Plan, device: Any) -> None:
        self.config = config = plan.config
        effort = config.beams, config.sweeps, config.cells
        self._model = cpu.native().DopplerModel(*effort, *config.networks(plan.weights))

    def predict(self, history: np.ndarray | Ring, ahead: Any = None) -> np.ndarray:
        return self.forecast(history, ahead, with_error=False)[0]

    def forecast(
        self, history: np.ndarray | Ring, ahead: Any = None, with_error: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        history = history.in_order() if isinstance(history, Ring) else history
        instants = self.config.instants(ahead).tolist()
        users = history.reshape(-1, *history.shape[-3:])
        future, error = _results(len(users), users.shape[1], len(instants), users.shape[3])
        if len(users):
            wanted = error if with_error else None
            self._model.forecast(users, instants, future, wanted, cpu.threads())
        leading = history.shape[:-3]
        return future.reshape(leading + future.shape[1:]), error.reshape(*leading, len(instants))

    def fit(self, history: np.ndarray) -> list[Any]:
        """An opaque state for each user, which takes about 2.5 times its history's memory."""
        return self._model.fit(history.reshape(-1, *history.shape[-3:]), cpu.threads())

    def extrapolate(
        self, states: Sequence[Any], ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        first = states[0]
        future, error = _results(len(states), first.antennas, ahead.shape[1], first.subcarriers)
        self._model.extrapolate(states, ahead.ravel().tolist(), future, error, cpu.threads())
        return future, error


def _results(
    users: int, antennas: int, instants: int, subcarriers: int
) -> tuple[np.ndarray, np.ndarray]:
    future = np.empty((users, antennas, instants, subcarriers), np.complex64)
    return future, np.empty((users, instants), np.float32)
