"""Results as JSON, CSV and LaTeX. A name stays text in each."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any

from ..core.console import printable
from ..core.kinds import LATEX_START, Kind
from ..core.paths import PathLike, atomic_output
from .results import Result, SumRate
from .tables import Table, tables

REPORT_VERSION = 1
_MOST_FLOATS = 16  # LaTeX fails when too many tables wait for a place
_LATEX_TEXT = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*`'"}  # not a row's option, nor a ligature
    | {
        letter: f"\\text{name}{{}}"
        for letter, name in zip(
            "\\~^<>|",
            ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"],
            strict=True,
        )
    }
)


def write_report(results: Sequence[Result], path: PathLike, **settings: Any) -> None:
    """Writes `.csv`, `.tex`, or else JSON, which also records `settings`."""
    writer = {".csv": as_csv, ".tex": as_latex}.get(Path(path).suffix.lower())
    text = writer(results) if writer else as_json(results, **settings) + "\n"
    with atomic_output(path, Kind.REPORT) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def as_json(results: Sequence[Result], **settings: Any) -> str:
    data = list(dict.fromkeys(result.data for result in results))
    start = {"format_version": REPORT_VERSION, "data": data[0] if len(data) == 1 else data}
    return json.dumps(start | settings | {"results": [r.as_json() for r in results]}, indent=2)


def as_csv(results: Sequence[Result]) -> str:
    """A row for each result, followed by one for each of its speeds."""
    rows = []
    for result in results:
        for speed, scores in [(None, result.mean), *result.by_speed.items()]:
            row = {"data": result.data, "model": result.model, "snr_db": result.snr_db}
            row |= {"speed_kmh": speed} | asdict(scores)
            del row["nmse_by_step"]
            if speed is None:
                row |= {"nmse_low": result.nmse.low, "nmse_high": result.nmse.high}
                names = ("against", "difference", "difference_low", "difference_high")
                row |= zip(names, (result.against, *(result.difference or [None] * 3)), strict=True)
                rates = [f"sum_rate_{name}" for name in SumRate._fields]
                row |= zip(rates, result.sum_rate or [None] * len(rates), strict=True)
            row |= {f"nmse_step_{i}": nmse for i, nmse in enumerate(scores.nmse_by_step, start=1)}
            rows.append({name: _spreadsheet_cell(value) for name, value in row.items()})
    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, restval=None, quoting=csv.QUOTE_STRINGS)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _spreadsheet_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # no formula


def as_latex(results: Sequence[Result]) -> str:
    """The terminal's tables, to `\\input` in a document that loads booktabs."""
    groups = batched(map(_latex_table, tables(results)), _MOST_FLOATS)
    return f"{LATEX_START}; it needs booktabs.\n" + "\\clearpage\n".join(map("\n".join, groups))


def _latex_table(table: Table) -> str:
    def text(cell: str) -> str:
        return printable(cell).translate(_LATEX_TEXT).replace("--", "-{}-")

    def line(name: str, *cells: str) -> str:
        return " & ".join([text(name), *cells]) + r" \\"

    corner, *headers = table.headers
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * len(headers)}}}",
        r"\toprule",
        line(corner, *map(text, headers)),
        r"\midrule",
        *(line(name, *(cell.replace("-", "$-$") for cell in cells)) for name, *cells in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
        "",
    ]
    return "\n".join(lines)
