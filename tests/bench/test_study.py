import json
from types import SimpleNamespace

import pytest

from bench.study import plan, runs
from bench.study.experiments import _train_fairly, run_experiments
from bench.study.report import write_report
from channelkan_fast import InputError

pytest.importorskip("sionna")

TINY = plan.Budget(steps=2, trial_steps=1, batch=2, users=(2, 2, 10))


def test_a_tiny_study_reports_everything_and_a_rerun_repeats_nothing(tmp_path, monkeypatch):
    for name, fewer in {"RATES": (1e-3, 1e-9), "SNRS": (0, 18), "SEEDS": (0, 1)}.items():
        monkeypatch.setattr(plan, name, fewer)
    monkeypatch.setattr("bench.study.experiments.TIMED_SECONDS", 0)
    monkeypatch.setattr("bench.timing.ROUNDS", 1)
    results = run_experiments(runs.Study(TINY, tmp_path, "cpu"))
    for kind in plan.COMPARED:
        model = results["models"][kind]
        finals = model["rate_finals"]
        assert list(model["rate_trials"]) == list(plan.RATES)
        assert model["validation_loss"] == finals[model["recipe"]["rate"]] == min(finals.values())
    tables = write_report(json.loads(json.dumps(results)), tmp_path)
    assert all(
        name in tables for name in (*plan.COMPARED, "wiener", "ar", "doppler", *plan.ABLATIONS)
    )
    assert len(list(tmp_path.glob("*.png"))) == 4

    for stage in ("train", "evaluate", "simulate_to_file"):
        monkeypatch.delattr(runs, stage)
    assert run_experiments(runs.Study(TINY, tmp_path, "cpu")) == results
    with pytest.raises(InputError, match="another budget"):
        runs.Study(plan.BUDGETS["cpu"], tmp_path, "cpu")


def test_the_rate_comes_down_from_the_best_trial_until_a_whole_run_gets_worse():
    losses = {TINY.trial_steps: [5, 1, 2, 3, 4], TINY.steps: [0, 3, 2, 4, 0]}

    def train(kind, steps, rate):
        return {"rate": rate, "validation_loss": losses[steps][plan.RATES.index(rate)]}

    chosen = _train_fairly(SimpleNamespace(budget=TINY, train=train), "gru")
    assert (chosen["rate"], tuple(chosen["rate_finals"])) == (plan.RATES[2], plan.RATES[1:4])
