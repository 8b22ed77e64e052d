"""The benchmark harness runs, and refuses to time a wrong result. Nothing here asserts a speed."""

import json

import pytest
import torch

from bench import cases, report, timing
from bench.__main__ import main
from channelkan_fast import Config

EAGER = cases.Setting(peers=("eager",))


def test_a_users_own_shape_gives_a_table_and_a_chart(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    shape = "--history 6 --subcarriers 10 --width 5 --ports 3"
    main(f"{shape} --peer eager --seconds 0 --out {tmp_path}/run".split(), standalone_mode=False)
    assert capsys.readouterr().out.count("| array, T 6, K 10, widths 5, 1 x 3 links") == 3
    assert len(json.loads((tmp_path / "run.json").read_text())["results"]) == 3
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_several_runs_keep_the_lowest_speed_up(tmp_path, capsys, monkeypatch):
    peer_ms = iter([5.0, 3.0, 4.0])

    def measure(name, *_):
        times = {cases.OURS: 1.0, "eager": next(peer_ms)}
        return report.Result(name, {k: timing.Timing(ms, ms, 1) for k, ms in times.items()}, {}, 0)

    monkeypatch.setattr(report, "measure", measure)
    main(f"streaming --runs 3 --out {tmp_path}/run".split(), standalone_mode=False)
    assert "| 3.00x " in capsys.readouterr().out
    assert next(peer_ms, None) is None


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(cases.ck.ops, "chebyshev_kan", lambda x, coeffs: torch.tanh(x))
    with pytest.raises(AssertionError, match="channelkan differs"):
        report.prepare(lambda setting: cases.chebyshev_kan(Config(), 2, setting, False), EAGER)


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: cases.chebyshev_kan(Config(), 4, EAGER, True), 1 / 3),
        (lambda: cases.chebyshev_linear(8, 16, 3, EAGER, True), 1 / 3),
        (lambda: cases.spectral_topk(Config(), 4, EAGER, True), 1 / 3),
        (lambda: cases.training(Config.preset("array"), 2, 32, EAGER), 1 / 2),
        (lambda: cases.training(Config.preset("paper"), 2, 32, EAGER), 1 / 2),
    ],
)
def test_memory_saved_for_backward(make, share):
    saved = {name: cases.saved_bytes(forward) for name, forward in make().forwards.items()}
    assert 0 < saved.pop(cases.OURS) <= share * min(saved.values())
