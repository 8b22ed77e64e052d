"""Tables on stdout. Notes and progress bars go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Spells out control characters, so that a name in a file can't drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(printable(header), justify="right" if i else "left")
        for i, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # So wide that no figure is ever cut short; the table takes only what it needs.
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    console.print(printable(title), style="bold")
    console.print(table, "")


def track[Item](items: Sequence[Item], label: str | None) -> Iterable[Item]:
    """`items`, behind a progress bar if there are several, a label and a terminal."""
    if label is None or len(items) < 2 or not sys.stderr.isatty():
        return items
    from rich import console, progress

    return progress.track(items, label, console=console.Console(stderr=True), transient=True)
