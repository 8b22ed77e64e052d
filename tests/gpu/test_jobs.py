import sys
import time
from operator import methodcaller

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
