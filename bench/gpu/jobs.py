"""Running measurements in processes of their own: they compile together, and are timed in turn.

A crash, a CUDA error or a compiler that overruns then costs one row, not the run.
"""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch

from .. import timing

# What the jobs that are ready may need for their turns, when others are still compiling.
SECONDS_PER_TURN = 2


@dataclass(frozen=True)
class Turn:
    device: str
    seconds: float
    pipe: Connection

    def wait(self) -> None:
        """Returns when every other job has stopped compiling, and none is being timed."""
        if self.device != "cpu":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        self.pipe.send(None)
        self.pipe.recv()

    def race(self, runs: Mapping[str, Callable[[int], Any]]) -> dict[str, timing.Timing]:
        self.wait()
        return timing.race(runs, self.seconds, self.device)


Job = Callable[[Turn], dict[str, Any]]


def _serve(job: Job, turn: Turn) -> None:
    try:
        turn.pipe.send(job(turn))
    except Exception:
        turn.pipe.send({"failed": traceback.format_exc(limit=-4)})


def _answer(pipe: Connection, deadline: float) -> dict[str, Any] | None:
    """A job's result, or None if it is waiting for its turn."""
    try:
        if pipe.poll(max(0, deadline - time.monotonic())):
            return pipe.recv()
    except (EOFError, ConnectionError):
        return {"failed": "its process died"}
    return {"failed": "out of time"}


def run_jobs(
    jobs: Mapping[str, Job], device: str, seconds: float, at_once: int, deadline: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each job's name and result, which holds `failed` if there is none."""
    context, names = multiprocessing.get_context("spawn"), list(jobs)
    for start in range(0, len(names), at_once):
        wave = names[start : start + at_once]
        compiled_by = deadline - SECONDS_PER_TURN * len(wave)
        if time.monotonic() >= compiled_by:
            yield from ((name, {"failed": "out of time"}) for name in wave)
            continue
        started = {}
        for name in wave:
            ours, theirs = context.Pipe()
            turn = Turn(device, seconds, theirs)
            process = context.Process(target=_serve, args=(jobs[name], turn))
            process.start()
            theirs.close()
            started[name] = process, ours
        try:
            for name, (process, pipe) in list(started.items()):
                if failure := _answer(pipe, compiled_by):
                    process.kill()
                    del started[name]
                    yield name, failure
            for name, (process, pipe) in started.items():
                if process.is_alive():
                    pipe.send(None)
                result = _answer(pipe, max(deadline, time.monotonic() + SECONDS_PER_TURN)) or {}
                process.kill()
                process.join()
                yield name, result
        finally:
            for process, _ in started.values():
                process.kill()
