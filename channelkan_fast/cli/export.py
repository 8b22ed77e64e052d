"""`channelkan export`."""

from pathlib import Path

import click

from ..console import note
from ..paths import check_not_input


@click.command()
@click.option("--out", type=Path, required=True, help="The .onnx file to write.")
@click.option("--model", default="uma-array", help="A checkpoint, or uma-array.")
def export(out: Path, model: str) -> None:
    """Write a model as ONNX, checked against the reference."""
    from ..export import export as write_onnx
    from ..model import ChannelKAN

    check_not_input(out, Path(model))
    loaded = ChannelKAN.load(model)
    error, config = write_onnx(loaded, out), loaded.config
    shape = f"[users, antennas, {config.history}, {config.subcarriers}, 2]"
    note(f"Wrote {out}, which takes {shape}; its relative error is {error:.1e}")
