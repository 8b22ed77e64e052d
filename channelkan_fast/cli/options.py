"""The options that say how to read a data file, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..data.options import FileOptions

__all__ = ["DataPath", "FileOptions", "with_file_options"]

DataPath = Annotated[
    Path,
    typer.Argument(
        help="A .mat, HDF5, .npy, .npz or .pt file, or a folder with one history file.",
        show_default=False,
    ),
]

_HELP = {
    "variable": "The array to read, where the file has several.",
    "axes": "Its axes in order, such as time,subcarrier,antenna. The names are sample, speed, "
    "antenna, time, subcarrier and complex (real and imaginary parts).",
    "subcarriers": "The subcarriers to keep, as half-open ranges from 0, such as 6:32,33:59.",
    "target": "The file with the targets, if its name doesn't follow from the history file's.",
    "target_variable": "The array with the targets.",
    "fdd": "The targets are in another band; finds LLM4CP's H_D_pre files.",
    "history": "Snapshots to predict from. By default the model's or the file's, else 16.",
    "horizon": "Snapshots to predict. By default the model's or the file's, else 4.",
}
_TARGET_OPTIONS = ("target", "target_variable", "fdd")

Command = Callable[..., None]


def _expand_files(command: Command, names: list[str]) -> Command:
    fields = inspect.signature(FileOptions).parameters
    added = []
    for name in names:
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, help=_HELP[name], rich_help_panel="Reading the file")
        annotation: Any = Annotated[fields[name].annotation, option]
        added.append(
            fields[name].replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
        )

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        files = FileOptions(**{name: values.pop(name) for name in names})
        command(files=files, **values)

    own = inspect.signature(command).parameters
    parameters = [parameter for name, parameter in own.items() if name != "files"] + added
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def with_file_options(command: Command) -> Command:
    """Turns the command's `files: FileOptions` parameter into one option for each field."""
    return _expand_files(command, list(_HELP))


def with_history_options(command: Command) -> Command:
    """`with_file_options` for a command that reads no targets."""
    return _expand_files(command, [name for name in _HELP if name not in _TARGET_OPTIONS])
