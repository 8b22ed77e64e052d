from click.testing import CliRunner

from bench.tracker import main
from channelkan_fast import Tracker

SMALL = ["--users=3", "--seconds=0.3", "--period=5", "--ports=4", "--subcarriers=6"]


def test_a_run_reports_each_call():
    run = CliRunner().invoke(main, SMALL)
    assert run.exit_code == 0, run.output
    assert "| a slot's calls | 300 |" in run.stdout
    assert all(f"| {name}" in run.stdout for name in ("update", "predict, no fit", "predict, some"))


def test_a_wrong_prediction_gets_no_timing(monkeypatch):
    predict = Tracker.predict
    monkeypatch.setattr(Tracker, "predict", lambda self, users, _: predict(self, users, [-1]))
    run = CliRunner().invoke(main, SMALL)
    assert run.exit_code == 1
    assert "p50" not in run.output
    assert "the tracker's NMSE is" in run.output
