"""Testing an order of the axes against the values, to refuse it or to suggest another."""

from collections.abc import Sequence
from itertools import permutations

from .axis_statistics import CORRELATED, FEWEST_SUBCARRIERS, Axis, measure_axes
from .variable import Variable

VERY_CORRELATED = 0.85
BACKWARD_USERS = 0.25  # the share whose negative delays speak against a frequency axis
USUAL_BAND = 24  # subcarriers; most bands have more, and most histories and linear arrays fewer


def rival_order(variable: Variable, axes: Sequence[str], known_time: int | None) -> str | None:
    """Other `--axes` that the values bear out, where they also speak against `axes`.

    `known_time` is the axis along which the targets are of another length, if there is one.
    """
    along = measure_axes(variable)
    assumed = time, frequency = axes.index("time"), axes.index("subcarrier")

    def refutes(rival: tuple[int, int]) -> bool:
        if known_time not in (None, time):
            return True
        if rival == (frequency, time):
            return _are_swapped(along[time], along[frequency])
        if rival[0] not in assumed and _is_rather_time(along[rival[0]], along[time]):
            return True
        return rival[1] != frequency and _is_rather_frequency(along[rival[1]], along[frequency])

    if not along:
        return None
    like_frequency = [along[axis].could_be_frequency for axis in assumed]
    if along[time].could_be_time and like_frequency == [False, True]:
        return None  # the usual case, for which no other axis need be measured
    readings = _readings(along, frequency)
    rivals = [pair for pair in readings if pair != assumed and known_time in (None, pair[0])]
    return _named(axes, *rivals[0]) if any(map(refutes, rivals)) else None


def likeliest_order(variable: Variable) -> str | None:
    """The `--axes` that the values bear out best, if any."""
    others = ["antenna"] * len(variable.shape)
    if len(others) > 3:
        others[0] = "sample"
    return next((_named(others, *pair) for pair in _readings(measure_axes(variable))), None)


def _is_rather_time(rival: Axis, assumed: Axis) -> bool:
    # Fast users are uncorrelated in time too, so that alone counts only against a striking rival.
    unlike_time = assumed.is_shapeless or assumed.is_patterned
    if not rival.has_many_users:
        return unlike_time and rival.likeness > 0.9 * rival.correlation
    striking = rival.likeness > VERY_CORRELATED and not rival.is_flat
    return unlike_time or (striking and assumed.likeness < 0.6 * rival.likeness)


def _is_rather_frequency(rival: Axis, assumed: Axis) -> bool:
    # Widely spaced subcarriers are doubtful too, but seldom fewer than the antennas.
    doubtful = assumed.correlation < CORRELATED or assumed.backward_share >= BACKWARD_USERS
    if rival.has_many_users:
        return assumed.is_patterned or (doubtful and rival.length > assumed.length)
    # One user's steering vector is as one-sided as a delay profile.
    return (doubtful or assumed.is_patterned) and rival.length > max(assumed.length, USUAL_BAND)


def _are_swapped(time: Axis, frequency: Axis) -> bool:
    """A receding user's Doppler spectrum looks like a delay profile, so it takes two more signs."""
    backward = frequency.backward_share >= BACKWARD_USERS
    # Flat fading, or a few subcarriers, would show both of the other signs.
    short_and_moving = not frequency.is_flat and time.likeness > 0.5
    if not backward and (
        frequency.length < FEWEST_SUBCARRIERS or not (time.has_many_users or short_and_moving)
    ):
        return False
    smoother = frequency.correlation > time.correlation + 0.005
    return backward + smoother + (time.length > frequency.length) >= 2


def _readings(along: list[Axis], frequency: int | None = None) -> list[tuple[int, int]]:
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
