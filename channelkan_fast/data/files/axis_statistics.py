"""How an array's values go along each of its axes, from a small cube of them.

Along time a channel changes by the same statistics at every step. Along frequency it does too, and
its spectrum, the delay profile, lies on one side of zero. A panel's ports repeat a pattern.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .variable import Variable

CUBE_SIZE, LONGEST_SIDE = 2**17, 64
FEWEST_STEPS, FEWEST_SUBCARRIERS, MANY_USERS = 5, 8, 4
CORRELATED = 0.3
_BINS = 128


@dataclass(frozen=True)
class Axis:
    """How the values go along one axis. `length` is the file's; the cube may hold fewer."""

    length: int
    lines: np.ndarray  # [user, line, position]

    @cached_property
    def _covariance(self) -> np.ndarray:
        return (self.lines.swapaxes(1, 2) @ self.lines.conj()).astype(complex)

    def _lagged(self, lag: int) -> np.ndarray:
        """`[user, position]`: the correlation of each position with a later one."""
        level = np.sqrt(np.diagonal(self._covariance, 0, 1, 2).real)
        scale = level[:, lag:] * level[:, :-lag]
        return np.diagonal(self._covariance, -lag, 1, 2) / np.where(scale > 0, scale, 1)

    def _roughness(self, period: int) -> float:
        """How much one step's correlation differs from that `period` steps on."""
        steps = self._lagged(1)
        change = np.mean(abs(steps[:, period:] - steps[:, :-period]) ** 2)
        return float(change / (np.mean(abs(steps) ** 2) or 1))

    @cached_property
    def _profile(self) -> np.ndarray:
        """`[user, bin]`: shares of the power, with the positive delays in the first half."""
        count = self.lines.shape[2]
        waves = np.exp(2j * np.pi * np.outer(np.arange(count), np.arange(_BINS)) / _BINS)
        waves *= np.hanning(count + 2)[1:-1, None]
        profile = np.sum(waves * (self._covariance @ waves.conj()), 1).real
        return profile / profile.sum(1, keepdims=True)

    @cached_property
    def _lean(self) -> np.ndarray:
        """For each user, the share of the power at positive delays less that at negative ones."""
        return self._profile[:, 1 : _BINS // 2].sum(1) - self._profile[:, _BINS // 2 + 1 :].sum(1)

    @cached_property
    def correlation(self) -> float:
        return float(abs(self._lagged(1).mean(1)).mean()) if self.length > 1 else 0

    @property
    def likeness(self) -> float:
        """The correlation with no turn of phase forgiven, as a steering vector would need."""
        return float(self._lagged(1).real.mean()) if self.length > 1 else 0

    @property
    def has_many_users(self) -> bool:
        return len(self.lines) >= MANY_USERS

    @property
    def backward_share(self) -> float:
        """The share of the users with paths at negative delays, beyond the taper's blur."""
        above_noise = self._profile - np.quantile(self._profile, 0.25, axis=1, keepdims=True)
        beyond = above_noise[:, _BINS * 3 // 4 : -_BINS // self.lines.shape[2]].sum(1)
        return float(np.mean((self._lean < -0.03) | (beyond > 0.1)))

    @property
    def is_flat(self) -> bool:
        """Constant, but for any noise."""
        far = self._lagged(self.lines.shape[2] // 2).real.mean()
        return bool(far > 0.99 * self.correlation)

    @property
    def is_shapeless(self) -> bool:
        """No lag's correlation holds along the axis more than by chance. Aliased Doppler's does."""
        count = self.lines.shape[2]
        if count < FEWEST_STEPS:
            return False
        lagged = [self._lagged(lag) for lag in range(1, min(count // 2, 4) + 1)]
        held = sum(np.sum(abs(each.mean(1)) ** 2) for each in lagged)
        by_chance = sum(np.sum(abs(each) ** 2) / each.shape[1] ** 2 for each in lagged)
        return bool(held < 2 * by_chance)

    @property
    def is_patterned(self) -> bool:
        """Its steps differ, and repeat, as a panel's do with each polarisation and row."""
        periods = range(2, self.lines.shape[2] // 2 + 1)
        if not periods or (roughness := self._roughness(1)) < 0.15:
            return False
        return min(map(self._roughness, periods)) < roughness / 3

    @cached_property
    def could_be_time(self) -> bool:
        enough = self.lines.shape[2] >= FEWEST_STEPS
        return enough and self.correlation > CORRELATED and self._roughness(1) < 0.1

    @property
    def could_be_fast_time(self) -> bool:
        enough = self.has_many_users and self.lines.shape[2] >= FEWEST_STEPS
        return enough and not (self.is_shapeless or self.is_patterned)

    @cached_property
    def could_be_frequency(self) -> bool:
        if self.length < FEWEST_SUBCARRIERS or self.correlation < CORRELATED:
            return False
        is_panel = self.has_many_users and self.is_patterned  # one user's paths may beat
        return self._lean.mean() > 0.08 and self.backward_share <= 0.15 and not is_panel


def measure_axes(variable: Variable) -> list[Axis]:
    """From the middle of the array, past any guards. Empty if there are only zeros there."""
    shape = variable.shape
    sides = range(LONGEST_SIDE, 1, -1)
    side = next((n for n in sides if math.prod(min(n, size) for size in shape) <= CUBE_SIZE), 1)
    starts = [max(0, size - side) // 2 for size in shape]
    box = tuple(slice(a, min(a + side, size)) for a, size in zip(starts, shape, strict=True))
    with np.errstate(all="ignore"):
        cube = np.nan_to_num(variable.read(box).astype(complex), nan=0, posinf=0, neginf=0)
        cube = _levelled(cube)
    if side < FEWEST_STEPS or not cube.any():
        return []

    def measured(axis: int, users: int) -> Axis:
        lines = np.moveaxis(cube, axis, -1).reshape(users, -1, cube.shape[axis])
        return Axis(shape[axis], lines[lines.any((1, 2))])

    first = measured(0, 1)
    users = 1 if first.could_be_time or first.could_be_frequency else len(cube)
    return [first, *(measured(axis, users) for axis in range(1, len(shape)))]


def _levelled(cube: np.ndarray) -> np.ndarray:
    """Near unit power, with no loud user or junk subcarrier left to drown the rest."""
    power = abs(cube) ** 2
    for axis in range(cube.ndim):
        others = tuple(other for other in range(cube.ndim) if other != axis)
        each = power.mean(others, keepdims=True)
        if not each.any():
            break
        gain = 1 / np.maximum(each, 4 * np.median(each[each > 0]))
        cube, power = cube * np.sqrt(gain), power * gain
    return cube.astype(np.complex64)
