"""What the name of a file or a variable says about its part: a history, or its targets."""

import re

# How a history's name becomes its targets': in this project's files, CSI-4CAST's and LLM4CP's.
_TARGET_WORD_FOR = {"history": "target", "hist": "pred", "his": "pre"}
_HISTORY_WORD = re.compile(rf"(?<![a-z])({'|'.join(_TARGET_WORD_FOR)})(?![a-z])", re.IGNORECASE)
_HISTORY_WORDS = {*_TARGET_WORD_FOR, "histories", "past", "input", "inputs"}
# `pred` isn't one: but for a `hist` beside it, it may well name a prediction.
_TARGET_WORDS = {"target", "targets", "future", "futures", "label", "labels", "truth"}


def is_history(name: str) -> bool:
    return bool(_HISTORY_WORD.search(name))


def is_target(name: str) -> bool:
    return bool(_words(name) & _TARGET_WORDS)


def is_downlink(name: str) -> bool:
    is_fdd_target = is_target(name) and re.search(r"(?i)_fdd$", name)
    return bool(is_fdd_target or re.search(r"(?i)(?<![a-z])H_D_", name))


def target_names(history: str, fdd: bool) -> list[str]:
    """What the targets of a file or variable with that name are called, the likeliest first."""
    name, count = _HISTORY_WORD.subn(lambda word: _TARGET_WORD_FOR[word[0].lower()], history)
    if not count:
        return []
    if "H_U_" in name.upper():
        return [re.sub("(?i)H_U_", "H_D_", name) if fdd else name]
    return [f"{name}_fdd", name] if fdd else [name, f"{name}_fdd"]


def subject(name: str) -> set[str]:
    """The words that a history and its targets share: `run` and `1` in `run1/history`."""
    return _words(name) - _HISTORY_WORDS - _TARGET_WORDS - {"fdd", "ground"}


def group(name: str) -> str:
    """The group or struct that a variable lies in, with its closing slash."""
    return name[: name.rfind("/") + 1]


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)}
