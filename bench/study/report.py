"""The study's tables, in Markdown beside the paper's figures, and its plots."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from channelkan_fast.evaluation import Result, plots
from channelkan_fast.evaluation.metrics import decibels

from . import plan
from .runs import Record


def write_report(study: Record, folder: Path) -> str:
    """Draws the figures, writes `tables.md` and returns its text."""
    results = [
        Result.from_json(record)
        for model in study["models"].values()
        for record in model["results"]
    ]
    at_18 = [result for result in results if result.snr_db == plan.SNR]
    for name, curves, across, title in [
        ("speed", plots.by_speed(at_18), "Speed (km/h)", at_18[0].condition),
        ("snr", plots.by_snr(results), "SNR (dB)", "10-100 km/h"),
    ]:
        with plots.figure_at(folder / f"nmse-{name}.png", 7.5, 4.6) as figure:
            plots.draw_nmse(figure.add_subplot(), curves, across, title)
            plots.add_legend(figure)
    _draw_costs(at_18, study["latency"]["ms"], folder / "nmse-time.png")
    _draw_traces(study["traces"], folder / "traces.png")
    text = "\n".join(tables(study))
    (folder / "tables.md").write_text(text, encoding="utf-8")
    return text


def tables(study: Record) -> list[str]:
    return [_comparison(study), _ablations(study["ablations"])]


def _comparison(study: Record) -> str:
    rows = []
    for name, model in study["models"].items():
        result = Result.from_json(next(r for r in model["results"] if r["snr_db"] == plan.SNR))
        efficiency, errors, megabytes = plan.PAPER_TABLE_1.get(name, (None,) * 3)
        rows.append(
            [
                f"`{name}`",
                f"{result.mean.nmse:.4f}",
                f"{result.by_speed[100].nmse:.4f}",
                _beside(f"{result.mean.spectral_efficiency:.3f}", efficiency, ".3f"),
                _beside(f"{result.mean.bit_error_rate:.5f}", errors, ".5f"),
                _beside(f"{4 * model['parameters'] / 1e6:.2f}", megabytes, "g"),
                f"{study['latency']['ms'][name]:.2f}",
            ]
        )
    return _markdown(["Model", "NMSE", "At 100 km/h", "SE", "BER", "MB", "ms"], rows)


def _ablations(ablations: Record) -> str:
    measures = {"nmse": ".4f", "spectral_efficiency": ".3f", "bit_error_rate": ".5f"}
    rows = []
    for name, runs in ablations.items():
        cells = [name]
        for (measure, form), theirs in zip(measures.items(), plan.PAPER_TABLE_2[name], strict=True):
            values = [run[measure] for run in runs]
            spread = f"{statistics.mean(values):{form}} ± {statistics.stdev(values):{form}}"
            cells.append(_beside(spread, theirs, form))
        rows.append(cells)
    return _markdown(["`paper`", "NMSE", "SE", "BER"], rows)


def _beside(ours: str, theirs: float | None, form: str) -> str:
    return ours if theirs is None else f"{ours} ({theirs:{form}})"


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] + ["---:"] * (len(headers) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _draw_costs(results: list[Result], milliseconds: Record, path: Path) -> None:
    with plots.figure_at(path, 7.5, 4.6) as figure:
        axes = figure.add_subplot()
        for i, result in enumerate(results):
            place = milliseconds[result.model], decibels(result.mean.nmse)
            axes.plot(*place, plots.MARKERS[i % len(plots.MARKERS)], label=result.model)
        axes.set(xscale="log", xlabel="ms for one user of 32 ports", ylabel="NMSE (dB)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_title(results[0].condition)
        plots.add_legend(figure)


def _draw_traces(traces: list[Record], path: Path) -> None:
    styles: dict[str, Record] = {
        "true": {"color": "black", "linewidth": 2.2},
        "hold": {"color": "grey", "linestyle": ":"},
    }
    with plots.figure_at(path, 9.5, 5.6) as figure:
        for axes, trace in zip(figure.subplots(2, 2, sharex=True).flat, traces, strict=True):
            for name, curve in trace["curves"].items():
                axes.plot(curve, label=name, **styles.get(name, {"linewidth": 1.2}))
            axes.set_title(f"{trace['speed_kmh']} km/h, SNR {trace['snr_db']} dB")
        figure.supxlabel("Subcarrier", fontsize="medium")
        figure.supylabel("Real part, 4 steps ahead", fontsize="medium")
        plots.add_legend(figure)
