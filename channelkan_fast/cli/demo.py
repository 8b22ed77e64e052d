"""`channelkan demo`."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..core.console import note, print_table, printable
from ..core.kinds import Kind
from .outputs import claim_outputs

SNR = 18.0
TEST_SPEEDS = ",".join(str(speed) for speed in range(10, 101, 10))
TIMED_CALLS = 50


@click.command()
@click.option(
    "--out", type=Path, default="demo-output", help="The folder for the model and the plot."
)
@click.option(
    "--users", type=click.IntRange(10), default=1000, help="Users to simulate for training."
)
@click.option("--steps", type=click.IntRange(1), default=2000, help="Training steps.")
def demo(out: Path, users: int, steps: int) -> None:
    """Simulate users, then train, evaluate and time a model."""
    import torch

    from ..catalog import build_model, load_predictor
    from ..core.config import Config
    from ..data.simulate import Scenario, simulate
    from ..evaluation import evaluate
    from ..evaluation.plots import plot_results
    from ..evaluation.tables import SCORE_HEADERS, score_cells
    from ..training import NothingLearned, Recipe, train

    out.mkdir(parents=True, exist_ok=True)
    weights, plot = out / "demo.safetensors", out / "nmse.png"
    claims = claim_outputs([(Kind.CHECKPOINT, weights), (Kind.PLOT, plot)], [])
    click.get_current_context().with_resource(claims)
    config = Config.preset("array")
    sizes = config.history, config.horizon, config.subcarriers

    note(f"1/3 Simulating {users:,} users in a 3GPP urban macro cell, at 10-100 km/h")
    data = simulate(users, Scenario(), seed=0)
    test = simulate(max(10, users // 50 * 10), Scenario(speed=TEST_SPEEDS), seed=1)

    note(f"2/3 Training the array preset for {steps:,} steps")
    recipe = Recipe.for_model(config, steps=steps)
    model = build_model("channelkan", config)
    names: list[str | Path] = ["doppler", "uma-array", "ar", "hold"]
    try:
        train(model, [data.split(0.1, 0)], recipe, weights, resume=False)
        names.insert(0, weights)
    except NothingLearned:
        note("That was too short to learn anything, so there is no new model: give it more --steps")

    note(f"3/3 Evaluating on {len(test):,} other users, and timing")
    forecasters = [load_predictor(name, *sizes) for name in names]
    results = evaluate(test, forecasters, [SNR], label="Evaluating")
    plot_results(results, plot)
    one_user = torch.from_numpy(test.read(0, 1)[0])
    rows = []
    for name, fused, result in zip(names, forecasters, results, strict=True):
        plain = load_predictor(name, *sizes, backend="reference")
        latencies = [f"{median_ms(run, one_user):.3f}" for run in (fused, plain)]
        rows.append([result.model, *score_cells(result.mean), *latencies])

    print_table(
        f"Accuracy at {SNR:g} dB; median ms for one user of {test.antennas} ports "
        f"on {torch.get_num_threads()} threads",
        ["model", *SCORE_HEADERS, "ms", "ms, plain torch"],
        rows,
    )
    saved = f", and the model {weights}" if weights in names else ""
    print(printable(f"The plot is {plot}{saved}."))


def median_ms(run: Callable[[Any], Any], argument: Any) -> float:
    seconds = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        run(argument)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)
