"""Notes and progress bars. They go to stderr, so that stdout holds only results."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")

notes = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    """Spells out control characters, so that a name in a file can't drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def track(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """`items`, behind a progress bar if there is a label and stderr is a terminal."""
    if label is None or not notes.is_terminal:
        return items
    import rich.progress

    return rich.progress.track(items, label, total=total, console=notes, transient=True)
