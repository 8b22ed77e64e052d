import os
import resource

import numpy as np
import pytest
import torch

import channelkan_fast as ck
from channelkan_fast.data.files import writing
from channelkan_fast.reference import ar_forecast
from tests.cli.running import imported_by, refusal, run
from tests.data.saving import fading, save_npy, save_v5

H = fading(steps=16, subcarriers=48)


@pytest.fixture
def history(tmp_path):
    return save_npy(tmp_path / "history.npy", H)


def predicted(source, *options):
    out = source.with_name("out.npy")
    result = run("predict", source, "--out", out, *options)
    assert result.code == 0, result.err
    return np.load(out)


def assert_near(ours, expected):
    assert ours.shape == expected.shape
    assert np.linalg.norm(ours - expected) < 1e-3 * np.linalg.norm(expected)


def test_the_default_is_the_shipped_model(history):
    assert_near(predicted(history), ck.Predictor()(H))


def test_any_instants_and_any_horizon(history, tmp_path):
    assert_near(predicted(history, "--ahead", "0,0.5"), ck.Predictor()(H, [0, 0.5]))
    assert_near(predicted(history, "--horizon", 6), ck.Predictor()(H, range(1, 7)))
    line = ["predict", history, "--out", tmp_path / "out.npy", "--ahead"]
    for model in ("uma-array", "ar", "hold"):
        assert "takes no ahead" in refusal(*line, "0.5", "--model", model)
    assert "numbers such as" in refusal(*line, "soon")
    assert "finite" in refusal(*line, "nan")
    assert "pass one" in refusal(*line, "1", "--horizon", 2)


def test_hold_and_ar(history):
    held = predicted(history, "--model", "hold", "--horizon", 2)
    np.testing.assert_array_equal(held, H[:, :, [-1, -1]])
    assert_near(predicted(history, "--model", "ar"), ar_forecast(torch.tensor(H), 4).numpy())


@pytest.mark.parametrize("amplitude", [1e-15, 1e15])
def test_a_checkpoint_predicts_past_a_recordings_end_in_its_units(amplitude, tmp_path):
    model = ck.ChannelKAN(ck.Config(history=10, horizon=3, subcarriers=7), backend="reference")
    torch.nn.init.normal_(model.fusion.weight, std=0.1)
    model.save(tmp_path / "model")
    recording = fading(users=1, steps=300, subcarriers=9)[0]
    source = save_npy(tmp_path / "a.npy", amplitude * recording.transpose(1, 2, 0))
    options = ["--axes", "time,subcarrier,antenna", "--subcarriers", "1:8"]
    ours = predicted(source, "--model", tmp_path / "model", *options)
    expected = model(torch.tensor(recording[:, -10:, 1:8])).detach().numpy()
    assert_near(ours / amplitude, expected.transpose(1, 2, 0))
    assert "--model ar" in refusal(
        "predict", source, "--model", tmp_path / "model", *options[:2], "--out", tmp_path / "b.npy"
    )


def test_it_never_writes_over_an_input(history, tmp_path):
    (tmp_path / "link.npy").symlink_to(history)
    os.link(history, tmp_path / "hard.npy")
    for name in ["history.npy", "link.npy", "hard.npy", f"../{tmp_path.name}/history.npy"]:
        assert "inputs" in refusal("predict", history, "--model", "hold", "--out", tmp_path / name)
    np.testing.assert_array_equal(np.load(history), H)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.where(np.arange(6)[:, None, None, None] == 4, np.nan, H), "NaN or Inf in sample 4"),
        (H.real, "real-valued"),
        (H[:, :, :3], "too short"),
        (H[0], "ambiguous"),
    ],
)
def test_a_refusal_leaves_earlier_output(array, cause, tmp_path):
    source, out = save_npy(tmp_path / "a.npy", array), tmp_path / "out.mat"
    earlier = save_v5(out, prediction=H).read_bytes()
    assert cause in refusal("predict", source, "--model", "ar", "--out", out)
    assert out.read_bytes() == earlier
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_a_wrong_output_is_refused(history, tmp_path):
    for out, cause in [("a.csv", "must end in"), ("none/a.npy", "doesn't exist")]:
        assert cause in refusal("predict", history, "--model", "hold", "--out", tmp_path / out)


@pytest.mark.parametrize("name", ["out.npy", "out.h5", "v5.mat", "v73.mat"])
def test_a_write_that_fails_midway_loses_nothing(name, history, tmp_path, monkeypatch):
    if name == "v73.mat":
        monkeypatch.setattr(writing, "MAT_V5_BYTES", 0)
    out = tmp_path / name
    run("predict", history, "--model", "ar", "--out", out)
    earlier = out.read_bytes()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))  # fails as a full disk does
    try:
        error = refusal("predict", history, "--model", "hold", "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "File too large" in error
    assert out.read_bytes() == earlier
    assert sorted(tmp_path.iterdir()) == [history, out]


def test_a_small_job_waits_for_no_heavy_import(tmp_path):
    np.save(tmp_path / "history.npy", fading(2, 4, 16, 48))
    command = ["-m", "channelkan_fast", "predict", "history.npy", "--out", "future.npy"]
    assert not imported_by(command, tmp_path) & {"torch", "scipy", "rich"}
    assert np.load(tmp_path / "future.npy").shape == (2, 4, 4, 48)
