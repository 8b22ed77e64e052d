"""Trains the `doppler` weights on simulated users, and compares them with the other predictors.

python -m bench.study.doppler train
python -m bench.study.doppler check
python -m bench.study.doppler score [FILE]
"""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor

from channelkan_fast.catalog import load_predictor
from channelkan_fast.core import checkpoint
from channelkan_fast.core.console import print_table, track
from channelkan_fast.data.noise import quick_noise, seeded_generator
from channelkan_fast.data.opening import open_dataset
from channelkan_fast.data.simulate import Scenario
from channelkan_fast.evaluation import plots
from channelkan_fast.evaluation.metrics import nmse
from channelkan_fast.inference.predictor import Predictor
from channelkan_fast.models.doppler import DopplerKAN

from .doppler_cells import CHECKED_SPEEDS, Cell, checked_cells, training_cell, with_ports
from .doppler_training import calibrate, fit
from .shipped import RESULTS, ROOT

CHECKED_SNRS = (0, 10, 18, 30, 40)
CHECK_SEED = 100_000  # far from those of the training cells
# The most NMSE allowed in any cell, as a share of each other predictor's.
LIMITS = {"ar": 1.0, "hold": 1.0, "uma-array": 1.05}
CALIBRATED = 0.9  # the least share of the users whose expected error is within 3 dB
LOST = 5  # of 16 snapshots
USERS_IN_A_TRAINING_CELL = 6

Predictors = Mapping[str, Callable[[Any], Any]]
app = click.Group(context_settings={"show_default": True})
work_option = click.option("--work", type=Path, default="build/doppler", help="Keeps the users.")
model_option = click.option("--model", default="doppler")


