"""`channelkan train`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..catalog import PRESETS, SIZES, build_model, fixed_sizes, load_model, load_own, preset_config
from ..core.config import Config
from ..core.console import note, printable
from ..core.errors import InputError
from ..core.factories import Factory
from ..core.paths import check_not_input
from ..data import FileOptions, open_dataset
from .evaluate import note_if_unpredictable, parse_snrs
from .options import DATA_HELP, align_option, backend_option, device_option, file_options


@click.command(epilog=f"{DATA_HELP} With several, batches come from each in turn.")
@click.argument("data", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, default="model.safetensors", help="The checkpoint to write.")
@click.option("--preset", show_default="array", help="array, paper or doppler.")
@click.option(
    "--set",
    "changes",
    multiple=True,
    help="Change a field of the preset, such as kan=false or channels=[48,48].",
)
@click.option("--baseline", help="Train rnn, lstm, gru, cnn, transformer or wiener instead.")
@click.option("--model", "own", help="Train package.module:factory instead; add @weights to go on.")
@click.option("--init", help="Fine-tune this checkpoint, doppler or uma-array.")
@click.option("--steps", default=5000, help="Optimiser steps.")
@click.option(
    "--batch", type=int, show_default="128 for array and doppler, else 64", help="Links in a step."
)
@click.option("--rate", type=float, show_default="3e-3; 1e-3 with --init", help="The peak rate.")
@click.option("--snr", default="5:30", help="The noise on the history: LOW:HIGH dB, or inf.")
@click.option("--loss", default="nmse", help="nmse, or db to weigh easy and hard users alike.")
@click.option("--optimiser", default="soap", help="soap or adam.")
@click.option("--validation", default=0.1, help="The share of the users held out.")
@click.option("--seed", default=0, help="Decides the first weights, split, batches and noise.")
@click.option("--resume/--restart", default=True, help="Go on with an interrupted run to --out.")
@align_option
@device_option
@backend_option
@file_options
def train(
    data: Sequence[Path],
    files: FileOptions,
    out: Path,
    preset: str | None,
    changes: Sequence[str],
    baseline: str | None,
    own: str | None,
    init: str | None,
    steps: int,
    batch: int | None,
    rate: float | None,
    snr: str,
    loss: str,
    optimiser: str,
    validation: float,
    seed: int,
    resume: bool,
    align: bool,
    device: str,
    backend: str,
) -> None:
    """Train a model of the data's shape, and keep its best weights."""
    if sum(map(bool, (init, own, baseline, preset or changes))) > 1:
        raise InputError(
            "--init, --model, --baseline and --preset or --set each choose the model: pass one"
        )
    factory = Factory.parse(own)
    if own and not factory:
        raise InputError(f"--model takes package.module:factory: to fine-tune {own}, use --init")
    preset = preset or "array"
    fields, snr_range = _parse_changes(changes, preset), _parse_range(snr)
    if baseline in PRESETS:
        raise InputError(f"{baseline} is a preset, not a baseline: pass --preset {baseline}")

    from .. import training
    from ..training.processes import join

    if (start := init or own) and (fixed := fixed_sizes(start)):
        files = files.sized(*fixed)
    opened = {path: open_dataset(path, files) for path in dict.fromkeys(data)}
    datasets = [opened[path] for path in data]  # a file named twice gets two turns
    check_not_input(out, *(path for dataset in datasets for path in dataset.paths))

    sizes = {name: getattr(datasets[0], name) for name in SIZES}
    if factory:
        model = load_own(factory, Config(**sizes, prior=False), datasets[0].antennas, seed)
    elif init:
        model = load_model(init, backend)
    elif baseline:
        model = build_model(baseline, Config(**sizes, prior=False), backend, seed)
    else:
        model = build_model(*preset_config(preset, **sizes, **fields), backend, seed)
    if rate is None and (init or (factory and factory.weights)):
        rate = training.FINE_TUNING_RATE
    given = {"batch": batch, "rate": rate, "optimiser": optimiser}
    given = {name: value for name, value in given.items() if value is not None}
    recipe = training.Recipe.for_model(
        model.config, steps=steps, snr=snr_range, loss=loss, seed=seed, **given
    )

    splits = [dataset.split(validation, seed) for dataset in datasets]
    if align:
        splits = [(training.aligned(part), training.aligned(held_out)) for part, held_out in splits]
    with join(device) as processes:
        if processes.leads:
            for dataset in opened.values():
                note(dataset.summary)
        outcome = training.train(model, splits, recipe, out, processes=processes, resume=resume)
    if processes.leads:
        best = outcome.validation_loss
        note_if_unpredictable(10 ** (best / 10) if loss == "db" else best)
        score = recipe.describe_loss(best)
        print(printable(f"Wrote {out}: step {outcome.best_step:,}, validation NMSE {score}"))


def _parse_range(text: str) -> tuple[float, float] | None:
    levels = parse_snrs(text.split(":"))
    if levels == [None]:
        return None
    low, high = levels[0], levels[-1]
    if low is None or high is None or len(levels) > 2 or "," in text:
        raise InputError(f"--snr takes one level, LOW:HIGH or inf, not {text!r}")
    return low, high


def _parse_changes(changes: Sequence[str], preset: str) -> dict[str, Any]:
    _, config = preset_config(preset)
    defaults = {name: value for name, value in asdict(config).items() if name not in SIZES}
    fields = {}
    for change in changes:
        name, _, text = change.partition("=")
        if name not in defaults:
            raise InputError(f"--set can't change {name!r}: choose from {', '.join(defaults)}")
        try:
            fields[name] = text if isinstance(defaults[name], str) else json.loads(text.lower())
        except ValueError as error:
            example = json.dumps(defaults[name], separators=(",", ":"))
            raise InputError(
                f"--set {name} takes a value such as {example}, not {text!r}"
            ) from error
    return fields
