"""`channelkan evaluate`."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..catalog import UNTRAINED, Forecaster, ShapeMismatch, check_band, load_predictor
from ..core import checkpoint
from ..core.console import note
from ..core.errors import InputError
from ..core.kinds import Kind
from ..core.paths import atomic_output
from ..data import Dataset, FileOptions, open_dataset
from .options import DATA_HELP, backend_option, device_option, file_options, precision_option
from .outputs import claim_outputs
from .tables import print_results

if TYPE_CHECKING:
    from ..evaluation import Result

REPORT_VERSION = 1
MAX_SNR = 200
HOPELESS_NMSE = 0.9


@click.command(epilog=DATA_HELP)
@click.argument("data", type=Path)
@click.option(
    "--model",
    multiple=True,
    show_default="doppler, if it fits the data",
    help="A checkpoint, doppler, uma-array, ar or hold; repeat it to compare several.",
)
@click.option(
    "--snr",
    multiple=True,
    default=["inf"],
    help="Add noise to the history at these dB, such as 18 or 0,10,inf.",
)
@click.option("--noisy-targets", is_flag=True, help="Add noise to the targets too, as LLM4CP does.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option("--out", type=Path, help="Write the JSON to this file.")
@click.option("--plot", type=Path, help="Draw a .png, .svg or .pdf plot.")
@click.option("--seed", default=0, help="The seed of the noise.")
@device_option
@precision_option
@backend_option
@file_options
def evaluate(
    data: Path,
    files: FileOptions,
    model: Sequence[str],
    snr: Sequence[str],
    noisy_targets: bool,
    as_json: bool,
    out: Path | None,
    plot: Path | None,
    seed: int,
    **engine: str,
) -> None:
    """Score models on a data set, always beside hold and ar."""
    snrs = parse_snrs(snr)
    if noisy_targets and snrs == [None]:
        raise InputError("--noisy-targets adds noise at the history's SNR: pass --snr 18 too")
    if out and plot and out.resolve() == plot.resolve():
        raise InputError("--out and --plot name one file, and each needs its own")

    from .. import evaluation

    trained = [name for name in model if name not in UNTRAINED]
    for config in (checkpoint.read(name).config for name in trained):
        if not config.any_shape:  # the first of these decides
            files = files.sized(config.history, config.horizon)
    dataset = open_dataset(data, files)
    note(dataset.summary)
    if dataset.other_band:
        note("The targets are in another band: hold and ar predict the history's own band.")
    forecasters = _load(model, dataset, **engine)
    with claim_outputs({Kind.REPORT: out, Kind.PLOT: plot}, [*dataset.paths, *map(Path, trained)]):
        results = evaluation.evaluate(
            dataset, forecasters, snrs, noisy_targets=noisy_targets, seed=seed, label="Evaluating"
        )
        report = {
            "format_version": REPORT_VERSION,
            "data": str(data),
            "noisy_targets": noisy_targets,
            "seed": seed,
            "results": [result.as_json() for result in results],
        }
        text = json.dumps(report, indent=2)
        _explain(results, dataset)
        if as_json:
            print(text)
        else:
            print_results(results)
        if plot:
            from ..evaluation.plots import plot_results

            plot_results(results, plot)
        if out:
            with atomic_output(out, Kind.REPORT) as scratch:
                scratch.write_text(text + "\n")


def note_if_unpredictable(best_nmse: float) -> None:
    if best_nmse > HOPELESS_NMSE:
        note(
            "Nothing here does much better than predicting zero, whose NMSE is 1: "
            "`channelkan inspect DATA` may say why."
        )


def _explain(results: list["Result"], dataset: Dataset) -> None:
    """Notes on figures that could mislead."""
    if silent := len(dataset) - results[0].mean.users:
        note(f"Left out {silent:,} samples whose history or target is all zero.")
    if dataset.antennas == 1:
        note("SGCS, SE and BER judge a beam's direction: with one antenna they say nothing.")
    note_if_unpredictable(min(result.mean.nmse for result in results))


def parse_snrs(texts: Sequence[str]) -> list[float | None]:
    """The different levels in dB, in order; None stands for `inf`, no noise."""
    levels: list[float | None] = []
    for text in ",".join(texts).split(","):
        try:
            level = float(text)
        except ValueError:
            level = math.nan
        if not (abs(level) <= MAX_SNR or level == math.inf):
            raise InputError(f"--snr takes dB from -{MAX_SNR} to {MAX_SNR}, or inf, not {text!r}")
        levels.append(None if level == math.inf else level)
    return list(dict.fromkeys(levels))


def _load(asked: Sequence[str], dataset: Dataset, **engine: Any) -> list[Forecaster]:
    """The models asked for, which must fit the data, then those shown by default that do."""
    sizes = dataset.history, dataset.horizon, dataset.subcarriers
    loaded = {}
    for name in dict.fromkeys([*(asked or [checkpoint.DEFAULT_MODEL]), *UNTRAINED]):
        try:
            forecaster = load_predictor(name, *sizes, antennas=dataset.antennas, **engine)
            check_band(name, forecaster.other_band, dataset.other_band)
            loaded[name] = forecaster
        except ShapeMismatch as error:
            if name in asked:
                raise
            note(f"Going on without {name}: {error}.")
    labels = [forecaster.name for forecaster in loaded.values()]
    return [
        forecaster if labels.count(forecaster.name) == 1 else replace(forecaster, name=name)
        for name, forecaster in loaded.items()
    ]
