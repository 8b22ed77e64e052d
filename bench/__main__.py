"""`python -m bench`: times the package beside its peers, prints the table and draws the chart."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import torch
from channelkan_fast.kernels import cpu

from channelkan_fast import Config, InputError
from channelkan_fast.inference.predictor import PRECISIONS

from . import peers, report, suites, timing
from .cases import Setting

# What holds each peer's library to AVX2; it must be set before they load. ONNX Runtime has none.
AVX2_LIMITS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "CHANNELKAN_ISA": "avx2",
}


@click.command(
    context_settings={"show_default": True},
    epilog="The default suite is inference. The options from --preset on time your own shape.",
)
@click.argument("suite", type=click.Choice([*suites.SUITES, "all"]), nargs=-1)
@click.option("--only", default="", help="Run the rows whose name contains this.")
@click.option("--device", default="cpu", help="cpu, cuda or cuda:N.")
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp32", help="Of inference.")
@click.option("--threads", type=click.IntRange(1), help="For every contender.")
@click.option("--avx2", is_flag=True, help="Hold an AVX-512 machine to AVX2.")
@click.option("--peer", type=click.Choice(peers.NAMES), multiple=True, help="Only these peers.")
@click.option(
    "--seconds", type=click.FloatRange(0), default=1.0, help="Timed for each contender in each row."
)
@click.option(
    "--runs",
    type=click.IntRange(1),
    default=1,
    help="Go through the rows this often, and keep each one's lowest speed-up.",
)
@click.option(
    "--out", type=Path, default="bench-output/results", help="Writes this path with .json and .png."
)
@click.option("--preset", type=click.Choice(["array", "paper"]))
@click.option("--history", type=int)
@click.option("--horizon", type=int)
@click.option("--subcarriers", type=int)
@click.option("--width", "channels", type=int, multiple=True, help="One for each hidden layer.")
@click.option("--ports", type=click.IntRange(1))
@click.option("--users", type=click.IntRange(1))
def main(
    suite: Sequence[str],
    only: str,
    device: str,
    precision: str,
    threads: int | None,
    avx2: bool,
    peer: Sequence[str],
    seconds: float,
    runs: int,
    out: Path,
    preset: str | None,
    ports: int | None,
    users: int | None,
    **sizes: Any,
) -> None:
    """Time channelkan-fast beside eager torch, torch.compile, ONNX Runtime and OpenVINO."""
    if avx2 and not AVX2_LIMITS.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_LIMITS)
    names = list(suites.SUITES) if "all" in suite else suite or ["inference"]
    if precision == "bf16" and device == "cpu" and not cpu.native().has_bf16_products():
        raise click.UsageError("this CPU has no bf16 dot products, so bf16 would time fp32")
    if threads:
        torch.set_num_threads(threads)

    changes = {name: size for name, size in sizes.items() if size not in (None, ())}
    if changes or preset or ports or users:
        try:
            config = Config.preset(preset or "array", **changes)
        except InputError as error:
            raise click.UsageError(str(error)) from error
        rows = suites.own_shape(preset or "array", config, users or 1, ports or suites.PORTS)
    else:
        rows = {row: make for name in names for row, make in suites.SUITES[name](device).items()}
    if not (rows := {row: make for row, make in rows.items() if only in row}):
        raise click.UsageError(f"no row's name contains {only!r}")

    setting = Setting(device, precision, tuple(peer or peers.NAMES))
    machine = timing.machine(device) | {"precision": precision}
    peak = timing.peak_gflops() if device == "cpu" else None
    if peak:
        machine["fp32 peak"] = f"{peak:.0f} GFLOP/s"
    out.parent.mkdir(parents=True, exist_ok=True)
    kept: dict[str, report.Result] = {}
    for number, row in enumerate([*rows] * runs, start=1):
        click.echo(f"[{number}/{len(rows) * runs}] {row}", err=True)
        result = report.measure(row, rows[row], setting, seconds)
        kept[row] = min(result, kept.get(row, result), key=lambda run: run.speedup or 0)
        results = list(kept.values())
        record = {"machine": machine, "results": list(map(asdict, results))}
        out.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")
    title = "; ".join(f"{key}: {value}" for key, value in machine.items())
    click.echo(f"{title}\nTimes in ms. The speed-up is over the fastest peer.\n")
    click.echo(report.table(results, peak))
    report.chart(results, title, out.with_suffix(".png"))


if __name__ == "__main__":
    main()
