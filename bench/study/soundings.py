"""What a radio's impairments cost the default model, in accuracy and in time.

python -m bench.study.soundings check
python -m bench.study.soundings time
python -m bench.study.soundings measured FILE
"""

import json
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor

from channelkan_fast.core.console import print_table, track
from channelkan_fast.core.soundings import last_present
from channelkan_fast.data import FileOptions, open_dataset
from channelkan_fast.data.noise import seeded_generator, white_noise
from channelkan_fast.data.simulate import Scenario, simulate
from channelkan_fast.data.simulate.impairments import impair
from channelkan_fast.evaluation import evaluate
from channelkan_fast.evaluation.precoding import aligned_nmse, sum_rate
from channelkan_fast.inference.alignment import align
from channelkan_fast.inference.predictor import Predictor

from .doppler_cells import with_ports
from .shipped import RESULTS

SEED = 200_000  # far from those that the weights and the alignment's constants have seen
MOST_OVER_CLEAN, FEWEST_PORTS = 1.3, 8
GAIN, PHASE, TIMING = {"gain_db": 2.6}, {"phase_deg": 180}, {"timing_taps": 1}
IMPAIRMENTS: dict[str, dict[str, Any]] = {
    "all": GAIN | PHASE | TIMING,
    "gain": GAIN,
    "phase": PHASE,
    "timing": TIMING,
    "small": {"phase_deg": 5, "timing_taps": 0.1, "gain_step_db": 3},
    "offset": {"carrier_offset_hz": 730},
    "drift": {"drift_taps": 0.05},
}
OMNI = Scenario(antenna="omni")
PEDESTRIAN = replace(
    OMNI, speed="3", carrier_ghz=3.5, subcarriers=273, spacing_khz=360, period_ms=10
)
# Each with its SNR in dB.
CELLS = {
    "UMa": (Scenario(), 18),
    "omni": (OMNI, 18),
    "omni, 3 dB": (OMNI, 3),
    "omni, 30 dB": (OMNI, 30),
    "line of sight": (replace(OMNI, los=True), 18),
    "0-3 km/h, 30 dB": (replace(OMNI, speed="0:3"), 30),
    "15 km/h, 5 ms": (replace(OMNI, speed="15", carrier_ghz=3.5, period_ms=5), 18),
    "3 km/h, 273 x 360 kHz": (PEDESTRIAN, 18),
    "UMi": (replace(OMNI, channel="umi"), 18),
    "RMa": (replace(OMNI, channel="rma"), 18),
    "CDL-C": (replace(OMNI, channel="cdl-c"), 18),
    "48 x 30 kHz": (replace(OMNI, spacing_khz=30), 18),
    "8 ports": (with_ports(OMNI, 8), 18),
    "8 ports, 12 subcarriers": (replace(with_ports(OMNI, 8), subcarriers=12), 18),
    "2 ports": (with_ports(OMNI, 2), 18),
    "1 port": (with_ports(OMNI, 1), 18),
}

app = click.Group(context_settings={"show_default": True})


def noisy_users(scenario: Scenario, snr_db: float, count: int) -> tuple[np.ndarray, Tensor]:
    history, target = map(torch.tensor, simulate(count, scenario, SEED).read(0, count))
    level = history.abs().square().mean((1, 2, 3), keepdim=True).sqrt() * 10 ** (-snr_db / 20)
    return (history + level * white_noise(history.shape, seeded_generator(SEED))).numpy(), target


def impaired(history: np.ndarray, scenario: Scenario, name: str) -> np.ndarray:
    return impair(history, replace(scenario, **IMPAIRMENTS[name]), np.random.default_rng(SEED))


