"""The suites under pytest-benchmark: `pytest bench/test_suites.py -k "inference and paper"`."""

import functools
import itertools

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

from bench import peers, report, timing
from bench.cases import OURS, Contest, Setting
from bench.suites import SUITES

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
ROWS = [
    (device, suite, row) for device in DEVICES for suite in SUITES for row in SUITES[suite](device)
]


@functools.lru_cache(maxsize=1)
def _contest(device: str, suite: str, row: str) -> Contest:
    return report.prepare(SUITES[suite](device)[row], Setting(device))


@pytest.mark.parametrize("contender", [OURS, *peers.NAMES])
@pytest.mark.parametrize(("device", "suite", "row"), ROWS)
def test_speed(
    benchmark: BenchmarkFixture, device: str, suite: str, row: str, contender: str
) -> None:
    contest = _contest(device, suite, row)
    if contest.load != timing.BACK_TO_BACK:
        pytest.skip("pytest-benchmark makes its calls back to back")
    if contender in contest.wrong:
        pytest.xfail(f"{contender} {contest.wrong[contender]}")
    run = contest.runs.get(contender)
    if run is None:
        pytest.skip(f"{contender} doesn't serve this work")
    calls = itertools.count()

    def call() -> None:
        run(next(calls))
        if device == "cuda":
            torch.cuda.synchronize()

    call()
    benchmark.group = f"{device}: {row}"
    benchmark(call)
