"""`channelkan export`."""

from pathlib import Path
from typing import Any

import click

from ..core.config import Config
from ..core.console import note
from ..core.errors import InputError
from ..core.paths import check_not_input


@click.command()
@click.option("--out", type=Path, required=True, help="The .onnx file to write.")
@click.option(
    "--model", default="uma-array", help="A ChannelKAN's checkpoint, uma-array, ar or hold."
)
@click.option("--history", type=int, help="For ar and hold: snapshots to predict from, else 16.")
@click.option("--horizon", type=int, help="For ar and hold: snapshots to predict, else 4.")
@click.option("--subcarriers", type=int, help="For ar and hold: how many, else 48.")
def export(out: Path, model: str, **options: int | None) -> None:
    """Write a model as ONNX, checked against the reference."""
    from ..catalog import UNTRAINED, load_model
    from ..export import onnx
    from ..models.channelkan import ChannelKAN

    sizes: dict[str, Any] = {name: size for name, size in options.items() if size is not None}
    if model in UNTRAINED:
        config = Config(**sizes, prior=False)
        error = onnx.export_untrained(model, config, out)
    elif sizes:
        raise InputError(f"--{next(iter(sizes))} is for ar and hold: {model} has its own sizes")
    else:
        check_not_input(out, Path(model))
        loaded = load_model(model)
        if not isinstance(loaded, ChannelKAN):
            raise InputError(
                f"{model} is a {loaded.architecture} model, and export writes only a ChannelKAN, "
                "such as uma-array, or ar or hold"
            )
        error, config = onnx.export(loaded, out), loaded.config
    shape = f"[users, antennas, {config.history}, {config.subcarriers}, 2]"
    note(f"Wrote {out}, which takes {shape}; its relative error is {error:.1e}")
