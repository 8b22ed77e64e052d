"""Which axes of an array behave as time and as frequency do. It refuses an order, or suggests one.

Along time a channel changes by the same statistics at every step. Along frequency it does too, and
its spectrum, the delay profile, lies on one side of zero. A panel's ports repeat a pattern.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from .variable import Variable

CUBE_SIZE, LONGEST_SIDE = 2**17, 64
FEWEST_STEPS, FEWEST_SUBCARRIERS, MANY_USERS = 5, 8, 4
CORRELATED, VERY_CORRELATED = 0.3, 0.85
BACKWARD_USERS = 0.25  # the share whose negative delays speak against a frequency axis
USUAL_BAND = 24  # subcarriers; most bands have more, and most histories and linear arrays fewer
_BINS = 128


@dataclass(frozen=True)
class _Axis:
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

    def _coherence(self, lag: int) -> float:
        return float(abs(self._lagged(lag).mean(1)).mean())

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
        return self._coherence(1) if self.length > 1 else 0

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


def rival_order(variable: Variable, axes: Sequence[str], known_time: int | None) -> str | None:
    """Other `--axes` that the values bear out, where they also speak against `axes`.

    `known_time` is the axis along which the targets are of another length, if there is one.
    """
    along = _measure(variable)
    assumed = time, frequency = axes.index("time"), axes.index("subcarrier")

    def refutes(rival: tuple[int, int]) -> bool:
        if known_time not in (None, time):
            return True
        if rival == (frequency, time):
            return _are_swapped(along[time], along[frequency])
        if rival[0] not in assumed and _is_rather_time(along[rival[0]], along[time]):
            return True
        return rival[1] != frequency and _is_rather_frequency(along[rival[1]], along[frequency])

    if not along or (along[time].could_be_time and _is_plainly_frequency(along, *assumed)):
        return None
    readings = _readings(along, frequency)
    rivals = [pair for pair in readings if pair != assumed and known_time in (None, pair[0])]
    return _named(axes, *rivals[0]) if any(map(refutes, rivals)) else None


def likeliest_order(variable: Variable) -> str | None:
    """The `--axes` that the values bear out best, if any."""
    others = ["antenna"] * len(variable.shape)
    if len(others) > 3:
        others[0] = "sample"
    return next((_named(others, *pair) for pair in _readings(_measure(variable))), None)


def _is_plainly_frequency(along: list[_Axis], time: int, frequency: int) -> bool:
    return along[frequency].could_be_frequency and not along[time].could_be_frequency


def _is_rather_time(rival: _Axis, assumed: _Axis) -> bool:
    # Fast users are uncorrelated in time too, so that alone counts only against a striking rival.
    unlike_time = assumed.is_shapeless or assumed.is_patterned
    if not rival.has_many_users:
        return unlike_time and rival.likeness > 0.9 * rival.correlation
    striking = rival.likeness > VERY_CORRELATED and not rival.is_flat
    return unlike_time or (striking and assumed.likeness < 0.6 * rival.likeness)


def _is_rather_frequency(rival: _Axis, assumed: _Axis) -> bool:
    # Widely spaced subcarriers are doubtful too, but seldom fewer than the antennas.
    doubtful = assumed.correlation < CORRELATED or assumed.backward_share >= BACKWARD_USERS
    if rival.has_many_users:
        return assumed.is_patterned or (doubtful and rival.length > assumed.length)
    # One user's steering vector is as one-sided as a delay profile.
    return (doubtful or assumed.is_patterned) and rival.length > max(assumed.length, USUAL_BAND)


def _are_swapped(time: _Axis, frequency: _Axis) -> bool:
    """A receding user's Doppler spectrum looks like a delay profile, so it takes two more signs."""
    backward = frequency.backward_share >= BACKWARD_USERS
    short_and_moving = not frequency.is_flat and time.likeness > 0.5
    if not backward and (
        frequency.length < FEWEST_SUBCARRIERS or not (time.has_many_users or short_and_moving)
    ):
        return False
    smoother = frequency.correlation > time.correlation + 0.005
    return backward + smoother + (time.length > frequency.length) >= 2


def _readings(along: list[_Axis], frequency: int | None = None) -> list[tuple[int, int]]:
    """The pairs of a time and a frequency axis that the values allow, the best first."""
    pairs = [
        (t, f)
        for t, f in permutations(range(len(along)), 2)
        if (along[t].could_be_time or (t == frequency and along[t].could_be_fast_time))
        and (f == frequency or along[f].could_be_frequency)
    ]

    def merit(pair: tuple[int, int]) -> tuple[bool, bool, int, float]:
        time, subcarriers = along[pair[0]], along[pair[1]]
        fits = subcarriers.could_be_frequency
        return fits, pair[1] == frequency, subcarriers.length, time.correlation

    return sorted(pairs, key=merit, reverse=True)


def _named(axes: Sequence[str], time: int, frequency: int) -> str:
    names = ["antenna" if name in ("time", "subcarrier") else name for name in axes]
    names[time], names[frequency] = "time", "subcarrier"
    return ",".join(names)


def _measure(variable: Variable) -> list[_Axis]:
    """Each axis of a cube from the middle of the array, past any guards. Zeros have none."""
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

    def measured(axis: int, users: int) -> _Axis:
        lines = np.moveaxis(cube, axis, -1).reshape(users, -1, cube.shape[axis])
        return _Axis(shape[axis], lines[lines.any((1, 2))])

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
    return np.nan_to_num(cube).astype(np.complex64)
