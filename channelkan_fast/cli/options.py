"""The options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..data.files.options import FileOptions

Command = Callable[..., None]

DATA_HELP = "DATA is a .mat, HDF5, .npy, .npz or .pt file, or a folder with one history file."

device_option = click.option("--device", default="cpu", help="cpu, cuda or cuda:N.")
precision_option = click.option("--precision", default="fp32", help="fp32 or bf16.")
backend_option = click.option(
    "--backend", default="auto", help="auto, native, triton or reference."
)
align_option = click.option(
    "--align",
    is_flag=True,
    help="Take out each sounding's own gain, phase and timing first. doppler always does.",
)

_HISTORY_OPTIONS: dict[str, dict[str, Any]] = {
    "variable": {"help": "The array to read, where the file has several."},
    "axes": {
        "help": "Its axes in order, such as time,subcarrier,antenna. The names are sample, speed, "
        "antenna, time, subcarrier and complex (real and imaginary parts)."
    },
    "subcarriers": {
        "help": "The subcarriers to keep, as half-open ranges from 0, such as 6:32,33:59."
    },
    "iq_offset": {
        "type": float,
        "help": "The stored value that means zero in unsigned I and Q, such as 128.",
    },
    "as_is": {
        "is_flag": True,
        "help": "Go on even if a sample shows junk subcarriers, a noise floor or an offset.",
    },
    "history": {
        "type": int,
        "help": "Snapshots to predict from. By default the model's or the file's, else 16.",
    },
    "horizon": {
        "type": int,
        "help": "Snapshots to predict. By default the model's or the file's, else 4.",
    },
}
_TARGET_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {
        "type": Path,
        "help": "The file with the targets, if its name doesn't follow from the history file's.",
    },
    "target_variable": {"help": "The array with the targets."},
    "no_targets": {
        "is_flag": True,
        "help": "Look for no targets, and cut the array into windows.",
    },
    "fdd": {
        "is_flag": True,
        "help": "The targets are in another band; finds LLM4CP's H_D_pre files.",
    },
}


def _gather_files(options: dict[str, dict[str, Any]], command: Command) -> Command:
    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        files = FileOptions(**{name: values.pop(name) for name in options})
        command(files=files, **values)

    for name, settings in reversed(options.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(gathered)
    return gathered


def file_options(command: Command) -> Command:
    """Adds the options that say how to read a data file, and passes them on as `files`."""
    return _gather_files(_HISTORY_OPTIONS | _TARGET_OPTIONS, command)


def history_options(command: Command) -> Command:
    """`file_options` for a command that reads no targets."""
    return _gather_files(_HISTORY_OPTIONS, command)
