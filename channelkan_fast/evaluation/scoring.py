"""Scoring predictors on data sets: every one sees the same users and the same noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..catalog import Forecaster, check_band, load_predictor
from ..core.errors import InputError
from ..core.soundings import last_present
from ..data import Dataset, as_dataset
from ..data.noise import live_weights, seeded_generator, white_noise
from ..inference import alignment
from ..reference import normalise
from . import metrics
from .intervals import Estimate, estimate, independent_groups
from .precoding import aligned_nmses
from .results import Errors, Result, Scores, SumRate
from .serving import Groups

MOST_SPEED_GROUPS = 13


def measure(prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
    """Each user's value of the fields of `Scores`, but for those that follow from the steps'."""
    precoded = metrics.precoded_sgcs(prediction, target)
    aligned, retimed = aligned_nmses(prediction, target)
    # Null subcarriers are NaN, and don't count.
    return {
        "nmse_by_step": metrics.nmse_by_step(prediction, target),
        "sgcs": metrics.sgcs(prediction, target).flatten(1).nanmean(1),
        "spectral_efficiency": metrics.spectral_efficiency(precoded).flatten(1).nanmean(1),
        "bit_error_rate": metrics.bit_error_rate(precoded).flatten(1).nanmean(1),
        "aligned_nmse": aligned,
        "retimed_nmse": retimed,
    }


def evaluate(
    dataset: Any,
    forecasters: Sequence[Any] | Mapping[str, Any],
    snrs: Sequence[float | None] = (None,),
    *,
    noisy_targets: bool = False,
    seed: int = 0,
    align: bool = False,
    label: str | None = None,
) -> list[Result]:
    """A result for each data set, SNR and predictor, in that order. A `label` draws a progress bar.

    `dataset` is one of ours or anything that `as_dataset` takes, or a dict of those by name.
    `forecasters` is a list, or a dict by name, of anything that `load_predictor` takes.

    Noise goes on the history, relative to each user's power on the antennas, snapshots and
    subcarriers that aren't all zero. `noisy_targets` puts as much on the targets too, as LLM4CP
    does. Users whose history or target is all zero are left out. With `align`, every predictor
    gets the noisy history after `ck.align`.
    """
    if isinstance(forecasters, str) or not isinstance(forecasters, Sequence | Mapping):
        forecasters = [forecasters]
    if not forecasters:
        raise InputError("there is nothing to score: name at least one predictor")
    results = []
    for name, data in (dataset if isinstance(dataset, Mapping) else {"": dataset}).items():
        data = as_dataset(data)
        if isinstance(forecasters, Mapping):
            fitted = [replace(fit(each, data), name=str(key)) for key, each in forecasters.items()]
        else:
            fitted = [fit(each, data) for each in forecasters]
        groups = Groups(data)
        measured, levels = _measure_all(
            data, groups, fitted, snrs, noisy_targets, seed, align, label
        )
        for i, snr in enumerate(snrs):
            alike = [
                _result(each.name, snr, data, {key: v[i, j] for key, v in measured.items()}, levels)
                for j, each in enumerate(fitted)
            ]
            first = alike[0]
            alike[1:] = [
                replace(r, difference=r.minus(first), against=first.model) for r in alike[1:]
            ]
            results += [
                replace(result, data=str(name), sum_rate=_sum_rate(groups, i, j))
                for j, result in enumerate(alike)
            ]
    return results


def fit(model: Any, dataset: Dataset, **engine: Any) -> Forecaster:
    """`load_predictor` for that data's shape and band."""
    if not isinstance(model, Forecaster):
        sizes = dataset.history, dataset.horizon, dataset.subcarriers
        model = load_predictor(model, *sizes, antennas=dataset.antennas, **engine)
    check_band(model.name, model.other_band, dataset.other_band)
    return model


