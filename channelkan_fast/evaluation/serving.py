"""Groups of a data set's users, served at once with each predictor's channel."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from .precoding import sum_rate

MOST_USERS, MOST_GROUPS = 8, 32
ANTENNAS_FOR_A_USER = 4


class Groups:
    """Runs of neighbouring users from all over the data, so that few wait for their group.

    A user's member is one of its windows. One user makes no group.
    """

    def __init__(self, dataset: Dataset) -> None:
        users, windows = len(dataset.users), len(dataset.starts)
        self.size = min(MOST_USERS, max(dataset.antennas // ANTENNAS_FOR_A_USER, 2), users)
        runs = users // self.size if min(dataset.antennas, users) > 1 else 0
        firsts = np.linspace(0, runs - 1, min(runs, MOST_GROUPS)).astype(int) * self.size
        chosen = (firsts[:, None] + np.arange(self.size)).ravel()
        self._members = (
            chosen * windows + np.random.default_rng(0).integers(windows, size=users)[chosen]
        )
        self._waiting: dict[Hashable, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self._rates: dict[Hashable, list[float]] = defaultdict(list)

    def members(self, start: int, audible: np.ndarray) -> np.ndarray:
        """Their places in the block that begins at sample `start`, less any that are silent."""
        places = self._members[(self._members >= start) & (self._members < start + len(audible))]
        return (places - start)[audible[places - start]]

    def add(self, key: Hashable, prediction: Tensor, channel: Tensor) -> None:
        """Takes the next members' `[n, A, P, K]`."""
        waiting = self._waiting[key]
        waiting += zip(prediction, channel, strict=True)
        while len(waiting) >= self.size:
            seen, true = map(torch.stack, zip(*waiting[: self.size], strict=True))
            self._rates[key].append(sum_rate(seen, true).mean().item())
            del waiting[: self.size]

    def mean_rates(self, *keys: Hashable) -> list[float]:
        """Empty if no group was served."""
        return [float(np.mean(self._rates[key])) for key in keys if key in self._rates]
