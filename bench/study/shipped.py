"""Trains `uma-array` on simulated users, and compares it with `ar` wherever it claims to work.

python -m bench.study.shipped train
python -m bench.study.shipped check
"""

import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any, Literal

import click

from channelkan_fast.catalog import load_predictor
from channelkan_fast.core.console import print_table, track
from channelkan_fast.data.simulate import Scenario, simulate, simulate_to_file
from channelkan_fast.evaluation import evaluate

ROOT = Path(__file__).parents[2]
WEIGHTS = ROOT / "channelkan_fast" / "weights" / "uma-array.safetensors"
RESULTS = Path(__file__).parent / "results"

ANTENNAS: list[Literal["directional", "omni"]] = ["directional", "omni"]
# Rows, columns and polarisations: 4, 8, 16, 32 and 64 ports.
PANELS = [(1, 2, 2), (2, 2, 2), (4, 4, 1), (4, 4, 2), (4, 8, 2)]
# Training reaches a little past the speeds and SNRs that are checked: a fit is worst at its edges.
TRAINED_SPEEDS = ",".join(map(str, [0, 0, 2, *range(5, 140, 5)]))
RECIPE = ["--optimiser=soap", "--loss=db", "--snr=0:40", "--batch=256"]
CHECKED_SPEEDS = "0,3,10,30,60,90,120"
CHECKED_SNRS = (0, 10, 18, 25, 35)
CHECK_SEED = 3000  # far from those of the training files

app = click.Group(context_settings={"show_default": True})


def scenarios(speed: str) -> list[Scenario]:
    return [
        Scenario(speed, rows=rows, columns=columns, polarisations=ways, antenna=antenna, los=los)
        for los, antenna, (rows, columns, ways) in product((False, True), ANTENNAS, PANELS)
    ]


def describe(scenario: Scenario) -> str:
    return f"{'los' if scenario.los else 'nlos'}-{scenario.antenna}-{scenario.antennas}"


def simulated_files(sources: list[tuple[Scenario, int, int]], work: Path) -> list[str]:
    """A file for each scenario and its users, named once for each of its turns, evenly spread."""
    places: list[tuple[float, Path]] = []
    for seed, (scenario, users, turns) in enumerate(sources, start=100):
        path = work / f"{describe(scenario)}-ports-{users}-users.h5"
        if not path.exists():
            simulate_to_file(path, users, scenario, seed)
        places += [((turn + seed / len(sources) % 1) / turns, path) for turn in range(turns)]
    return [str(path) for _, path in sorted(places)]


@app.command()
@click.option("--work", type=Path, default="build/shipped", help="The folder for 12 GB of data.")
@click.option("--out", type=Path, default=WEIGHTS)
@click.option("--users", default=1000, help="Users in each scenario.")
@click.option("--steps", default=40_000)
def train(work: Path, out: Path, users: int, steps: int) -> None:
    """Simulate each scenario, then run `channelkan train` on them all. It resumes."""
    work.mkdir(parents=True, exist_ok=True)
    # Users and turns. `ar` is hardest to beat on large arrays, and the paper's set-up matters most.
    mix = [(each, users, 2 if each.antennas >= 32 else 1) for each in scenarios(TRAINED_SPEEDS)]
    mix.append((Scenario("10:120"), 4 * users, 12))
    # Slow users are soon far ahead of `ar`, so the second stage dwells on fast ones.
    fast = [(each, 2 * users, 3) for each in scenarios("60:140") if each.antennas >= 32]
    fast.append((Scenario("50:120"), 6 * users, 24))
    start: list[str] = []
    for stage, (sources, rate) in enumerate([(mix, 2e-3), (mix + fast, 1.5e-3)], start=1):
        weights = work / f"stage-{stage}-{users}-users-{steps}-steps.safetensors"
        if not weights.exists():
            command = [sys.executable, "-m", "channelkan_fast", "train", *RECIPE, *start]
            options = [f"--rate={rate}", f"--steps={steps}", f"--out={weights}"]
            subprocess.run([*command, *simulated_files(sources, work), *options], check=True)
        start = [f"--init={weights}"]
    shutil.copyfile(weights, out)


@app.command()
@click.option("--model", default="uma-array")
@click.option("--users", default=100, help="Users at each speed of each scenario.")
@click.option("--seed", default=CHECK_SEED)
@click.option("--out", type=Path, default=RESULTS / "uma-array.json")
def check(model: str, users: int, seed: int, out: Path) -> None:
    """Score fresh users in every cell of the grid; fail if `ar` is better in any."""
    cells: list[dict[str, Any]] = []
    count = users * len(CHECKED_SPEEDS.split(","))
    for offset, scenario in enumerate(track(scenarios(CHECKED_SPEEDS), "Checking")):
        sizes = scenario.history, scenario.horizon, scenario.subcarriers
        pair = [load_predictor(name, *sizes) for name in (model, "ar")]
        results = evaluate(simulate(count, scenario, seed + offset), pair, CHECKED_SNRS)
        for ours, theirs in zip(results[::2], results[1::2], strict=True):
            for speed, scores in ours.by_speed.items():
                place = {"scenario": describe(scenario), "snr_db": ours.snr_db, "speed_kmh": speed}
                both = {"nmse": scores.nmse, "ar": theirs.by_speed[speed].nmse}
                cells.append(place | {name: float(f"{nmse:.4g}") for name, nmse in both.items()})
    out.write_text("[\n" + ",\n".join(map(json.dumps, cells)) + "\n]\n")

    rows = []
    for name in dict.fromkeys(cell["scenario"] for cell in cells):
        ratios = [
            [c["nmse"] / c["ar"] for c in cells if (c["scenario"], c["snr_db"]) == (name, snr)]
            for snr in CHECKED_SNRS
        ]
        rows.append([name, *(f"{min(each):.2f}-{max(each):.2f}" for each in ratios)])
    headers = ["scenario", *(f"{snr} dB" for snr in CHECKED_SNRS)]
    print_table("NMSE over ar's, from the best speed to the worst", headers, rows)
    worse = sum(cell["nmse"] > cell["ar"] for cell in cells)
    print(f"Worse than ar in {worse} of {len(cells)} cells.")
    sys.exit(worse > 0)


if __name__ == "__main__":
    app()
