"""`channelkan train`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ..config import Config
from ..console import notes, printable
from ..errors import InputError
from ..paths import check_not_input
from .evaluate import note_if_unpredictable, parse_snrs
from .options import FileOptions, with_file_options

SIZES = ("history", "horizon", "subcarriers")


def _of_model(text: str, default: str | bool = False, *flags: str) -> Any:
    return typer.Option(*flags, help=text, show_default=default, rich_help_panel="The model")


def _of_recipe(text: str, default: str | bool = True) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="The recipe")


@with_file_options
def train(
    data: Annotated[
        list[Path],
        typer.Argument(help="Data files or folders; batches come from each in turn."),
    ],
    files: FileOptions,
    out: Annotated[Path, typer.Option(help="The checkpoint to write.")] = Path("model.safetensors"),
    preset: Annotated[str | None, _of_model("array or paper.", "array")] = None,
    changes: Annotated[
        list[str] | None,
        _of_model("Change a Config field, such as kan=false or channels=[48,48].", False, "--set"),
    ] = None,
    baseline: Annotated[
        str | None, _of_model("Train rnn, lstm, gru, cnn, transformer or wiener instead.")
    ] = None,
    init: Annotated[str | None, _of_model("Fine-tune this checkpoint, or uma-array.")] = None,
    steps: Annotated[int, _of_recipe("Optimiser steps.")] = 5000,
    batch: Annotated[int | None, _of_recipe("Links in a step.", "128 for array, else 64")] = None,
    rate: Annotated[float | None, _of_recipe("The peak rate.", "3e-3; 1e-3 with --init")] = None,
    snr: Annotated[str, _of_recipe("The noise on the history: LOW:HIGH dB, or inf.")] = "5:30",
    loss: Annotated[str, _of_recipe("nmse, or db to weigh easy and hard users alike.")] = "nmse",
    optimiser: Annotated[str, _of_recipe("adam, or soap to learn more from each step.")] = "adam",
    validation: Annotated[float, _of_recipe("The share of the users held out.")] = 0.1,
    seed: Annotated[int, _of_recipe("Decides the first weights, split, batches and noise.")] = 0,
    resume: Annotated[
        bool, typer.Option("--resume/--restart", help="Go on with an interrupted run to --out.")
    ] = True,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    backend: Annotated[str, typer.Option(help="auto, native, triton or reference.")] = "auto",
) -> None:
    """Train a model, shaped by the data, and keep the weights that validate best."""
    if sum(map(bool, (init, baseline, preset or changes))) > 1:
        raise InputError("--init, --baseline and --preset or --set each choose the model: pass one")
    fields, snr_range = _parse_changes(changes or []), _parse_range(snr)

    from .. import training
    from ..architectures import build_model, load_model
    from ..data import open_dataset
    from ..training.processes import join

    model = load_model(init, backend) if init else None
    if model is not None:
        files = files.sized(model.config.history, model.config.horizon)
    opened = {path: open_dataset(path, files) for path in dict.fromkeys(data)}
    datasets = [opened[path] for path in data]  # a file named twice gets two turns
    check_not_input(out, *(path for dataset in datasets for path in dataset.paths))

    sizes = {name: getattr(datasets[0], name) for name in SIZES}
    if model is not None:
        config = model.config
    elif baseline:
        config = Config(**sizes, prior=False)
    else:
        config = Config.preset(preset or "array", **sizes, **fields)
    given = {"batch": batch, "rate": training.FINE_TUNING_RATE if init and rate is None else rate}
    given = {name: value for name, value in given.items() if value is not None}
    recipe = training.Recipe.for_model(
        config, steps=steps, snr=snr_range, loss=loss, optimiser=optimiser, seed=seed, **given
    )
    if model is None:
        model = build_model(baseline or "channelkan", config, backend, seed)

    splits = [dataset.split(validation, seed) for dataset in datasets]
    with join(device) as processes:
        if processes.leads:
            for dataset in opened.values():
                notes.print(dataset.summary)
        outcome = training.train(model, splits, recipe, out, processes=processes, resume=resume)
    if processes.leads:
        best = outcome.validation_loss
        if outcome.best_step == 0:
            notes.print("No step improved on the first weights, so those were kept.")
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


def _parse_changes(changes: list[str]) -> dict[str, Any]:
    defaults = {name: value for name, value in asdict(Config()).items() if name not in SIZES}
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
