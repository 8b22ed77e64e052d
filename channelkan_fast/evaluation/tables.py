"""Results as tables, for the terminal and for LaTeX."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..core.console import print_table
from .intervals import Estimate
from .results import Result, Scores

SCORE_HEADERS = ["NMSE", "dB", "SGCS", "SE", "BER"]
ABSENT = "-"


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def nmse_cell(nmse: float) -> str:
    return f"{nmse:.4f}" if abs(nmse) >= 1e-3 else f"{nmse:.1e}"


def score_cells(scores: Scores) -> list[str]:
    return [
        nmse_cell(scores.nmse),
        "-inf" if scores.nmse_db is None else f"{scores.nmse_db:.2f}",
        f"{scores.sgcs:.4f}",
        f"{scores.spectral_efficiency:.3f}",
        f"{scores.bit_error_rate:.5f}",
    ]


def print_results(results: Sequence[Result]) -> None:
    for table in tables(results):
        print_table(*table)


def tables(results: Sequence[Result]) -> Iterator[Table]:
    """For each SNR: each data set by itself, then all of them side by side."""
    several = len({result.data for result in results}) > 1
    for condition in dict.fromkeys(result.condition for result in results):
        alike = [result for result in results if result.condition == condition]
        columns = {data: list(group) for data, group in groupby(alike, lambda r: r.data)}
        for data, column in columns.items():
            yield from _details(column, f"{data}, {condition}" if several else condition)
        yield _side_by_side(f"NMSE [95% interval], {condition}", columns, lambda r: r.nmse)
        for first in dict.fromkeys(r.against for r in alike if r.difference):
            title = f"NMSE less that of {first} [paired 95% interval], {condition}"
            paired = {data: [r for r in rs if r.against == first] for data, rs in columns.items()}
            yield _side_by_side(title, paired, lambda r: r.difference)


def _details(results: Sequence[Result], condition: str) -> Iterator[Table]:
    names, first = [result.model for result in results], results[0]
    if first.by_speed:
        rows = [
            [f"{speed:g}", *(nmse_cell(result.by_speed[speed].nmse) for result in results)]
            for speed in first.by_speed
        ]
        yield Table(f"NMSE by speed, {condition}", ["km/h", *names], rows)
    steps = zip(*(result.mean.nmse_by_step for result in results), strict=True)
    rows = [[str(ahead), *map(nmse_cell, step)] for ahead, step in enumerate(steps, start=1)]
    yield Table(f"NMSE by step ahead, {condition}", ["step", *names], rows)
    rows = [[result.model, *score_cells(result.mean)] for result in results]
    title = f"Mean over {first.mean.users:,} samples, {condition}"
    yield Table(title, ["model", *SCORE_HEADERS], rows)
    yield _for_a_precoder(results, condition)


def _for_a_precoder(results: Sequence[Result], condition: str) -> Table:
    headers = ["channel from", "aligned NMSE", "retimed NMSE"]
    errors = [(r.model, r.mean.aligned_nmse, r.mean.retimed_nmse) for r in results]
    rows = [
        [name, *(ABSENT if e is None else nmse_cell(e) for e in both)] for name, *both in errors
    ]
    if served := results[0].sum_rate:
        headers.append(f"sum rate of {served.users} users")
        for row, result in zip(rows, results, strict=True):
            row.append(f"{result.sum_rate.predicted:.2f}" if result.sum_rate else ABSENT)
        for name, rate in [("stale CSI", served.stale), ("perfect CSI", served.perfect)]:
            rows.append([name, ABSENT, ABSENT, f"{rate:.2f}"])
    return Table(f"For a precoder, {condition}", headers, rows)


def _side_by_side(
    title: str, columns: dict[str, list[Result]], value: Callable[[Result], Estimate | None]
) -> Table:
    rows: dict[tuple[str, int], list[str]] = {}
    for place, column in enumerate(columns.values(), start=1):
        names = [result.model for result in column]
        for i, result in enumerate(column):
            namesakes = names[:i].count(result.model)  # each keeps a row of its own
            row = rows.setdefault(
                (result.model, namesakes), [result.model] + [ABSENT] * len(columns)
            )
            row[place] = _interval_cell(value(result))
    return Table(title, ["model", *(data or "NMSE" for data in columns)], list(rows.values()))


def _interval_cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return ABSENT
    mean, *ends = (nmse_cell(value) for value in estimate if value is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean
