import json
import sys

import pytest

from bench.study import plan, runs
from bench.study.experiments import run_experiments
from bench.study.report import write_report
from channelkan_fast import InputError

pytest.importorskip("sionna")

TINY = plan.Budget(steps=2, trial_steps=1, batch=2, users=(2, 2, 10))


def test_a_tiny_study_reports_everything_and_a_rerun_repeats_nothing(tmp_path, monkeypatch):
    for name, fewer in {"RATES": (1e-9, 1e-3), "SNRS": (0, 18), "SEEDS": (0, 1)}.items():
        monkeypatch.setattr(plan, name, fewer)
    monkeypatch.setattr(sys.modules["channelkan_fast.cli.demo"], "TIMED_CALLS", 1)
    results = run_experiments(runs.Study(TINY, tmp_path, "cpu"))
    for kind in plan.COMPARED:
        model = results["models"][kind]
        finals = model["rate_finals"]
        assert list(model["rate_trials"]) == list(finals) == list(plan.RATES)
        assert model["validation_loss"] == finals[model["recipe"]["rate"]] == min(finals.values())
    tables = write_report(json.loads(json.dumps(results)), tmp_path)
    assert all(name in tables for name in (*plan.COMPARED, "wiener", "ar", *plan.ABLATIONS))
    assert len(list(tmp_path.glob("*.png"))) == 3

    for stage in ("train", "evaluate", "simulate_to_file"):
        monkeypatch.delattr(runs, stage)
    assert run_experiments(runs.Study(TINY, tmp_path, "cpu")) == results
    with pytest.raises(InputError, match="another budget"):
        runs.Study(plan.BUDGETS["cpu"], tmp_path, "cpu")
