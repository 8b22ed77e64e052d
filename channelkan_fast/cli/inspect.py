"""`channelkan inspect`."""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from rich.console import Console
from rich.table import Table

from ..core.console import printable
from ..core.errors import InputError
from ..core.kinds import Kind
from ..data.files.containers import list_variables
from ..data.files.finding import choose, history_file
from ..data.files.layout import UnclearLayoutError, find_layout
from ..data.files.options import FileOptions
from ..data.files.variable import Variable
from ..data.opening import make_dataset
from ..data.quality.diagnosis import Diagnosis, diagnose, take_sample
from ..data.storage.tracks import Tracks
from .options import DATA_HELP, file_options
from .outputs import claim_outputs

MOST_LISTED = 50
PLOT_RANGE_DB = 40
_BARS, _SPARKLINE_WIDTH = "▁▂▃▄▅▆▇█", 64


@click.command(epilog=DATA_HELP)
@click.argument("data", type=Path)
@click.option("--plot", type=Path, help="Draw the profiles to a .png, .svg or .pdf.")
@file_options
def inspect(data: Path, files: FileOptions, plot: Path | None) -> None:
    """Say what a file holds and how it is read, and check a sample."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    path = history_file(data)
    click.get_current_context().with_resource(claim_outputs([(Kind.PLOT, plot)], [path]))
    variables = list_variables(path)
    _list(console, variables)
    variable = choose(path, variables, files.variable, "--variable")
    files, reading = _reading(variable, variables, files)
    for line in reading:
        console.print(printable(line))
    layout = find_layout(variable, files.axes)
    variable = variable.without_offset(files.iq_offset)
    tracks = Tracks(variable, layout, range(layout.steps), files.subcarriers)
    diagnosis = diagnose(take_sample(tracks), tracks.subcarrier_index, variable.is_unsigned)
    _report(console, diagnosis)
    if plot:
        _draw(diagnosis, tracks.subcarrier_index, plot, path.name)


def _list(console: Console, variables: list[Variable]) -> None:
    table = Table("Variable", "Shape", "Type", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for variable in variables[:MOST_LISTED]:
        table.add_row(printable(variable.name or "-"), str(variable.shape), variable.type_name)
    console.print(table)
    if len(variables) > MOST_LISTED:
        console.print(f"and {len(variables) - MOST_LISTED:,} more")
    console.print()


def _reading(
    variable: Variable, beside: list[Variable], files: FileOptions
) -> tuple[FileOptions, list[str]]:
    """How `train` and `evaluate` would read it, and the options for the rest of the report."""
    try:
        return files, [make_dataset(variable, beside, files).summary]
    except UnclearLayoutError as error:
        files, reading = _reading(variable, beside, replace(files, axes=error.likeliest))
        guess = f"The rest of this report assumes --axes {error.likeliest}."
        return files, [f"It can't be read without options: {error}", guess, *reading]
    except InputError as error:
        find_layout(variable, files.axes)  # without one there is nothing more to report
        return files, [f"train and evaluate would stop: {error}"]


def _report(console: Console, diagnosis: Diagnosis) -> None:
    users, antennas, steps, _ = diagnosis.sample_shape
    console.print(
        f"\nFrom a sample of {users} x {antennas} x {steps} (users, antennas, snapshots):"
    )
    rows = {
        "Mean power": f"{diagnosis.power:.3g}",
        "Correlation": f"{diagnosis.correlation:.3f} from one snapshot to the next; "
        f"{diagnosis.aligned_correlation:.3f} but for a common phase",
        "Subcarriers": _sparkline(diagnosis.subcarrier_power),
        "Delay": _sparkline(diagnosis.delay_profile),
        "Doppler": _sparkline(diagnosis.doppler_profile),
    }
    for name, value in rows.items():
        console.print(f"  {name:12} {value}")
    console.print(
        f"  The bars span {PLOT_RANGE_DB} dB, with zero delay and Doppler in the middle.\n"
    )
    for finding in diagnosis.findings:
        console.print(f"Problem: {finding}")
    if not diagnosis.findings:
        console.print("No junk subcarriers, random phase or constant channel in the sample.")


def _decibels(power: np.ndarray, floor: float) -> np.ndarray:
    """Below the peak."""
    return 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-floor / 10)))


def _sparkline(power: np.ndarray) -> str:
    groups = np.array_split(power, min(len(power), _SPARKLINE_WIDTH))
    heights = 1 + _decibels(np.array([g.mean() for g in groups]), PLOT_RANGE_DB) / PLOT_RANGE_DB
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)


def _draw(diagnosis: Diagnosis, subcarriers: np.ndarray, path: Path, title: str) -> None:
    from ..evaluation.plots import figure_at

    taps = np.arange(len(subcarriers)) - len(subcarriers) // 2
    cycles = np.fft.fftshift(np.fft.fftfreq(len(diagnosis.doppler_profile)))
    panels = [
        ("Power", "Subcarrier", subcarriers, diagnosis.subcarrier_power),
        ("Delay profile", "Tap", taps, diagnosis.delay_profile),
        ("Doppler profile", "Cycles per snapshot", cycles, diagnosis.doppler_profile),
    ]
    with figure_at(path, 12, 3.6) as figure:
        figure.suptitle(printable(title))
        for axes, (name, across, places, power) in zip(figure.subplots(1, 3), panels, strict=True):
            axes.plot(places, _decibels(power, 2 * PLOT_RANGE_DB), marker=".", markersize=3, lw=1)
            axes.set(title=name, xlabel=across, ylabel="dB below the peak")
            axes.set_ylim(min(axes.get_ylim()[0], -20), 2)  # so that a flat profile looks flat
