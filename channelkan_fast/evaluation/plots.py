"""Plots of evaluation results."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.console import printable
from ..core.errors import InputError
from ..core.kinds import Kind
from ..core.paths import atomic_output
from .metrics import decibels
from .results import Result

Curves = Mapping[str, Mapping[float, float]]
MARKERS = "osD^vP*Xh<>"
# Those that Matplotlib draws by itself. PGF would hand the labels to LaTeX.
FORMATS = (".png", ".svg", ".pdf", ".eps", ".ps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} names no image format to draw: use {', '.join(FORMATS)}")


@contextmanager
def figure_at(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """A figure, in inches, that is saved atomically when the block ends."""
    check_plot_path(Path(path))
    # File names become labels, and a `$` in one isn't mathematics.
    style = matplotlib.rc_context(
        {"text.parse_math": False, "text.usetex": False, "axes.grid": True, "grid.alpha": 0.3}
    )
    with style, atomic_output(path, Kind.PLOT) as scratch:
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(scratch)


def draw_nmse(axes: Axes, curves: Curves, across: str, title: str) -> None:
    """One line for each predictor, from its linear NMSE at each position."""
    for i, (name, curve) in enumerate(curves.items()):
        levels = [decibels(nmse) for nmse in curve.values()]
        marker = MARKERS[i % len(MARKERS)]
        axes.plot(list(curve), levels, marker=marker, markersize=4, label=printable(name))
    axes.set(xlabel=across, ylabel="NMSE (dB)", title=title)


def add_legend(figure: Figure) -> None:
    lines = figure.axes[0].get_lines()
    # The space keeps a name that starts with an underscore from being hidden.
    figure.legend(lines, [f" {line.get_label()}" for line in lines], loc="outside right upper")


def by_speed(results: Sequence[Result]) -> Curves:
    return {r.model: {speed: s.nmse for speed, s in r.by_speed.items()} for r in results}


def by_snr(results: Sequence[Result]) -> Curves:
    curves: dict[str, dict[float, float]] = {result.model: {} for result in results}
    for result in results:
        if result.snr_db is not None:
            curves[result.model][result.snr_db] = result.mean.nmse
    return {name: dict(sorted(curve.items())) for name, curve in curves.items()}


def plot_results(results: Sequence[Result], path: str | os.PathLike[str]) -> None:
    """NMSE against speed and step ahead at the first SNR, and against SNR if there are several.

    Each data set gets a row.
    """
    rows = {data: _panels(list(group)) for data, group in groupby(results, lambda r: r.data)}
    width, names = max(map(len, rows.values())), list(dict.fromkeys(r.model for r in results))
    with figure_at(path, 4.2 * width + 1.5, 3.8 * len(rows)) as figure:
        for row, (data, panels) in enumerate(rows.items()):
            for i, (curves, across, title) in enumerate(panels, start=row * width + 1):
                axes = figure.add_subplot(len(rows), width, i)
                # A predictor keeps its colour, even where another is absent.
                curves = {name: curves.get(name, {}) for name in names}
                draw_nmse(
                    axes, curves, across, f"{printable(data)}\n{title}" if len(rows) > 1 else title
                )
                ticks = MaxNLocator(integer=True, steps=[1, 2, 5, 10], nbins=6)
                axes.xaxis.set_major_locator(ticks)
        add_legend(figure)


def _panels(results: Sequence[Result]) -> list[tuple[Curves, str, str]]:
    first = [result for result in results if result.snr_db == results[0].snr_db]
    by_step: Curves = {r.model: dict(enumerate(r.mean.nmse_by_step, start=1)) for r in first}
    panels = [(by_step, "Steps ahead", first[0].condition)]
    if len(first[0].by_speed) > 1:
        panels.insert(0, (by_speed(first), "Speed (km/h)", first[0].condition))
    if len({result.snr_db for result in results} - {None}) > 1:
        panels.append((by_snr(results), "SNR (dB)", "All users"))
    return panels
