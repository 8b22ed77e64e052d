"""Values that would give a convincing and wrong score: junk subcarriers, and an offset.

A sample is complex `[user, antenna, time, subcarrier]`, and finite.
"""

from typing import NamedTuple

import numpy as np

# Against the median subcarrier's power, and against the upper quartile's. Rayleigh fading goes
# below the second once in a hundred, so a few weak subcarriers alone are no finding.
JUNK_RATIO, NULL_RATIO, NULL_SHARE = 10, 10**-2.2, 0.05
MISLEADING_NULL_SHARE = 0.1
SHORTEST_RUN = 4  # of sound subcarriers, to be worth keeping
NARROWEST_BAND = 12  # one resource block; Wi-Fi's guard bands are narrower


class Subcarriers(NamedTuple):
    """Each one's share of the power, which are worth keeping, and what is wrong with the rest."""

    power: np.ndarray
    sound: np.ndarray
    finding: str | None = None
    misleading: bool = False


def judge_subcarriers(sample: np.ndarray, index: np.ndarray) -> Subcarriers:
    """`index` has the place in the file of each of the sample's subcarriers."""
    users = unit(sample, (1, 2, 3))
    power = shares(np.sum(abs(users) ** 2, (0, 1, 2)))
    all_sound = Subcarriers(power, np.ones(len(power), bool))
    if not power.any():
        return all_sound
    # Fading has high peaks where there are few users or subcarriers to average over.
    ratio = JUNK_RATIO * (1 + 1 / users.any((1, 2, 3)).sum()) * max(1, 24 / len(power))
    band = power > 0
    while _is_the_signal(users, junk := power > ratio * np.median(power[band]), band):
        band = junk
    if junk.any():  # then lesser peaks are no chance either
        junk = power > JUNK_RATIO * np.median(power[band])
    null = power < NULL_RATIO * np.quantile(power[band & ~junk], 0.75)
    if not (junk.any() or null.mean() >= NULL_SHARE or power.min() == 0):
        return all_sound

    sound = ~(junk | null)
    runs = _runs(np.flatnonzero(sound))
    for run in runs:
        sound[run] = len(run) >= min(SHORTEST_RUN, max(map(len, runs)))
    causes = []
    if junk.any():
        causes.append(
            f"Junk subcarriers: {ranges(index[junk])} hold {power[junk].sum():.0%} of the power, "
            "and would decide the NMSE."
        )
    if null.any():
        causes.append(f"Null subcarriers: {null.sum()} carry next to no power.")
    # Zeros are left out of the scores by themselves. A noise floor would count as a channel.
    floor = null & (power > 0)
    is_wide = floor.sum() >= max(SHORTEST_RUN, MISLEADING_NULL_SHARE * len(power))
    misleading = junk.any() or (is_wide and not _is_coherent(users[..., floor]))
    finding = f"{' '.join(causes)} Pass --subcarriers {ranges(index[sound])}"
    return Subcarriers(power, sound, finding, bool(misleading))


def _is_the_signal(users: np.ndarray, loud: np.ndarray, band: np.ndarray) -> bool:
    """Whether the loud subcarriers are a narrow signal over a floor, and not junk over a signal."""
    if loud.sum() < SHORTEST_RUN:
        return False
    loud_fades, rest_fades = (_fades(users[..., part]) for part in (loud, band & ~loud))
    if loud_fades != rest_fades:
        return loud_fades
    widest = max(map(len, _runs(np.flatnonzero(loud))))
    return widest >= np.clip(len(loud) // 4, SHORTEST_RUN, NARROWEST_BAND)


def _fades(users: np.ndarray) -> bool:
    """Whether it changes smoothly, along time or along frequency."""
    both_ways = users, users.swapaxes(2, 3)
    return any(_is_coherent(way) and not is_constant(way) for way in both_ways)


def _is_coherent(users: np.ndarray) -> bool:
    """Whether consecutive snapshots agree, on most subcarriers, by more than noise would."""
    by_chance = (users.shape[1] * users.shape[3]) ** -0.5
    return correlations(unit(users, (1, 2)))[1] > (1 + by_chance) / 2


def offset_finding(sample: np.ndarray, unsigned: bool) -> str | None:
    """For the unsigned samples of a converter, even where they were saved in another type."""
    if not sample.any() or min(sample.real.min(), sample.imag.min()) < 0:
        return None
    mean = sample[sample != 0].mean()
    if not unsigned:
        if abs(mean.real - mean.imag) > 0.1 * mean.real or is_constant(sample):
            return None
        # One slow user may stay in this quadrant, and so does uniform noise.
        is_scaled = len(sample) >= 4 and _is_coherent(sample - mean)
        if not (is_scaled or np.array_equal(sample, sample.round())):
            return None
    middle = (mean.real + mean.imag) / 2
    mid_scale = 2 ** np.round(np.log2(middle))
    offset = mid_scale if abs(middle / mid_scale - 1) < 0.1 else middle
    return (
        f"Unsigned I and Q: the parts lie around {middle:.5g}, and that constant would decide the "
        f"NMSE. Save them as signed numbers, or pass the value that means zero, as in "
        f"--iq-offset {offset:.10g}"
    )


def correlations(users: np.ndarray) -> tuple[float, float]:
    """Between consecutive snapshots; the second forgives each snapshot a common phase."""
    snapshots = unit(users, (1, 3))
    products = np.sum(snapshots[:, :, 1:] * snapshots[:, :, :-1].conj(), (1, 3))
    alive = np.count_nonzero(snapshots, (1, 3)) > 0
    pairs = max(1, np.sum(alive[:, 1:] & alive[:, :-1]))
    return float(abs(products.sum(1)).sum() / pairs), float(abs(products).sum() / pairs)


def is_constant(users: np.ndarray) -> bool:
    return np.sum(abs(users - users[:, :, :1]) ** 2) < 1e-10 * np.sum(abs(users) ** 2)


def unit(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    norm = np.sqrt(np.sum(abs(values) ** 2, axes, keepdims=True))
    return values / np.where(norm > 0, norm, 1)


def shares(power: np.ndarray) -> np.ndarray:
    return power / (power.sum() or 1)


def ranges(index: np.ndarray) -> str:
    """In the syntax of `--subcarriers`."""
    return ",".join(f"{r[0]}:{r[-1] + 1}" if len(r) > 1 else str(r[0]) for r in _runs(index))


def _runs(index: np.ndarray) -> list[np.ndarray]:
    return np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)
