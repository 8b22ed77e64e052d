"""Scoring predictors on a data set: every one sees the same users and the same noise."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..catalog import Forecaster, check_band
from ..core.errors import InputError
from ..data import Dataset
from ..data.noise import live_weights, seeded_generator, white_noise
from ..reference import normalise
from . import metrics

MOST_SPEED_GROUPS = 13


@dataclass(frozen=True)
class Scores:
    """Means over users. `nmse_db` is None for an error of zero, which JSON can't hold in dB."""

    users: int
    nmse: float
    nmse_db: float | None
    sgcs: float
    spectral_efficiency: float
    bit_error_rate: float
    nmse_by_step: list[float]


@dataclass(frozen=True)
class Result:
    """One predictor at one SNR (None: no noise added). `by_speed` is keyed by km/h."""

    model: str
    snr_db: float | None
    mean: Scores
    by_speed: dict[float, Scores]

    @property
    def condition(self) -> str:
        return "no added noise" if self.snr_db is None else f"SNR {self.snr_db:g} dB"

    def as_json(self) -> dict[str, Any]:
        by_speed = [{"speed_kmh": speed, **asdict(s)} for speed, s in self.by_speed.items()]
        return {
            "model": self.model,
            "snr_db": self.snr_db,
            **asdict(self.mean),
            "by_speed": by_speed,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Result":
        def scores(part: dict[str, Any]) -> Scores:
            return Scores(**{name: part[name] for name in Scores.__annotations__})

        by_speed = {part["speed_kmh"]: scores(part) for part in record["by_speed"]}
        return cls(record["model"], record["snr_db"], scores(record), by_speed)


def evaluate(
    dataset: Dataset,
    forecasters: Sequence[Forecaster],
    snrs: Sequence[float | None] = (None,),
    *,
    noisy_targets: bool = False,
    seed: int = 0,
    label: str | None = None,
) -> list[Result]:
    """Scores each predictor at each SNR, in one pass. A `label` draws a progress bar.

    Noise goes on the history, relative to each user's power on the antennas and subcarriers that
    aren't all zero. `noisy_targets` puts as much on the targets too, as LLM4CP does. Users whose
    history or target is all zero are left out.
    """
    for forecaster in forecasters:
        check_band(forecaster.name, forecaster.other_band, dataset.other_band)
    # One array from the start: small ones kept from each block would pin the freed heap.
    shape = (len(snrs), len(forecasters), len(dataset), 3 + dataset.horizon)
    measured = np.empty(shape, np.float32)
    audible = np.zeros(len(dataset), bool)
    adds_noise = any(snr is not None for snr in snrs)
    for block in dataset.blocks(label):
        # At unit power no square leaves fp32's range, whatever the file's units.
        history, scale = normalise(torch.tensor(block.history), axes=3)
        target, target_scale = normalise(torch.tensor(block.target), axes=3)
        audible[block.start : block.stop] = ((scale > 0) & (target_scale > 0)).flatten().numpy()
        to_target_units = scale / target_scale
        generator = seeded_generator(seed, block.start)
        noise = _noise_for(history, generator) if adds_noise else 0
        target_noise = _noise_for(target, generator) if noisy_targets else 0
        for i, snr in enumerate(snrs):
            level = 0 if snr is None else 10 ** (-snr / 20)
            seen = history.add(noise, alpha=level)
            truth = target.add(target_noise, alpha=level) if noisy_targets else target
            for j, forecaster in enumerate(forecasters):
                prediction = forecaster(seen) * to_target_units
                measured[i, j, block.start : block.stop] = _measure(prediction, truth)
    if not audible.any():
        raise InputError("there is nothing to score: every user's history or target is all zero")

    groups = {} if dataset.speeds is None else group_speeds(dataset.speeds[audible])
    results = []
    for i, j in np.ndindex(shape[:2]):
        rows = measured[i, j, audible]
        if not np.isfinite(rows).all():
            raise InputError(f"{forecasters[j].name} predicts NaN or Inf on this data")
        by_speed = {speed: _average(rows[members]) for speed, members in groups.items()}
        results.append(Result(forecasters[j].name, snrs[i], _average(rows), by_speed))
    return results


def group_speeds(speeds: np.ndarray) -> dict[float, np.ndarray]:
    """A mask of users for each speed. Many different speeds are rounded to a few round ones."""
    if len(np.unique(speeds)) > MOST_SPEED_GROUPS:
        least = float(np.ptp(speeds)) / (MOST_SPEED_GROUPS - 1)
        decade = 10.0 ** math.floor(math.log10(least))
        width = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)
        speeds = np.round(speeds / width) * width
    return {round(float(speed), 6): speeds == speed for speed in np.unique(speeds)}


def _noise_for(channel: Tensor, generator: torch.Generator) -> Tensor:
    return white_noise(channel.shape, generator).mul_(live_weights(channel))


def _measure(prediction: Tensor, target: Tensor) -> np.ndarray:
    """A row for each user: SGCS, spectral efficiency, bit error rate, then each step's NMSE."""
    precoded = metrics.precoded_sgcs(prediction, target)
    measures = [
        metrics.sgcs(prediction, target),
        metrics.spectral_efficiency(precoded),
        metrics.bit_error_rate(precoded),
    ]
    # Null subcarriers are NaN, and don't count.
    means = torch.stack([measure.flatten(1).nanmean(1) for measure in measures], dim=1)
    return torch.cat([means, metrics.nmse_by_step(prediction, target)], dim=1).numpy()


def _average(rows: np.ndarray) -> Scores:
    similarity, efficiency, errors, *by_step = rows.mean(0, dtype=np.float64).tolist()
    nmse = sum(by_step) / len(by_step)
    nmse_db = metrics.decibels(nmse) if nmse else None
    return Scores(len(rows), nmse, nmse_db, similarity, efficiency, errors, by_step)
