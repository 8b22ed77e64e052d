"""`channelkan predict`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ..catalog import UNTRAINED, ShapeMismatch, file_of, load_predictor
from ..core import limits
from ..core.checkpoint import DEFAULT_MODEL
from ..core.config import Config
from ..core.console import note
from ..core.errors import InputError
from ..core.paths import check_not_input
from ..data.files.layout import find_layout
from ..data.files.options import FileOptions
from ..data.files.pairing import find_target, paired_names
from ..data.opening import last_snapshots, open_channel, with_other_readings
from ..data.quality.screening import check_order
from ..data.storage.tracks import Tracks
from ..inference import alignment
from .options import (
    DATA_HELP,
    align_option,
    backend_option,
    device_option,
    history_options,
    precision_option,
)


@click.command(epilog=DATA_HELP)
@click.argument("data", type=Path)
@click.option("--out", type=Path, required=True, help="The .npy, .mat or .h5 file to write.")
@click.option(
    "--model",
    default=DEFAULT_MODEL,
    help="A checkpoint, doppler, uma-array, ar, hold or package.module:factory[@weights].",
)
@click.option(
    "--ahead",
    help="For doppler: the instants to predict, in periods after the last, such as 0.5,1.",
)
@align_option
@device_option
@precision_option
@backend_option
@history_options
def predict(
    data: Path,
    files: FileOptions,
    out: Path,
    model: str,
    ahead: str | None,
    align: bool,
    **engine: Any,
) -> None:
    """Predict the next snapshots, in the input's units and layout."""
    from ..data.files.writing import check_output_kind
    from ..data.predicting import write_predictions

    instants = None if ahead is None else _parse_instants(ahead, files)
    check_output_kind(out)
    variable, beside = open_channel(data, files)
    check_not_input(out, file_of(model), *(file for each in beside for file in each.files))
    _check_not_paired(out, variable.path)
    layout, target = find_layout(variable, files.axes), None
    with suppress(InputError):  # targets aren't needed here, but their shape shows the time axis
        target = find_target(variable, beside, files) if layout.assumed else None
    check_order(variable, layout, target)
    note(f"Reading {variable} as {layout}")
    first = Tracks(variable, layout, range(1), files.subcarriers)

    history = files.history or min(layout.steps, limits.MAX_HISTORY)
    if model in UNTRAINED and not Config.horizon < layout.steps <= limits.MAX_HISTORY:
        history = files.history or Config.history  # no history file: the window that evaluate cuts
    try:
        forecaster = load_predictor(
            model,
            history,
            files.horizon,
            first.subcarriers,
            antennas=first.antennas,
            ahead=instants,
            **engine,
        )
    except ShapeMismatch as error:
        raise with_other_readings(str(error), variable, layout) from error
    past = last_snapshots(variable, layout, forecaster.history, files)
    run = (lambda history: forecaster(alignment.align(history))) if align else forecaster
    shape = write_predictions(past, run, forecaster.horizon, out)
    band = ", in the other band (FDD)" if forecaster.other_band else ""
    what = (
        f"{ahead} periods after" if instants else f"the {forecaster.horizon} snapshots that follow"
    )
    source = f"from {forecaster.name}{band}"
    note(f"Wrote {shape} to {out}: {what} the last {forecaster.history}, {source}")


def _parse_instants(text: str, files: FileOptions) -> list[float]:
    if files.horizon:
        raise InputError("--ahead and --horizon each choose what to predict: pass one")
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"--ahead takes numbers such as 0.5,1, not {text!r}") from error


def _check_not_paired(out: Path, history: Path) -> None:
    """Even if there is no such file yet: `evaluate` would score a prediction against itself."""
    paired = paired_names(history, fdd=False) + paired_names(history, fdd=True)
    for name in (out, out.resolve()):
        if name.name.lower() in paired and name.parent.resolve() == history.parent.resolve():
            raise InputError(f"{out} is the name of the targets of {history}: choose another name")