def _measure_all(
    dataset: Dataset,
    groups: Groups,
    forecasters: Sequence[Forecaster],
    snrs: Sequence[float | None],
    noisy_targets: bool,
    seed: int,
    align: bool,
    label: str | None,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each measure `[SNR, predictor, sample, ...]`, and each sample's level: 0 if it is silent."""
    # One array for each: small ones kept from each block would pin the freed heap.
    measured: dict[str, np.ndarray] = {}
    shape = (len(snrs), len(forecasters), len(dataset))
    levels = np.zeros(len(dataset))
    adds_noise = any(snr is not None for snr in snrs)
    for block in dataset.blocks(label):
        # At unit power no square leaves fp32's range, whatever the file's units.
        history, scale = normalise(torch.tensor(block.history), axes=3)
        target, target_scale = normalise(torch.tensor(block.target), axes=3)
        levels[block.start : block.stop] = (scale.double() * target_scale).flatten().numpy()
        to_target_units = scale / target_scale
        generator = seeded_generator(seed, block.start)
        noise = _noise_for(history, generator) if adds_noise else 0
        target_noise = _noise_for(target, generator) if noisy_targets else 0
        members = groups.members(block.start, levels[block.start : block.stop] > 0)
        channel = target[members]
        groups.add("perfect", channel, channel)
        for i, snr in enumerate(snrs):
            level = 0 if snr is None else 10 ** (-snr / 20)
            seen = history.add(noise, alpha=level)
            seen = alignment.align(seen) if align else seen
            truth = target.add(target_noise, alpha=level) if noisy_targets else target
            groups.add((i, "stale"), last_present(seen[members]).expand_as(channel), channel)
            for j, forecaster in enumerate(forecasters):
                prediction = forecaster(seen) * to_target_units
                groups.add((i, j), prediction[members], channel)
                for name, values in measure(prediction, truth).items():
                    if name not in measured:
                        measured[name] = np.empty(shape + values.shape[1:], np.float32)
                    measured[name][i, j, block.start : block.stop] = values.numpy()
    if not levels.any():
        raise InputError("there is nothing to score: every user's history or target is all zero")
    return measured, levels


def _sum_rate(groups: Groups, snr: int, predictor: int) -> SumRate | None:
    rates = groups.mean_rates((snr, predictor), (snr, "stale"), "perfect")
    return SumRate(groups.size, *rates) if rates else None


def _result(
    model: str,
    snr: float | None,
    dataset: Dataset,
    measured: Mapping[str, np.ndarray],
    levels: np.ndarray,
) -> Result:
    audible = levels > 0
    rows = {name: values[audible] for name, values in measured.items()}
    if not all(np.isfinite(values).all() for values in rows.values()):
        raise InputError(f"{model} predicts NaN or Inf on this data")
    groups = {} if dataset.speeds is None else group_speeds(dataset.speeds[audible])
    by_speed = {speed: _average(rows, members) for speed, members in groups.items()}
    mean = _average(rows, slice(None))
    users = independent_groups(dataset)[audible]
    errors = Errors(rows["nmse_by_step"].mean(1, np.float64), users, levels)
    _, low, high = estimate(errors.nmse, users)
    nmse = Estimate(mean.nmse, low and max(low, 0.0), high)
    return Result(model, snr, mean, by_speed, nmse, errors=errors)


def group_speeds(speeds: np.ndarray) -> dict[float, np.ndarray]:
    """A mask of users for each speed. Many different speeds are rounded to a few round ones."""
    if len(np.unique(speeds)) > MOST_SPEED_GROUPS:
        least = float(np.ptp(speeds)) / (MOST_SPEED_GROUPS - 1)
        decade = 10.0 ** math.floor(math.log10(least))
        width = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)
        speeds = np.round(speeds / width) * width
    return {round(float(speed), 6): speeds == speed for speed in np.unique(speeds)}


def _noise_for(channel: Tensor, generator: torch.Generator) -> Tensor:
    """A lost snapshot stays lost, and doesn't thin out the user's power."""
    present = (torch.view_as_real(channel) != 0).any(1, keepdim=True).any((3, 4))[..., None]
    share = present.float().mean(2, keepdim=True).clamp(min=1e-9)
    weights = live_weights(channel) * (present / share.sqrt())
    return white_noise(channel.shape, generator).mul_(weights)


def _average(rows: Mapping[str, np.ndarray], members: np.ndarray | slice) -> Scores:
    means = {name: values[members].mean(0, np.float64).tolist() for name, values in rows.items()}
    nmse = sum(means["nmse_by_step"]) / len(means["nmse_by_step"])
    users = len(rows["nmse_by_step"][members])
    return Scores(users, nmse, metrics.decibels(nmse) if nmse else None, **means)
