"""Finding the history in a file or folder."""

from pathlib import Path

from ...core.errors import InputError
from .containers import READERS
from .naming import is_history, is_target
from .variable import UNREAD_TYPES, Variable


def data_files(folder: Path) -> list[Path]:
    """Hidden files aren't data: macOS leaves a `._` twin of each file that it copies."""
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in READERS)


def history_file(path: Path) -> Path:
    """`path`, or the one history file in it if it is a folder."""
    if not path.is_dir():
        return path
    files = data_files(path)
    histories = [file for file in files if is_history(file.stem)] or files
    if len(histories) != 1:
        found = ", ".join(file.name for file in histories[:8]) or "no data file"
        raise InputError(f"{path} is a folder with {found}: name one file")
    return histories[0]


def choose(path: Path, variables: list[Variable], name: str | None, option: str) -> Variable:
    """The variable called `name`, or else the only one that can be the channel."""
    if name is not None:
        for variable in variables:
            if name.lstrip("/") in (variable.name, variable.name.replace("/", ".")):
                return variable
        raise InputError(f"{path} has no variable {name!r}; it has {listed(variables)}")
    if len(variables) == 1:
        return variables[0]
    arrays = [variable for variable in variables if sum(n > 1 for n in variable.shape) > 1]
    channels = [variable for variable in arrays if variable.is_complex]
    # One that can't be read may be the channel too, and then its own error says why.
    unread = [variable for variable in variables if variable.type_name in UNREAD_TYPES]
    reals = [] if channels else [variable for variable in arrays if variable.is_real]
    choices = [[variable for variable in channels if variable.name.lower() == path.stem.lower()]]
    if option == "--variable":
        choices.append([variable for variable in channels + unread if is_history(variable.name)])
        choices.append([v for v in channels if not is_target(v.name)] or unread[:1])
    choices.append(channels or unread[:1] or reals)
    for choice in choices:
        if len(choice) == 1:
            return choice[0]
    if channels:
        raise InputError(
            f"{path} has several complex arrays, {listed(channels)}: choose one with {option}"
        )
    raise InputError(
        f"{path} has no complex array; it has {listed(variables)}. Save the channel as one, or "
        f"name an array with a real/imaginary axis with {option} and --axes"
    )


def listed(variables: list[Variable]) -> str:
    names = [f"{variable.name!r} {variable.shape}" for variable in variables[:8]]
    return ", ".join(names + ["..."] * (len(variables) > 8)) or "no arrays"
