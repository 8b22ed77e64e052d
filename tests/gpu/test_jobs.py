import pickle
import sys
import time
from operator import methodcaller

import pytest

from bench.gpu.__main__ import run_tests
from bench.gpu.jobs import run_jobs

WORKS = methodcaller("race", {"nothing": abs})


def test_the_run_goes_on_past_failures():
    jobs = {"raises": int, "dies": sys.exit, "works": WORKS}
    results = dict(run_jobs(jobs, "cpu", 0, 3, time.monotonic() + 600))
    assert "TypeError" in results["raises"]["failed"]
    assert results["dies"] == {"failed": "its process died"}
    assert results["works"]["nothing"].calls > 0


def test_rows_past_the_time_limit_are_reported():
    results = run_jobs({"late": WORKS}, "cpu", 0, 1, time.monotonic())
    assert list(results) == [("late", {"failed": "out of time"})]


def test_the_full_plan_can_reach_its_processes_and_sweeps_every_kernel():
    pytest.importorskip("triton")
    from channelkan_fast.kernels.gpu.launch import TUNING

    from bench.gpu import plan, sweep

    stages = pickle.loads(pickle.dumps(plan.full()))
    assert [[*rows] for _, rows in stages] == [[*rows] for _, rows in plan.full()]
    assert {entry for entry, *_ in sweep.SWEEPS.values()} == set(TUNING)


def test_a_run_of_tests_that_is_cut_off_keeps_its_outcomes(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # the inner run is no worker
    (tmp_path / "test_some.py").write_text(
        "import os, signal, pytest\n"
        "def test_passes(): pass\n"
        "def test_fails(): raise ValueError('the cause')\n"
        "@pytest.mark.compile\n"
        "def test_left_out(): pass\n"
        "def test_never_ends(): os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    *_, result = run_tests([str(tmp_path)], 0, time.monotonic() + 600)
    assert result["tests"] == {"passed": 1, "failed": 1, "cut off": 1}
    assert "the cause" in str(result["not passed"]["failed"])
    assert "test_never_ends" in str(result["not passed"]["cut off"])
