"""95% intervals for a mean over users."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..data import Dataset

# A lone recording is cut into stretches, each so many windows long at least.
MOST_STRETCHES, WINDOWS_IN_A_STRETCH = 20, 4


class Estimate(NamedTuple):
    """A mean and its interval. One user gives no interval, and so ends of None."""

    mean: float
    low: float | None = None
    high: float | None = None


def independent_groups(dataset: Dataset) -> np.ndarray:
    """Each sample's user, since a user's windows overlap; of one recording, its stretch of time."""
    samples, windows = np.arange(len(dataset)), len(dataset.starts)
    if len(dataset.users) > 1:
        return samples // windows
    shortest = WINDOWS_IN_A_STRETCH * (dataset.history + dataset.horizon)
    return samples * min(MOST_STRETCHES, windows // shortest) // windows


def estimate(values: np.ndarray, groups: np.ndarray) -> Estimate:
    """Student's interval over the groups, with Hall's (1992) correction for skew.

    A few users hold most of the error, and the plain interval would then lie too low.
    """
    mean = float(values.mean(dtype=np.float64))
    _, members = np.unique(groups, return_inverse=True)
    sums = np.bincount(members, values.astype(np.float64) - mean)
    if (count := len(sums)) < 2:
        return Estimate(mean)
    if not (spread := sums.std(ddof=1)):
        return Estimate(mean, mean, mean)
    error = spread * math.sqrt(count) / len(values)
    skew = ((sums / spread) ** 3).mean() / (3 * math.sqrt(count))

    def end(probability: float) -> float:
        shifted = stdtrit(count - 1, probability) - skew / 2
        root = np.cbrt(1 + 3 * skew * shifted)
        return float(mean - error * 3 * shifted / (root**2 + root + 1))

    return Estimate(mean, end(0.975), end(0.025))
