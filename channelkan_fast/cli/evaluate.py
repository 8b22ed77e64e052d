"""`channelkan evaluate`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..catalog import UNTRAINED, Forecaster, ShapeMismatch, file_of, fixed_sizes
from ..core import checkpoint
from ..core.console import note
from ..core.errors import InputError
from ..core.kinds import Kind
from ..data import Dataset, FileOptions, open_dataset
from .options import (
    DATA_HELP,
    align_option,
    backend_option,
    device_option,
    file_options,
    precision_option,
)
from .outputs import claim_outputs

if TYPE_CHECKING:
    from ..evaluation import Result

MAX_SNR = 200
HOPELESS_NMSE = 0.9


@click.command(epilog=f"{DATA_HELP} Several become the columns of one table.")
@click.argument("data", type=Path, nargs=-1, required=True)
@click.option(
    "--model",
    multiple=True,
    show_default="doppler, if it fits the data",
    help="A checkpoint, doppler, uma-array, ar, hold or package.module:factory[@weights]. "
    "Repeat it to compare several with the first.",
)
@click.option(
    "--snr",
    multiple=True,
    default=["inf"],
    help="Add noise to the history at these dB, such as 18 or 0,10,inf.",
)
@click.option("--noisy-targets", is_flag=True, help="Add noise to the targets too, as LLM4CP does.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option("--out", type=Path, multiple=True, help="Write a .json, .csv or .tex file.")
@click.option("--plot", type=Path, help="Draw a .png, .svg or .pdf plot.")
@click.option("--seed", default=0, help="The seed of the noise.")
@align_option
@device_option
@precision_option
@backend_option
@file_options
def evaluate(
    data: Sequence[Path],
    files: FileOptions,
    model: Sequence[str],
    snr: Sequence[str],
    noisy_targets: bool,
    as_json: bool,
    out: Sequence[Path],
    plot: Path | None,
    seed: int,
    align: bool,
    **engine: str,
) -> None:
    """Score models on data sets, always beside hold and ar."""
    snrs = parse_snrs(snr)
    if noisy_targets and snrs == [None]:
        raise InputError("--noisy-targets adds noise at the history's SNR: pass --snr 18 too")

    from .. import evaluation
    from ..evaluation import reports

    for sizes in filter(None, map(fixed_sizes, model)):  # the first of these decides
        files = files.sized(*sizes)
    datasets = {str(path): open_dataset(path, files) for path in dict.fromkeys(data)}
    forecasters = {name: _load(model, dataset, **engine) for name, dataset in datasets.items()}
    inputs = [*map(file_of, model), *(path for each in datasets.values() for path in each.paths)]
    with claim_outputs([(Kind.PLOT, plot), *((Kind.REPORT, path) for path in out)], inputs):
        settings: dict[str, Any] = {"noisy_targets": noisy_targets, "seed": seed, "align": align}
        results = []
        for name, dataset in datasets.items():
            scored = evaluation.evaluate(
                {name: dataset}, forecasters[name], snrs, label="Evaluating", **settings
            )
            _explain(scored, dataset)
            results += scored
        if as_json:
            print(reports.as_json(results, **settings))
        else:
            evaluation.print_results(results)
        if plot:
            from ..evaluation.plots import plot_results

            plot_results(results, plot)
        for path in out:
            reports.write_report(results, path, **settings)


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
    best = min(result.mean.nmse for result in results)
    if best > HOPELESS_NMSE and any((r.mean.retimed_nmse or 0) < 0.5 for r in results):
        note(
            "The NMSE is ruled by a phase or timing that all antennas share, which a precoder "
            "doesn't need: judge by the aligned and retimed NMSE."
        )
    else:
        note_if_unpredictable(best)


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
    from ..evaluation.scoring import fit

    note(dataset.summary)
    if dataset.other_band:
        note("The targets are in another band: hold and ar predict the history's own band.")
    loaded = {}
    for name in dict.fromkeys([*(asked or [checkpoint.DEFAULT_MODEL]), *UNTRAINED]):
        try:
            loaded[name] = fit(name, dataset, **engine)
        except ShapeMismatch as error:
            if name in asked:
                raise
            note(f"Going on without {name}: {error}.")
    labels = [forecaster.name for forecaster in loaded.values()]
    return [
        forecaster if labels.count(forecaster.name) == 1 else replace(forecaster, name=name)
        for name, forecaster in loaded.items()
    ]
