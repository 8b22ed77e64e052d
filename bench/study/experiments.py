"""The experiments behind the paper's Figures 2 to 4 and Tables I and II."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from channelkan_fast.catalog import UNTRAINED
from channelkan_fast.core import checkpoint
from channelkan_fast.data.noise import seeded_generator, white_noise
from channelkan_fast.reference import normalise
from channelkan_fast.training import Recipe

from ..timing import machine, race
from . import plan
from .runs import Record, Study

TRACED = ("paper", "array", "hold")
TIMED_SECONDS = 0.2


def run_experiments(study: Study) -> Record:
    """Everything that the report shows, as plain data."""
    budget = study.budget
    models = {kind: _train_fairly(study, kind) for kind in plan.COMPARED}
    models |= {kind: study.train(kind, budget.steps, Recipe.rate) for kind in ("wiener", "array")}
    models |= {name: {"run": name, "parameters": 0} for name in UNTRAINED}
    shipped = sum(weight.size for weight in checkpoint.read(plan.SHIPPED).weights.values())
    models[plan.SHIPPED] = {"run": plan.SHIPPED, "parameters": shipped}
    runs = {name: model["run"] for name, model in models.items()}
    for name, run in runs.items():
        models[name]["results"] = [part | {"model": name} for part in study.score(run, plan.SNRS)]
    rate = models["paper"]["recipe"]["rate"]
    ablations = {
        name: [_ablate(study, switches, rate, seed) for seed in plan.SEEDS]
        for name, switches in plan.ABLATIONS.items()
    }
    return {
        "budget": asdict(budget),
        "models": models,
        "ablations": ablations,
        "traces": [_trace(study, runs, speed, snr) for speed, snr in plan.TRACES],
        "latency": study.once("latency", partial(_latency, study, runs)),
        "cpu_minutes": study.cpu_minutes(),
    }


def _train_fairly(study: Study, kind: str) -> Record:
    """Whole runs at the best trial's rate and at lower ones, for as long as validation improves.

    Short trials favour high rates, at which a longer run can stall.
    """

    def loss(steps: int, rate: float) -> float:
        return study.train(kind, steps, rate)["validation_loss"]

    trials = {rate: loss(study.budget.trial_steps, rate) for rate in plan.RATES}
    finals: dict[float, float] = {}
    for rate in plan.RATES[plan.RATES.index(min(trials, key=trials.__getitem__)) :]:
        finals[rate] = loss(study.budget.steps, rate)
        if finals[rate] > min(finals.values()):
            break
    best = study.train(kind, study.budget.steps, min(finals, key=finals.__getitem__))
    return best | {"rate_trials": trials, "rate_finals": finals}


def _ablate(study: Study, switches: Record, rate: float, seed: int) -> Record:
    run = study.train("paper", study.budget.steps, rate, seed, switches)["run"]
    (result,) = study.score(run, [plan.SNR])
    return {key: result[key] for key in ("nmse", "spectral_efficiency", "bit_error_rate")}


def _trace(study: Study, runs: dict[str, str], speed: int, snr: int) -> Record:
    """The real part across the band, at the last step ahead, for one user at that speed."""
    user = int(np.argmax(study.test.speeds == speed))
    history, target = map(torch.from_numpy, study.test.read(user, user + 1))
    history, scale = normalise(history, axes=3)
    noisy = history + 10 ** (-snr / 20) * white_noise(history.shape, seeded_generator(speed, snr))
    futures = {"true": target / scale}
    futures |= {name: study.forecaster(runs[name])(noisy) for name in TRACED}
    curves = {
        name: future[0, 0, -1].real.double().round(decimals=3) for name, future in futures.items()
    }
    return {"speed_kmh": speed, "snr_db": snr, "curves": {n: c.tolist() for n, c in curves.items()}}


def _latency(study: Study, runs: dict[str, str]) -> Record:
    """The median ms for one user, from host memory to host memory, and the machine."""
    one_user = torch.from_numpy(study.test.read(0, 1)[0])

    def on_one_user(run: str) -> Callable[[int], Any]:
        predict = study.forecaster(run)
        return lambda _: predict(one_user)

    timings = race(
        {name: on_one_user(run) for name, run in runs.items()}, TIMED_SECONDS, study.device
    )
    return {
        "ms": {name: timing.p50_ms for name, timing in timings.items()},
        "machine": machine(study.device) | {"sionna-no-rt": version("sionna-no-rt")},
    }
