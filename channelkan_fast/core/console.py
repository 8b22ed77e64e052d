"""Notes and progress bars. They go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Spells out control characters, so that a name in a file can't drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def track[Item](items: Sequence[Item], label: str | None) -> Iterable[Item]:
    """`items`, behind a progress bar if there are several, a label and a terminal."""
    if label is None or len(items) < 2 or not sys.stderr.isatty():
        return items
    from rich import console, progress

    return progress.track(items, label, console=console.Console(stderr=True), transient=True)