def score_cell(scenario: Scenario, snr_db: float, users: int) -> dict[str, float]:
    """Aligned NMSEs, the share of clean users who are aligned, and sum rates of 8 users."""
    history, target = noisy_users(scenario, snr_db, users)
    model = Predictor()
    futures = {"hold": last_present(history).repeat(target.shape[2], 2), "clean": model(history)}
    futures |= {name: model(impaired(history, scenario, name)) for name in IMPAIRMENTS}
    tensors = {name: torch.from_numpy(future) for name, future in futures.items()}
    scores = {name: aligned_nmse(future, target).mean() for name, future in tensors.items()}
    scores["needless"] = torch.tensor((align(history) != history).any((1, 2, 3)).mean())
    if scenario.antennas >= 32:
        for name in ("hold", "clean", "all", "perfect"):
            groups = (h.unflatten(0, (-1, 8)) for h in (tensors.get(name, target), target))
            scores[f"rate, {name}"] = sum_rate(*groups).mean()
    return {name: float(f"{value:.4g}") for name, value in scores.items()}


@app.command()
@click.option("--groups", default=12, help="Groups of 8 users in each cell.")
@click.option("--out", type=Path, default=RESULTS / "soundings.json")
def check(groups: int, out: Path) -> None:
    """Score fresh users under each impairment; fail if any costs too much."""
    results = {name: score_cell(*CELLS[name], 8 * groups) for name in track([*CELLS], "Checking")}
    out.write_text(json.dumps(results, indent=1) + "\n")
    rows, failures = [], []
    for name, scores in results.items():
        ratios = [f"{scores[each] / scores['clean']:.2f}" for each in [*IMPAIRMENTS, "hold"]]
        rows.append([name, f"{scores['clean']:.4f}", *ratios])
        limit = scores["hold"]
        if CELLS[name][0].antennas >= FEWEST_PORTS:
            limit = min(limit, MOST_OVER_CLEAN * scores["clean"])
        failures += [f"{name}: {each}" for each in IMPAIRMENTS if scores[each] > limit]
    print_table("Aligned NMSE, then as a multiple", ["cell", "clean", *IMPAIRMENTS, "hold"], rows)
    print(*failures, f"Over a limit in {len(failures)} cases.", sep="\n")
    sys.exit(bool(failures))


def seconds(call: Callable[[np.ndarray], Any], users: np.ndarray) -> list[float]:
    return [min(timeit.repeat(partial(call, user), number=1, repeat=2)) for user in users]


@app.command()
@click.option("--users", default=48)
def time(users: int) -> None:
    """Microseconds for each user, at the best of 16 runs."""
    model, rows = Predictor(), []
    for name in ("omni", "8 ports", "8 ports, 12 subcarriers", "1 port", "3 km/h, 273 x 360 kHz"):
        scenario, snr_db = CELLS[name]
        clean, _ = noisy_users(scenario, snr_db, users)
        heard = impaired(clean, scenario, "all")
        # In turns, so that a slow spell of the machine can't fall on one column.
        runs = [
            [seconds(align, clean), seconds(model, clean), seconds(model, heard)] for _ in range(8)
        ]
        rows.append([name, *(f"{1e6 * each:.0f}" for each in np.min(runs, 0).mean(1))])
    print_table("Microseconds", ["cell", "align, clean", "predict, clean", "predict, all"], rows)


@app.command()
@click.argument("file", type=Path)
@click.option("--axes", default="time,subcarrier,antenna,antenna")
def measured(file: Path, axes: str) -> None:
    """Score a recording after the best gain and delay, since each future packet has its own."""
    data = open_dataset(file, FileOptions(axes=axes))
    results = evaluate(data, ["hold", "doppler", "ar"])
    results += evaluate(data, {"ar, aligned": "ar"}, align=True)
    errors = {result.model: result.mean.retimed_nmse or 0 for result in results}
    rows = [[name, f"{e:.4f}", f"{e / errors['hold']:.2f}"] for name, e in errors.items()]
    print_table(f"{len(data):,} windows", ["model", "retimed NMSE", "share of hold's"], rows)


if __name__ == "__main__":
    app()
