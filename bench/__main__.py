"""`python -m bench`: times the package beside its peers, prints the table and draws the chart."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from channelkan_fast.kernels import cpu
from typer import Option

from channelkan_fast import Config, InputError

from . import peers, report, suites, timing
from .cases import Setting

OWN = "Your own shape, instead of the suites"
# What holds each peer's library to AVX2; it must be set before they load. ONNX Runtime has none.
AVX2_LIMITS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "CHANNELKAN_ISA": "avx2",
}


def main(
    suite: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {', '.join(suites.SUITES)}, all. [default: inference]"),
    ] = None,
    only: Annotated[str, Option(help="Run the rows whose name contains this.")] = "",
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    precision: Annotated[Literal["fp32", "bf16"], Option(help="Of inference.")] = "fp32",
    threads: Annotated[int | None, Option(min=1, help="For every contender.")] = None,
    avx2: Annotated[bool, Option("--avx2", help="Hold an AVX-512 machine to AVX2.")] = False,
    peer: Annotated[
        list[str] | None, Option(help=f"Only these of {', '.join(peers.NAMES)}.")
    ] = None,
    seconds: Annotated[float, Option(min=0, help="Timed for each contender in each row.")] = 1.0,
    out: Annotated[Path, Option(help="Writes this path with .json and .png.")] = Path(
        "bench-output/results"
    ),
    preset: Annotated[Literal["array", "paper"] | None, Option(rich_help_panel=OWN)] = None,
    history: Annotated[int | None, Option(rich_help_panel=OWN)] = None,
    horizon: Annotated[int | None, Option(rich_help_panel=OWN)] = None,
    subcarriers: Annotated[int | None, Option(rich_help_panel=OWN)] = None,
    width: Annotated[
        list[int] | None, Option(help="One for each hidden layer.", rich_help_panel=OWN)
    ] = None,
    ports: Annotated[int | None, Option(min=1, rich_help_panel=OWN)] = None,
    users: Annotated[int | None, Option(min=1, rich_help_panel=OWN)] = None,
) -> None:
    """Time channelkan-fast beside eager torch, torch.compile, ONNX Runtime and OpenVINO."""
    if avx2 and not AVX2_LIMITS.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_LIMITS)
    names = list(suites.SUITES) if suite == ["all"] else suite or ["inference"]
    if unknown := (set(names) - set(suites.SUITES)) | (set(peer or ()) - set(peers.NAMES)):
        raise typer.BadParameter(f"no such suite or peer: {', '.join(sorted(unknown))}")
    if precision == "bf16" and device == "cpu" and not cpu.native().has_bf16_products():
        raise typer.BadParameter("this CPU has no bf16 dot products, so bf16 would time fp32")
    if threads:
        torch.set_num_threads(threads)

    sizes = {"history": history, "horizon": horizon, "subcarriers": subcarriers, "channels": width}
    changes = {name: size for name, size in sizes.items() if size is not None}
    if changes or preset or ports or users:
        try:
            config = Config.preset(preset or "array", **changes)
        except InputError as error:
            raise typer.BadParameter(str(error)) from error
        rows = suites.own_shape(preset or "array", config, users or 1, ports or suites.PORTS)
    else:
        rows = {row: make for name in names for row, make in suites.SUITES[name](device).items()}
    if not (rows := {row: make for row, make in rows.items() if only in row}):
        raise typer.BadParameter(f"no row's name contains {only!r}")

    setting = Setting(device, precision, tuple(peer or peers.NAMES))
    machine = timing.machine(device) | {"precision": precision}
    peak = timing.peak_gflops() if device == "cpu" else None
    if peak:
        machine["fp32 peak"] = f"{peak:.0f} GFLOP/s"
    out.parent.mkdir(parents=True, exist_ok=True)
    results = []
    for number, (row, make) in enumerate(rows.items(), start=1):
        typer.echo(f"[{number}/{len(rows)}] {row}", err=True)
        results.append(report.measure(row, make, setting, seconds))
        record = {"machine": machine, "results": list(map(asdict, results))}
        out.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")
    title = "; ".join(f"{key}: {value}" for key, value in machine.items())
    typer.echo(f"{title}\nTimes in ms. The speed-up is over the fastest peer.\n")
    typer.echo(report.table(results, peak))
    report.chart(results, title, out.with_suffix(".png"))


if __name__ == "__main__":
    typer.run(main)