@app.command()
@work_option
@click.option("--out", type=Path, default=checkpoint.SHIPPED["doppler"])
@click.option("--cells", default=1200, help="Random scenarios to draw users from.")
@click.option("--steps", default=10_000)
def train(work: Path, out: Path, cells: int, steps: int) -> None:
    """Simulate random cells, and train on them from scratch."""
    seeds = track(range(cells), "Simulating")
    pool = [training_cell(n).cached_users(USERS_IN_A_TRAINING_CELL, n, work) for n in seeds]
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # saturated units make many, and they are slow
    model = DopplerKAN()
    fit(model, pool, steps, rate=4e-3, seed=0)
    calibrate(model, pool, users=steps // 2, steps=steps // 2, seed=1)
    model.save(out)


def others(subcarriers: int) -> Predictors:
    """Each other predictor that takes 16 snapshots of that many subcarriers."""
    names = [name for name in LIMITS if name != "uma-array" or subcarriers == 48]
    return {name: load_predictor(name, 16, 4, subcarriers) for name in names}


def with_noise(history: Tensor, snr_db: int) -> np.ndarray:
    level = history.abs().square().mean((1, 2, 3), keepdim=True).sqrt() * 10 ** (-snr_db / 20)
    noise = quick_noise(history.shape, seeded_generator(CHECK_SEED, snr_db))
    return (history + level * noise).numpy()


def errors(models: Predictors, history: np.ndarray, target: Tensor) -> dict[str, Tensor]:
    """Each predictor's NMSE for each user."""
    return {name: nmse(torch.as_tensor(model(history)), target) for name, model in models.items()}


@app.command()
@work_option
@model_option
@click.option("--users", default=12, help="Users at each speed of each scenario.")
@click.option("--out", type=Path, default=RESULTS / "doppler.json")
@click.option("--plot", type=Path, default=ROOT / "docs/figures/calibration.png")
def check(work: Path, model: str, users: int, out: Path, plot: Path) -> None:
    """Score fresh users in every cell of the grid; fail if another predictor wins any."""
    results: list[dict[str, Any]] = []
    ours, rows, expected, found = Predictor(model), [], [], []
    for seed, cell in enumerate(track(checked_cells(), "Checking"), start=CHECK_SEED):
        history, target = cell.cached_users(users * len(CHECKED_SPEEDS), seed, work)
        models, first = others(cell.scenario.subcarriers), len(results)
        for snr_db in CHECKED_SNRS:
            heard = with_noise(history, snr_db)
            channel, error = map(torch.from_numpy, ours.forecast(heard))
            found.append(nmse(channel, target))
            expected.append(error.mean(-1))
            scores = {"doppler": found[-1], "expected": expected[-1]} | errors(
                models, heard, target
            )
            for turn, speed in enumerate(CHECKED_SPEEDS):
                place = {"scenario": str(cell), "snr_db": snr_db, "speed_kmh": speed}
                means = {name: e[turn :: len(CHECKED_SPEEDS)].mean() for name, e in scores.items()}
                results.append(place | {name: float(f"{m:.4g}") for name, m in means.items()})
        worst = {name: max(r["doppler"] / r[name] for r in results[first:]) for name in models}
        rows.append([str(cell), *(f"{worst[n]:.2f}" if n in worst else "" for n in LIMITS)])
    out.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")
    print_table("NMSE over each other predictor's, at its worst", ["scenario", *LIMITS], rows)
    within = draw_calibration(torch.cat(expected), torch.cat(found), plot)
    print(f"The expected error is within 3 dB for {within:.1%} of the users.")
    failures = [r for r in results if not meets_limits(r)]
    print(*failures, f"Over a limit in {len(failures)} of {len(results)} cells.", sep="\n")
    sys.exit(bool(failures) or within < CALIBRATED)


def draw_calibration(expected: Tensor, found: Tensor, path: Path) -> float:
    """Returns the share of the users whose expected NMSE is within 3 dB of the true one."""
    levels = [10 * each.log10().numpy() for each in (expected, found)]
    ends = np.array([-65, 3])
    with plots.figure_at(path, 5.6, 4.6) as figure:
        axes = figure.add_subplot(xlabel="Expected NMSE (dB)", ylabel="True NMSE (dB)")
        cells = axes.hexbin(*levels, gridsize=70, bins="log", extent=(*ends, *ends), cmap="Blues")
        for margin in (-3, 3):
            axes.plot(ends, ends + margin, color="black", linestyle=":", linewidth=1)
        figure.colorbar(cells, label="Users", format="{x:g}")
    return float((abs(levels[0] - levels[1]) <= 3).mean())


def meets_limits(result: Mapping[str, Any]) -> bool:
    return all(result["doppler"] <= LIMITS[name] * result[name] for name in LIMITS.keys() & result)


@app.command()
@click.argument("file", type=Path, required=False)
@work_option
@model_option
def score(file: Path | None, work: Path, model: str) -> None:
    """Compare with `ar` on a file's users and their first ports, or on a simulated wide cell."""
    if file is None:
        wide = Scenario("15", carrier_ghz=3.5, subcarriers=273, spacing_khz=360, period_ms=5)
        history, target = Cell(with_ports(wide, 64)).cached_users(60, CHECK_SEED - 1, work)
    else:
        data = open_dataset(file)
        history, target = map(torch.tensor, data.read(0, len(data)))
    models: Predictors = {"doppler": Predictor(model), **others(history.shape[-1])}
    rows = []
    antennas = history.shape[1]
    cases = [(antennas, snr_db) for snr_db in (0, 10, 18, 30)]
    for ports, snr_db in cases + [(ports, 18) for ports in (8, 4, 2, 1) if ports < antennas]:
        scores = errors(models, with_noise(history[:, :ports], snr_db), target[:, :ports])
        share = scores["doppler"].mean() / scores["ar"].mean()
        means = [f"{each.mean():.4f}" for each in scores.values()]
        rows.append([str(ports), str(snr_db), *means, f"{share:.3f}"])
    print_table("NMSE", ["ports", "dB", *models, "share of ar's"], rows)
    print_table(
        "NMSE at 18 dB", ["snapshots", "doppler"], shortened(models["doppler"], history, target)
    )


def shortened(predict: Callable[[Any], Any], history: Tensor, target: Tensor) -> list[list[str]]:
    """The error from the last few snapshots, and with some before the last one lost."""
    heard, steps = with_noise(history, 18), history.shape[2]
    places = np.tile(np.arange(steps - 1), (len(heard), 1))
    is_lost = np.random.default_rng(CHECK_SEED).permuted(places, axis=1) < LOST
    lossy = heard * ~np.pad(is_lost, [(0, 0), (0, 1)])[:, None, :, None]
    histories = {f"the last {n}": heard[:, :, -n:] for n in (1, 2, 4, 8, steps)}
    return [
        [name, f"{nmse(torch.as_tensor(predict(each)), target).mean():.4f}"]
        for name, each in (histories | {f"{LOST} lost": lossy}).items()
    ]


if __name__ == "__main__":
    app()
