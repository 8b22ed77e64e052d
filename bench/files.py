"""Time and peak memory of the commands on files of LLM4CP's size: `python -m bench.files`.

Each command runs in a new process, and is measured from when its libraries have been imported.
It needs Linux, and 7 GB of room in the temporary folder.
"""

import contextlib
import io
import math
import multiprocessing
import re
import tempfile
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import h5py
import numpy as np

# Samples and subcarriers. LLM4CP's training set is the second; the first fits in memory.
SIZES = {"base": (900, 48), "samples": (9000, 48), "subcarriers": (900, 480)}
COMMANDS = ("inspect", "evaluate", "predict", "train-array", "train-paper")
CHUNK_BYTES = 2**16
COMPLEX = np.dtype([("real", "<f8"), ("imag", "<f8")])


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    steps_per_second: float | None


def write_v73(path: Path, shape: tuple[int, ...]) -> None:
    """Complex128 noise, deflated in column-major chunks, which each cut across the samples."""
    chunk, left = [], CHUNK_BYTES // COMPLEX.itemsize
    for size in shape:
        chunk.append(min(size, left))
        left //= chunk[-1]
    # Deflating gigabytes takes minutes, and a repeated chunk costs as much to inflate as a new one.
    noise = np.random.default_rng(0).standard_normal((61, 2 * math.prod(chunk)))
    deflated = [zlib.compress(values.tobytes(), 3) for values in noise]
    shape, chunks = shape[::-1], tuple(chunk[::-1])
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset(path.stem, shape, COMPLEX, chunks=chunks, compression=3)
        dataset.attrs["MATLAB_class"] = np.bytes_("double")
        corners = product(*(range(0, n, side) for n, side in zip(shape, chunks, strict=True)))
        for index, corner in enumerate(corners):
            dataset.id.write_direct_chunk(corner, deflated[index % len(deflated)])
    with path.open("rb+") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


class StepClock(io.StringIO):
    """Stands in for stderr, and notes when `train` reports each validation."""

    def __init__(self) -> None:
        super().__init__()
        self.times: dict[int, float] = {}

    def write(self, text: str) -> int:
        if report := re.match(r"Step ([\d,]+):", text):
            self.times[int(report[1].replace(",", ""))] = time.perf_counter()
        return super().write(text)

    def rate(self) -> float | None:
        """Steps a second, from the first validation after training has begun to the last."""
        steps = sorted(self.times)[1:]
        if len(steps) < 2:
            return None
        return (steps[-1] - steps[0]) / (self.times[steps[-1]] - self.times[steps[0]])


def peak_megabytes() -> float:
    """Unlike `getrusage`, this leaves out the parent's peak. Mapped files' pages count."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(arguments: list[str]) -> Measurement:
    for module in ("training", "evaluation"):
        import_module(f"channelkan_fast.{module}")
    main = import_module("channelkan_fast.cli").main
    before, clock, start = peak_megabytes(), StepClock(), time.perf_counter()
    try:
        with contextlib.redirect_stderr(clock), contextlib.redirect_stdout(io.StringIO()):
            main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise RuntimeError(clock.getvalue()) from None
    return Measurement(time.perf_counter() - start, peak_megabytes() - before, clock.rate())


def command_line(name: str, history: Path, model: Path, steps: int) -> list[str]:
    command, _, preset = name.partition("-")
    options = {
        "inspect": [],
        "evaluate": ["--model", model, "--snr", 18],
        "predict": ["--model", model, "--out", history.with_name("prediction.mat")],
        "train": [
            "--preset",
            preset,
            "--optimiser=adam",
            "--steps",
            steps,
            "--out",
            history.with_name("trained"),
        ],
    }
    return [command, str(history), *map(str, options[command])]


def run_size(size: str, commands: Sequence[str], steps: int, folder: Path) -> None:
    from channelkan_fast import ChannelKAN, Config

    samples, subcarriers = SIZES[size]
    history, model = folder / "H_U_his_train.mat", folder / "model.safetensors"
    for path, snapshots in [(history, 16), (folder / "H_U_pre_train.mat", 4)]:
        write_v73(path, (samples // 10, 10, snapshots, subcarriers, 4, 4, 2))
    ChannelKAN(Config(subcarriers=subcarriers)).save(model)
    for name in commands:
        if name == "train-paper" and subcarriers > 48:
            continue  # the dense fusion is quadratic in the subcarriers, whatever the file
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(measure, command_line(name, history, model, steps)).result()
        rate = f"{result.steps_per_second:.0f}" if result.steps_per_second else ""
        print(
            f"| {samples:,} | {subcarriers} | {history.stat().st_size / 1e9:.2f} | {name} | "
            f"{result.seconds:.1f} | {result.megabytes:.0f} | {rate} |",
            flush=True,
        )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--size", "sizes", type=click.Choice(SIZES), multiple=True, default=list(SIZES))
@click.option("--command", "commands", type=click.Choice(COMMANDS), multiple=True, default=COMMANDS)
@click.option("--steps", default=1000, help="Of each training run.")
def main(sizes: Sequence[str], commands: Sequence[str], steps: int) -> None:
    print("| Samples | Subcarriers | History (GB) | Command | Seconds | Memory (MB) | Steps/s |")
    print("|---|---|---|---|---|---|---|")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            run_size(size, commands, steps, Path(folder))


if __name__ == "__main__":
    main()
