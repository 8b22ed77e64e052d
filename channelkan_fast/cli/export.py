"""`channelkan export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..console import notes, printable
from ..paths import check_not_input


def export(
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    model: Annotated[str, typer.Option(help="A checkpoint, or uma-array.")] = "uma-array",
) -> None:
    """Write a model as ONNX, checked in ONNX Runtime against the reference."""
    from ..export import export as write_onnx
    from ..model import ChannelKAN

    check_not_input(out, Path(model))
    loaded = ChannelKAN.load(model)
    error, config = write_onnx(loaded, out), loaded.config
    shape = f"[users, antennas, {config.history}, {config.subcarriers}, 2]"
    notes.print(printable(f"Wrote {out}, which takes {shape}; its relative error is {error:.1e}"))
