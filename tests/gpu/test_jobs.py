import pickle
import sys
import time
from operator import methodcaller

import pytest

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
    assert [len(rows) for _, rows in stages] == [2 + len(sweep.SWEEPS), 16, 14]
    assert {entry for entry, *_ in sweep.SWEEPS.values()} == set(TUNING)
