"""The experiments behind the paper's Figures 2 to 4 and Tables I and II."""

import platform
import re
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from channelkan_fast.cli.demo import median_ms
from channelkan_fast.noise import seeded_generator, white_noise
from channelkan_fast.reference import normalise

from . import plan
from .runs import Record, Study

STALLED = 0.7


def run_experiments(study: Study) -> Record:
    """Everything that the report shows, as plain data."""
    budget = study.budget
    models = {kind: _train_fairly(study, kind) for kind in plan.COMPARED}
    models["paper-long"] = study.train("paper-long", "paper", budget.long_steps)
    for kind in ("wiener", "array"):
        models[kind] = study.train(kind, kind, budget.steps)
    models |= {"ar": {"parameters": 0}, "hold": {"parameters": 0}}
    for name, model in models.items():
        model["results"] = study.score(name, plan.SNRS)
    ablations = {
        name: [_ablate(study, name, seed) for seed in plan.SEEDS] for name in plan.ABLATIONS
    }
    return {
        "budget": asdict(budget),
        "models": models,
        "ablations": ablations,
        "traces": [_trace(study, speed, snr) for speed, snr in plan.TRACES],
        "latency": study.once("latency", partial(_latency, study, list(models))),
        "cpu_minutes": study.cpu_minutes(),
    }


def _train_fairly(study: Study, kind: str) -> Record:
    """At the rate of its best trial; one rate lower if the whole run gains little on that trial.

    Short trials favour high rates, at which a recurrent network can stall later.
    """
    trials, rate, steps = study.rate_trials(kind), study.best_rate(kind), study.budget.steps
    run = study.train(kind, kind, steps, rate=rate)
    lower = [other for other in plan.RATES if other < rate]
    if lower and run["validation_loss"] > STALLED * trials[rate]:
        run = study.train(kind, kind, steps, suffix="-again", rate=max(lower))
    return run | {"rate_trials": trials}


def _ablate(study: Study, ablation: str, seed: int) -> Record:
    switches = plan.ABLATIONS[ablation]
    name = "-".join(["ablation", *switches, str(seed)])
    steps, rate = study.budget.ablation_steps, study.best_rate("paper")
    study.train(name, "paper", steps, switches, rate=rate, seed=seed)
    (result,) = study.score(name, [plan.SNR])
    return {key: result[key] for key in ("nmse", "spectral_efficiency", "bit_error_rate")}


def _trace(study: Study, speed: int, snr: int) -> Record:
    """The real part across the band, at the last step ahead, for one user at that speed."""
    user = int(np.argmax(study.test.speeds == speed))
    history, target = map(torch.from_numpy, study.test.read(user, user + 1))
    history, scale = normalise(history, axes=3)
    noisy = history + 10 ** (-snr / 20) * white_noise(history.shape, seeded_generator(speed, snr))
    futures = {"true": target / scale}
    futures |= {name: study.forecaster(name)(noisy) for name in ("paper-long", "array", "hold")}
    curves = {
        name: future[0, 0, -1].real.double().round(decimals=3) for name, future in futures.items()
    }
    return {"speed_kmh": speed, "snr_db": snr, "curves": {n: c.tolist() for n, c in curves.items()}}


def _latency(study: Study, names: list[str]) -> Record:
    """The median ms for one user, from host memory to host memory, and the machine."""
    one_user = torch.from_numpy(study.test.read(0, 1)[0])
    return {
        "ms": {name: median_ms(study.forecaster(name), one_user) for name in names},
        "hardware": _hardware(study.device),
        "threads": torch.get_num_threads(),
        "versions": {name: version(name) for name in ("channelkan-fast", "torch", "sionna-no-rt")},
    }


def _hardware(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.*)", listing.read_text())
    return named[1] if named else platform.machine()
