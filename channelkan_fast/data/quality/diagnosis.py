"""What a sample of a channel looks like, and what would make it unpredictable."""

from dataclasses import dataclass

import numpy as np

from ..storage.tracks import BLOCK_SIZE, Tracks
from .faults import (
    correlations,
    is_constant,
    judge_subcarriers,
    offset_finding,
    ranges,
    shares,
    unit,
)

SAMPLE_USERS, SAMPLE_ANTENNAS, SAMPLE_STEPS = 64, 4, 1024
FEW_USERS = 8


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
    sample = _sample(tracks, SAMPLE_USERS, SAMPLE_ANTENNAS, spread=True)
    if sample.any() or tracks.antennas <= SAMPLE_ANTENNAS:
        return sample
    wider = _sample(tracks, FEW_USERS, tracks.antennas, spread=False)  # those may be padding
    return wider[:, wider.any((0, 2, 3))] if wider.any() else sample


def _sample(tracks: Tracks, users: int, antennas: int, spread: bool) -> np.ndarray:
    snapshots = max(1, BLOCK_SIZE // (antennas * tracks.subcarriers))
    steps = min(len(tracks.steps), SAMPLE_STEPS, snapshots)
    users, box = min(users, snapshots // steps), []
    for size in tracks.user_shape:
        box.append(slice(0, size, -(-size // users)) if spread else slice(0, min(size, users)))
        users //= len(range(size)[box[-1]])
    for size in tracks.layout.sizes("antenna"):
        box.append(slice(0, min(size, antennas)))
        antennas //= box[-1].stop
    values = tracks.read_box((*box, slice(0, steps), slice(0, tracks.subcarriers)))
    count = int(np.prod(values.shape[: len(tracks.user_shape)]))
    return values.reshape(count, -1, steps, tracks.subcarriers).astype(np.complex128)


def diagnose(sample: np.ndarray, subcarriers: np.ndarray, unsigned: bool = False) -> Diagnosis:
    """`subcarriers` has the index in the file of each of the sample's."""
    findings = []
    if not (finite := np.isfinite(sample)).all():
        columns = ranges(subcarriers[~finite.all((0, 1, 2))])
        findings.append(
            f"NaN or Inf, on subcarriers {columns}. Mend the file, or leave them out with "
            "--subcarriers."
        )
        sample = np.where(finite, sample, 0)
    power = np.mean(abs(sample) ** 2)
    judged = judge_subcarriers(sample, subcarriers)
    users = unit(sample * judged.sound, (1, 2, 3))
    correlation, aligned = correlations(users)
    findings += filter(None, [offset_finding(sample, unsigned), judged.finding])
    findings += _time_findings(users, correlation, aligned)
    return Diagnosis(
        sample.shape,
        float(power),
        judged.power,
        correlation,
        aligned,
        _profile(np.fft.ifft(users * _taper(users.shape[3]), axis=3), 3),
        _profile(np.fft.fft(users * _taper(users.shape[2])[:, None], axis=2), 2),
        findings,
    )


def _time_findings(users: np.ndarray, correlation: float, aligned: float) -> list[str]:
    if not users.any():
        return ["The sample is all zeros."]
    if users.shape[2] == 1:
        return ["There is a single snapshot, so nothing to predict from. Check --axes."]
    if is_constant(users):
        return [
            "The channel is constant: every snapshot equals the first, so holding it can't be "
            "beaten. Give the users a speed, or check --axes."
        ]
    if aligned > 0.6 and correlation < aligned / 2:
        return [
            "A random phase on each packet: consecutive snapshots agree but for a common phase, "
            "which no model can predict. doppler takes it out of the history, and --align does "
            "for other models. Judge by the aligned and retimed NMSE, which ignore it."
        ]
    if correlation < 0.3:
        return [
            "Consecutive snapshots are nearly uncorrelated. The time axis may be another one "
            "(--axes), the snapshots too far apart, or each packet may have a random phase and "
            "timing offset, which doppler and --align take out."
        ]
    return []


def _taper(length: int) -> np.ndarray:
    return np.hanning(length + 2)[1:-1]


def _profile(spectrum: np.ndarray, axis: int) -> np.ndarray:
    others = tuple(other for other in range(4) if other != axis)
    return np.fft.fftshift(shares(np.sum(abs(spectrum) ** 2, others)))
