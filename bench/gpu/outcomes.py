"""A pytest plugin that logs each test as it starts and ends, so a run that is cut off loses none.

Tests that need a GPU run first, and those that only compile are left out.
"""

import json
import os
from pathlib import Path
from typing import Any

import pytest

LOG_VARIABLE = "CHANNELKAN_TEST_LOG"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if not item.get_closest_marker("compile")]
    items.sort(key=lambda item: not item.get_closest_marker("gpu"))


def _log(test: str, outcome: str, detail: str = "") -> None:
    if "PYTEST_XDIST_WORKER" not in os.environ:  # workers pass their reports on
        with open(os.environ[LOG_VARIABLE], "a") as log:
            log.write(json.dumps([test, outcome, detail]) + "\n")


def pytest_runtest_logstart(nodeid: str) -> None:
    _log(nodeid, "cut off")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        _log(report.nodeid, report.outcome, report.longreprtext[-2000:])


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _log(report.nodeid, "failed", report.longreprtext[-2000:])


def read(log: Path) -> dict[str, Any]:
    """How many tests ended in each way, and the names and causes of all but those that passed."""
    latest = {test: rest for test, *rest in map(json.loads, log.read_text().splitlines())}
    grouped: dict[str, dict[str, str]] = {}
    for test, (outcome, detail) in latest.items():
        grouped.setdefault(outcome, {})[test] = detail if outcome == "failed" else ""
    counts = {outcome: len(tests) for outcome, tests in grouped.items()}
    grouped.pop("passed", None)
    return {"tests": counts, "not passed": grouped}
