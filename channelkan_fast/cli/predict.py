"""`channelkan predict`."""

from pathlib import Path

import click

from .. import limits
from ..catalog import UNTRAINED, ShapeMismatch, load_predictor
from ..config import Config
from ..console import note
from ..data.layout import find_layout
from ..data.opening import last_snapshots, open_channel, with_other_readings
from ..data.options import FileOptions
from ..data.tracks import Tracks
from ..paths import check_not_input
from .options import DATA_HELP, backend_option, device_option, history_options, precision_option


@click.command(epilog=DATA_HELP)
@click.argument("data", type=Path)
@click.option("--out", type=Path, required=True, help="The .npy, .mat or .h5 file to write.")
@click.option("--model", default="uma-array", help="A checkpoint, uma-array, ar or hold.")
@device_option
@precision_option
@backend_option
@history_options
def predict(data: Path, files: FileOptions, out: Path, model: str, **engine: str) -> None:
    """Predict the next snapshots, in the input's units and layout."""
    from ..data.predicting import write_predictions
    from ..data.writing import check_output_kind

    check_output_kind(out)
    variable, _ = open_channel(data, files)
    check_not_input(out, variable.path, Path(model))
    layout = find_layout(variable, files.axes)
    note(f"Reading {variable} as {layout}")
    subcarriers = Tracks(variable, layout, range(1), files.subcarriers).subcarriers

    history = files.history or min(layout.steps, limits.MAX_HISTORY)
    if model in UNTRAINED and not Config.horizon < layout.steps <= limits.MAX_HISTORY:
        history = files.history or Config.history  # no history file: the window that evaluate cuts
    try:
        forecaster = load_predictor(model, history, files.horizon, subcarriers, **engine)
    except ShapeMismatch as error:
        raise with_other_readings(str(error), layout, files) from error
    past = last_snapshots(variable, layout, forecaster.history, files)
    shape = write_predictions(past, forecaster, forecaster.horizon, out)
    note(
        f"Wrote {shape} to {out}: the {forecaster.horizon} snapshots that follow the last "
        f"{forecaster.history}, from {forecaster.name}"
    )
