"""Evaluation results as tables on stdout."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..core.console import printable

if TYPE_CHECKING:
    from ..evaluation import Result, Scores

SCORE_HEADERS = ["NMSE", "dB", "SGCS", "SE", "BER"]


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = [
        Column(printable(header), justify="right" if i else "left")
        for i, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # So wide that no figure is ever cut short; the table takes only what it needs.
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    console.print(title, style="bold")
    console.print(table, "")


def nmse_cell(nmse: float) -> str:
    return f"{nmse:.4f}" if nmse >= 1e-3 else f"{nmse:.1e}"


def score_cells(scores: "Scores") -> list[str]:
    return [
        nmse_cell(scores.nmse),
        "-inf" if scores.nmse_db is None else f"{scores.nmse_db:.2f}",
        f"{scores.sgcs:.4f}",
        f"{scores.spectral_efficiency:.3f}",
        f"{scores.bit_error_rate:.5f}",
    ]


def print_results(results: Sequence["Result"]) -> None:
    """For each SNR: the NMSE at each speed and step ahead, then every measure's mean."""
    for condition, group in groupby(results, key=lambda result: result.condition):
        alike = list(group)
        names, first = [result.model for result in alike], alike[0]
        if first.by_speed:
            rows = [
                [f"{speed:g}", *(nmse_cell(result.by_speed[speed].nmse) for result in alike)]
                for speed in first.by_speed
            ]
            print_table(f"NMSE by speed, {condition}", ["km/h", *names], rows)
        steps = zip(*(result.mean.nmse_by_step for result in alike), strict=True)
        rows = [[str(ahead), *map(nmse_cell, step)] for ahead, step in enumerate(steps, start=1)]
        print_table(f"NMSE by step ahead, {condition}", ["step", *names], rows)
        rows = [[result.model, *score_cells(result.mean)] for result in alike]
        title = f"Mean over {first.mean.users:,} samples, {condition}"
        print_table(title, ["model", *SCORE_HEADERS], rows)
