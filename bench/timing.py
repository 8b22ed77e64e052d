"""Timing several contenders in turns, and measuring the machine that they run on."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from channelkan_fast.kernels import cpu

ROUNDS = 5
PACED_STRETCH = 4  # paced calls are few, so they get longer
SETTLE_SECONDS = 0.06  # for the last contender's idle threads to stop spinning


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p99_ms: float
    calls: int


@dataclass(frozen=True)
class Load:
    """How the calls come, and what else the machine is doing."""

    period: float = 0  # seconds from the start of one call to that of the next
    busy: bool = False  # another process spins for each core


BACK_TO_BACK = Load()


@contextmanager
def _spinners(count: int) -> Iterator[None]:
    """Processes that spin until the context ends, or this process does."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    with ExitStack() as stack:
        for _ in range(count):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-S", "-c", spin]))
            stack.callback(spinner.kill)
        yield


def race(
    runs: Mapping[str, Callable[[int], Any]], seconds: float, device: str, load: Load = BACK_TO_BACK
) -> dict[str, Timing]:
    """Times each `run(call number)` for about `seconds`, in alternating rounds."""
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    samples: dict[str, list[float]] = {name: [] for name in runs}
    turn = seconds / ROUNDS * (PACED_STRETCH if load.period else 1)
    with _spinners(len(os.sched_getaffinity(0)) if load.busy else 0):
        for _ in range(ROUNDS):
            for name, run in runs.items():
                time.sleep(SETTLE_SECONDS)
                _sample(run, wait, turn / 4, load.period, [])  # wakes the threads, fills the caches
                _sample(run, wait, turn, load.period, samples[name])
    return {
        name: Timing(
            1e3 * float(np.median(times)), 1e3 * float(np.percentile(times, 99)), len(times)
        )
        for name, times in samples.items()
    }


def _sample(
    run: Callable[[int], Any],
    wait: Callable[[], None],
    seconds: float,
    period: float,
    times: list[float],
) -> None:
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run(len(times))
        wait()
        now = time.perf_counter()
        times.append(now - start)
        if now < start + period:
            time.sleep(start + period - now)
        if now >= end:
            return


def peak_gflops() -> float:
    """The best fp32 rate of a loop of nothing but multiply-adds, on torch's threads."""
    rates = []
    for _ in range(10):
        start = time.perf_counter()
        operations = cpu.native().multiply_add_loop(5_000_000, torch.get_num_threads())
        rates.append(operations / (time.perf_counter() - start) / 1e9)
    return max(rates)


def machine(device: str) -> dict[str, str]:
    """The hardware and the versions, for the head of a report."""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    family = f" (family {facts['cpu family']}, model {facts['model']})" if "model" in facts else ""
    described = {"cpu": name + family, "threads": str(torch.get_num_threads()), "isa": cpu.isa()}
    if device.startswith("cuda"):
        described["gpu"] = torch.cuda.get_device_name(device)
    wanted = ("channelkan-fast", "torch", "triton", "onnxruntime", "openvino", "numpy")
    installed = {
        package.name.replace("_", "-"): package.version for package in metadata.distributions()
    }
    versions = {package: installed[package] for package in wanted if package in installed}
    return described | {"python": platform.python_version()} | versions
