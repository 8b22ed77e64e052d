"""Finding the history in a file or folder, and the targets that go with it."""

import re
from pathlib import Path

from ..errors import InputError
from .containers import READERS, list_variables
from .options import FileOptions
from .variable import Variable

SPEED_VARIABLE = "speed_kmh"

# How a history's name becomes its targets': in this project's files, CSI-4CAST's and LLM4CP's.
_TARGET_WORDS = {"history": "target", "hist": "pred", "his": "pre"}
_HISTORY_WORD = re.compile(rf"(?<![a-z])({'|'.join(_TARGET_WORDS)})(?![a-z])", re.IGNORECASE)


def history_file(path: Path) -> Path:
    """`path`, or the one history file in it if it is a folder."""
    if not path.is_dir():
        return path
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in READERS)
    histories = [file for file in files if _HISTORY_WORD.search(file.stem)] or files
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
        raise InputError(f"{path} has no variable {name!r}; it has {_listed(variables)}")
    if len(variables) == 1:
        return variables[0]
    arrays = [variable for variable in variables if sum(n > 1 for n in variable.shape) > 1]
    channels = [variable for variable in arrays if variable.is_complex]
    histories = [variable for variable in channels if _HISTORY_WORD.search(variable.name)]
    choices = [
        [variable for variable in channels if variable.name.lower() == path.stem.lower()],
        histories if option == "--variable" else [],
        channels or [variable for variable in arrays if variable.is_real],
    ]
    for choice in choices:
        if len(choice) == 1:
            return choice[0]
    if channels:
        raise InputError(
            f"{path} has several complex arrays, {_listed(channels)}: choose one with {option}"
        )
    raise InputError(
        f"{path} has no complex array; it has {_listed(variables)}. Save the channel as one, or "
        f"name an array with a real/imaginary axis with {option} and --axes"
    )


def _listed(variables: list[Variable]) -> str:
    names = [f"{variable.name!r} {variable.shape}" for variable in variables[:8]]
    return ", ".join(names + ["..."] * (len(variables) > 8)) or "no arrays"


def target_names(history: str, fdd: bool) -> list[str]:
    """What the targets of a file or variable with that name are called, the likeliest first."""
    name, count = _HISTORY_WORD.subn(lambda word: _TARGET_WORDS[word[0].lower()], history)
    if not count:
        return []
    if "H_U_" in name.upper():
        return [re.sub("(?i)H_U_", "H_D_", name) if fdd else name]
    return [f"{name}_fdd", name] if fdd else [name, f"{name}_fdd"]


def find_target(history: Variable, beside: list[Variable], options: FileOptions) -> Variable | None:
    """The targets: where the options say, beside the history, or in the file named to match."""
    path, name = history.path, options.target_variable
    wanted = [name.lower() for name in target_names(history.name, options.fdd)]

    def named_to_match(variables: list[Variable]) -> Variable | None:
        return next((v for name in wanted for v in variables if v.name.lower() == name), None)

    def within(file: Path) -> Variable:
        variables = list_variables(Path(file))
        namesake = next((v for v in variables if v.name == history.name), None)
        if name is None and (match := named_to_match(variables) or namesake):
            return match
        return choose(file, variables, name, "--target-variable")

    if options.target is not None:
        return within(options.target)
    if name is None and (match := named_to_match(beside)):
        return match
    if name is None or all(variable.name != name for variable in beside):
        for stem in target_names(path.stem, options.fdd):
            for file in sorted(path.parent.iterdir()):
                if file.name.lower() == (stem + path.suffix).lower():
                    return within(file)
    return None if name is None else within(path)


def in_other_band(history: Variable, target: Variable) -> bool:
    """Whether the names mark an uplink history with downlink targets."""

    def is_downlink(variable: Variable) -> bool:
        names = (variable.name, variable.path.stem)
        return any(re.search(r"(?i)(?<![a-z])H_D_|target_fdd$", name) for name in names)

    return is_downlink(target) and not is_downlink(history)
