"""The benchmark harness runs, and refuses to time a wrong result. Nothing here asserts a speed."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from channelkan_fast.kernels import cpu

from bench import cases, commands, peers, report, timing
from bench.__main__ import main
from channelkan_fast import ChannelKAN, Config, Predictor
from channelkan_fast.checks.verification import comparable_history, flat_fading_channel, model_error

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
    main(f"streaming --only busy --runs 3 --out {tmp_path}/run".split(), standalone_mode=False)
    assert "| 3.00x " in capsys.readouterr().out
    assert next(peer_ms, None) is None


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(cases.ck.ops, "chebyshev_kan", lambda x, coeffs: torch.tanh(x))
    with pytest.raises(AssertionError, match="channelkan differs"):
        report.prepare(lambda setting: cases.chebyshev_kan(Config(), 2, setting, False), EAGER)


def test_a_wrong_gradient_is_not_timed(monkeypatch):
    def make(setting):
        return cases.training(Config.preset("paper", subcarriers=8), 1, 2, setting)

    report.prepare(make, EAGER)
    fusion = cases.ck.ops.fusion

    def too_steep(features, *others, **options):  # the same values, with gradients 1% too large
        extra = 0.01 if features[0].dtype == torch.float32 else 0  # the oracle stays right
        return fusion([x + extra * (x - x.detach()) for x in features], *others, **options)

    monkeypatch.setattr(cases.ck.ops, "fusion", too_steep)
    with pytest.raises(AssertionError, match=r"channelkan differs from the reference by 1.0e-02"):
        report.prepare(make, cases.Setting(peers=()))


def test_every_form_of_the_dense_layer_is_right():
    contest = report.prepare(lambda setting: cases.chebyshev_linear(5, 7, 3, setting, True), EAGER)
    assert set(contest.runs) == {cases.OURS, "eager", "usual"}


def test_paced_calls_sleep_out_their_period_and_the_spinners_end(monkeypatch):
    sleeps, spinners, codes, start = [], [], set(), subprocess.Popen
    monkeypatch.setattr(timing.time, "sleep", sleeps.append)
    monkeypatch.setattr(
        subprocess, "Popen", lambda line: spinners.append(start(line)) or spinners[-1]
    )
    runs = {"one": lambda call: codes.update(spinner.poll() for spinner in spinners)}
    timing.race(runs, 0, "cpu", timing.Load(period=1000, busy=True))
    assert sum(seconds > 900 for seconds in sleeps) == 2 * timing.ROUNDS
    assert codes == {None}
    assert [spinner.returncode for spinner in spinners] == [-9] * len(os.sched_getaffinity(0))


def test_a_wrong_peer_is_reported_and_left_out_of_the_ratio(monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(peers, "compiled", lambda function, device: lambda x, coeffs: 0 * x)
    both = cases.Setting(peers=("eager", "torch.compile"))
    result = report.measure("row", lambda s: cases.chebyshev_kan(Config(), 2, s, False), both, 0)
    assert set(result.timings) == {cases.OURS, "eager"}
    assert result.speedup == result.timings["eager"].p50_ms / result.timings[cases.OURS].p50_ms
    table = report.table([result], None)
    assert "| wrong " in table
    assert table.endswith("Left out of row: torch.compile differs from the reference by 1.0e+00.")


def test_a_commands_wrong_peer_is_left_out_too(tmp_path, monkeypatch):
    history = comparable_history(Config(), 2, 8).numpy()
    future = Predictor("uma-array")(history)
    for name, array in {"ours": future, "peer-1": 2 * future, "peer-2": future}.items():
        np.save(tmp_path / f"{name}.npy", array)
    data = SimpleNamespace(read=lambda *_: [history])
    monkeypatch.setattr(commands, "open_dataset", lambda _: data)
    monkeypatch.setattr(commands, "_seconds", lambda line, _: 3 if "openvino" in line else 1)
    row = commands._row("predict", 2, tmp_path)
    assert row.endswith("| 3.00, OpenVINO; ONNX Runtime is wrong | 3.0x |")


@pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO isn't installed")
@pytest.mark.skipif(not cpu.native().has_bf16_products(), reason="this CPU has no bf16")
def test_openvino_in_bf16_gets_the_forecast_in_fp32():
    config = Config(history=8, horizon=1, subcarriers=8, multi_scale=False, channels=())
    model, history = ChannelKAN(config), flat_fading_channel()[:, :, :8, :8].contiguous()

    def predict():
        (peer,) = peers.inference_peers(model, 1, 8, ("openvino",), "cpu", "bf16").values()
        return torch.view_as_complex(torch.tensor(peer(torch.view_as_real(history))))

    # A thread that has used OpenVINO crashes on its next signal, and later tests send some.
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(predict).result()
    # Untrained, the model is the forecast, which may be rounded to bf16 once it is made.
    assert model_error(model, history, future) <= torch.finfo(torch.bfloat16).eps / 2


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
