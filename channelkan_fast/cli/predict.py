"""`channelkan predict`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import limits
from ..config import Config
from ..console import notes, printable
from ..data.layout import find_layout
from ..data.opening import last_snapshots, open_channel, with_other_readings
from ..data.tracks import Tracks
from ..paths import check_not_input
from .options import DataPath, FileOptions, with_history_options


@with_history_options
def predict(
    data: DataPath,
    files: FileOptions,
    out: Annotated[Path, typer.Option(help="The .npy, .mat or .h5 file to write.")],
    model: Annotated[str, typer.Option(help="A checkpoint, uma-array, ar or hold.")] = "uma-array",
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    precision: Annotated[str, typer.Option(help="fp32 or bf16.")] = "fp32",
    backend: Annotated[str, typer.Option(help="auto, native, triton or reference.")] = "auto",
) -> None:
    """Predict the snapshots that follow each history, in the input's units and layout."""
    from ..data.predicting import write_predictions
    from ..data.writing import check_output_kind

    check_output_kind(out)
    variable, _ = open_channel(data, files)
    check_not_input(out, variable.path, Path(model))
    layout = find_layout(variable, files.axes)
    notes.print(printable(f"Reading {variable} as {layout}"))
    subcarriers = Tracks(variable, layout, range(1), files.subcarriers).subcarriers

    from ..catalog import ShapeMismatch, load_predictor

    history = files.history or min(layout.steps, limits.MAX_HISTORY)
    if model in ("ar", "hold") and not Config.horizon < layout.steps <= limits.MAX_HISTORY:
        history = files.history or Config.history  # no history file: the window that evaluate cuts
    engine = {"device": device, "precision": precision, "backend": backend}
    try:
        forecaster = load_predictor(model, history, files.horizon, subcarriers, **engine)
    except ShapeMismatch as error:
        raise with_other_readings(str(error), layout, files) from error
    past = last_snapshots(variable, layout, forecaster.history, files)
    shape = write_predictions(past, forecaster, forecaster.horizon, out)
    notes.print(
        printable(
            f"Wrote {shape} to {out}: the {forecaster.horizon} snapshots that follow the last "
            f"{forecaster.history}, from {forecaster.name}"
        )
    )
