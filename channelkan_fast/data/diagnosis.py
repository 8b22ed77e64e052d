"""What a sample of a channel looks like, and what would make it unpredictable."""

from dataclasses import dataclass

import numpy as np

from .tracks import BLOCK_SIZE, Tracks

SAMPLE_USERS, SAMPLE_ANTENNAS, SAMPLE_STEPS = 64, 4, 1024

# A subcarrier's power against the upper quartile. Rayleigh fading passes the first about once in
# a million, and the second once in a hundred, so a few weak subcarriers alone are no finding.
JUNK_RATIO, NULL_RATIO, NULL_SHARE = 10, 10**-2.2, 0.05
SHORTEST_RUN = 4  # of sound subcarriers, to be worth keeping


@dataclass(frozen=True)
class Diagnosis:
    """The profiles are shares of the power. They and the correlations skip junk subcarriers."""

    sample_shape: tuple[int, ...]
    power: float
    subcarrier_power: np.ndarray
    # Between consecutive snapshots; `aligned` forgives each snapshot a common phase.
    correlation: float
    aligned_correlation: float
    delay_profile: np.ndarray  # tap 0 in the middle
    doppler_profile: np.ndarray  # 0 Hz in the middle
    findings: list[str]


def take_sample(tracks: Tracks) -> np.ndarray:
    """`[user, antenna, time, subcarrier]`: users from all over the file, a few antennas of each."""
    steps = min(len(tracks.steps), SAMPLE_STEPS)
    users = min(SAMPLE_USERS, max(1, BLOCK_SIZE // (SAMPLE_ANTENNAS * steps * tracks.subcarriers)))
    box = []
    for size in tracks.user_shape:
        box.append(slice(0, size, -(-size // users)))
        users //= len(range(size)[box[-1]])
    antennas = SAMPLE_ANTENNAS
    for size in tracks.layout.sizes("antenna"):
        box.append(slice(0, min(size, antennas)))
        antennas //= box[-1].stop
    values = tracks.read_box((*box, slice(0, steps), slice(0, tracks.subcarriers)))
    count = int(np.prod(values.shape[: len(tracks.user_shape)]))
    return values.reshape(count, -1, steps, tracks.subcarriers).astype(np.complex128)


def diagnose(sample: np.ndarray, subcarriers: np.ndarray) -> Diagnosis:
    """`subcarriers` has the index in the file of each of the sample's."""
    findings = []
    if not (finite := np.isfinite(sample)).all():
        columns = _ranges(subcarriers[~finite.all((0, 1, 2))])
        findings.append(
            f"NaN or Inf, on subcarriers {columns}. Mend the file, or leave them out with "
            "--subcarriers."
        )
        sample = np.where(finite, sample, 0)
    power = np.mean(abs(sample) ** 2)
    users = _unit(sample, (1, 2, 3))
    by_subcarrier = _shares(np.sum(abs(users) ** 2, (0, 1, 2)))
    sound, junk_findings = _sound_subcarriers(by_subcarrier, subcarriers)
    users = _unit(users * sound, (1, 2, 3))
    correlation, aligned = _correlations(users)
    findings += junk_findings + _time_findings(users, correlation, aligned)
    return Diagnosis(
        sample.shape,
        float(power),
        by_subcarrier,
        correlation,
        aligned,
        _profile(np.fft.ifft(users * _taper(users.shape[3]), axis=3), 3),
        _profile(np.fft.fft(users * _taper(users.shape[2])[:, None], axis=2), 2),
        findings,
    )


def _sound_subcarriers(power: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, list[str]]:
    usual = np.quantile(power, 0.75)
    junk, null = power > JUNK_RATIO * usual, power < NULL_RATIO * usual
    if usual == 0 or not (junk.any() or null.mean() >= NULL_SHARE or power.min() == 0):
        return np.ones(len(power), bool), []
    sound = ~(junk | null)
    runs = _runs(np.flatnonzero(sound))
    for run in runs:
        sound[run] = len(run) >= min(SHORTEST_RUN, max(map(len, runs)))
    causes = []
    if junk.any():
        causes.append(
            f"Junk subcarriers: {_ranges(index[junk])} hold {power[junk].sum():.0%} of the power, "
            "and would decide the NMSE."
        )
    if null.any():
        causes.append(f"Null subcarriers: {null.sum()} carry next to no power.")
    return sound, [f"{' '.join(causes)} Pass --subcarriers {_ranges(index[sound])}"]


def _correlations(users: np.ndarray) -> tuple[float, float]:
    snapshots = _unit(users, (1, 3))
    products = np.sum(snapshots[:, :, 1:] * snapshots[:, :, :-1].conj(), (1, 3))
    alive = np.count_nonzero(snapshots, (1, 3)) > 0
    pairs = max(1, np.sum(alive[:, 1:] & alive[:, :-1]))
    return float(abs(products.sum(1)).sum() / pairs), float(abs(products).sum() / pairs)


def _time_findings(users: np.ndarray, correlation: float, aligned: float) -> list[str]:
    if not users.any():
        return ["The sample is all zeros."]
    if users.shape[2] == 1:
        return ["There is a single snapshot, so nothing to predict from. Check --axes."]
    if np.sum(abs(users - users[:, :, :1]) ** 2) < 1e-10 * np.sum(abs(users) ** 2):
        return [
            "The channel is constant: every snapshot equals the first, so holding it can't be "
            "beaten. Give the users a speed, or check --axes."
        ]
    if aligned > 0.6 and correlation < aligned / 2:
        return [
            "A random phase on each packet: consecutive snapshots agree but for a common phase, "
            "which no model can predict. Remove it first, for instance by dividing each snapshot "
            "by the phase of a reference antenna; or judge by SGCS, which ignores it."
        ]
    if correlation < 0.3:
        return [
            "Consecutive snapshots are nearly uncorrelated. The time axis may be another one "
            "(--axes), the snapshots too far apart, or each packet may have a random phase and "
            "timing offset, which must be removed first."
        ]
    return []


def _unit(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    norm = np.sqrt(np.sum(abs(values) ** 2, axes, keepdims=True))
    return values / np.where(norm > 0, norm, 1)


def _shares(power: np.ndarray) -> np.ndarray:
    return power / (power.sum() or 1)


def _taper(length: int) -> np.ndarray:
    return np.hanning(length + 2)[1:-1]


def _profile(spectrum: np.ndarray, axis: int) -> np.ndarray:
    others = tuple(other for other in range(4) if other != axis)
    return np.fft.fftshift(_shares(np.sum(abs(spectrum) ** 2, others)))


def _runs(index: np.ndarray) -> list[np.ndarray]:
    return np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)


def _ranges(index: np.ndarray) -> str:
    """In the syntax of `--subcarriers`."""
    return ",".join(f"{r[0]}:{r[-1] + 1}" if len(r) > 1 else str(r[0]) for r in _runs(index))
