import subprocess
import sys

import numpy as np
import pytest
import torch

from channelkan_fast import ChannelKAN, Config, DopplerConfig
from channelkan_fast.catalog import load_model
from channelkan_fast.training import FINE_TUNING_RATE
from tests.cli.running import refusal, run
from tests.training.channels import fading, saved

QUICK = ["--steps", 10, "--batch", 8]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.safetensors"


def trained(out, *arguments):
    result = run("train", *QUICK, *arguments, "--out", out)
    assert result.code == 0, result.err
    assert result.out.startswith(f"Wrote {out}")
    return load_model(out)


def test_the_shape_comes_from_the_data_and_the_rest_from_the_options(tmp_path, out):
    sizes = {"history": 7, "horizon": 3, "subcarriers": 5}
    data = saved(tmp_path, antennas=3, **sizes)
    assert trained(out, data, "--steps", 60).config == Config.preset("array", **sizes)
    options = ["--preset", "paper", "--set", "kan=False", "--set", "channels=[4]", "--snr", "inf"]
    expected = Config.preset("paper", **sizes, kan=False, channels=(4,))
    assert trained(out, data, *options).config == expected
    assert trained(out, data, "--baseline", "wiener").architecture == "wiener"


def test_a_recording_and_files_with_different_arrays(tmp_path, out):
    np.save(tmp_path / "recording.npy", fading(users=1, antennas=3, history=100))
    files = tmp_path / "recording.npy", saved(tmp_path)
    assert trained(out, *files, "--history", 8, "--horizon", 2, "--steps", 60).fusion.weight.any()


def test_fine_tuning_starts_from_the_given_weights(tmp_path, out):
    data = saved(tmp_path, history=16, horizon=4, subcarriers=48)
    tuned = trained(out, data, "--init", "uma-array", "--optimiser", "adam")
    shipped = ChannelKAN.load("uma-array")
    moved = (tuned.fusion.weight - shipped.fusion.weight).abs().max()
    # Adam moves a weight by about the rate in a step, and the schedule's mean is half its peak.
    reach = int(QUICK[QUICK.index("--steps") + 1]) * FINE_TUNING_RATE / 2
    assert 0 < moved < 1.1 * reach < shipped.fusion.weight.abs().max() / 2
    other = saved(tmp_path, history=16, horizon=4)
    assert "subcarriers is 48" in refusal("train", other, "--init", "uma-array", "--out", out)


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, out):
    options = [saved(tmp_path), "--steps", 300, "--batch", 4, "--set", "channels=[4]"]
    command = [sys.executable, "-m", "channelkan_fast", "train", *map(str, options), "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Step 60:") for line in process.stderr)
        process.kill()
    assert not out.exists()
    assert "Resuming at step" in run("train", *options, "--out", out).err
    unbroken = trained(tmp_path / "unbroken.safetensors", *options)
    assert unbroken.fusion.weight.any()
    torch.testing.assert_close(load_model(out).state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--preset", "huge"], "unknown preset"),
        (["--baseline", "mamba"], "unknown architecture"),
        (["--baseline", "gru", "--preset", "paper"], "pass one"),
        (["--set", "history=3"], "can't change"),
        (["--set", "channels=4,4"], "such as [32,32]"),
        (["--set", "degree=99"], "degree must be"),
        (["--snr", "5:inf"], "LOW:HIGH"),
        (["--steps", "0"], "steps must be"),
        (["--batch", "100000000"], "batch must be"),
        (["--validation", "1"], "between 0 and 1"),
        (["--device", "abacus"], "unknown device"),
        (["--out", "absent/model.safetensors"], "doesn't exist"),
        (["--out", "."], "isn't a regular file"),
        (["--out", "data.npz"], "one of the inputs"),
        (["--fdd", "--target-variable", "target"], "another band"),
    ],
)
def test_wrong_options_fail_before_training(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    data = saved(tmp_path)
    assert cause in refusal("train", data, "--steps", 10**9, *options)
    assert list(tmp_path.iterdir()) == [data]


def test_nan_in_the_data_keeps_the_earlier_model(tmp_path, out):
    channel = fading(history=16, horizon=4)
    channel[7, 1, 18, 2] = np.inf
    np.save(tmp_path / "data.npy", channel)
    ChannelKAN().save(out)
    earlier = out.read_bytes()
    assert "sample 7" in refusal("train", tmp_path / "data.npy", "--out", out)
    assert out.read_bytes() == earlier


def test_data_with_nothing_to_learn_is_pointed_out(tmp_path, out):
    data = tmp_path / "data.npy"
    noise = np.random.default_rng(0).normal(size=(20, 1, 20, 6, 2)) @ [1, 1j]
    np.save(data, 0 * noise)
    assert "all zero" in refusal("train", data, *QUICK, "--out", out)
    np.save(data, noise)
    line = refusal("train", data, *QUICK, "--preset", "paper", "--out", out)
    assert "learned nothing" in line
    assert "channelkan inspect" in line
    assert not out.exists()
    notes = run("evaluate", data).err
    assert "one antenna" in notes
    assert "channelkan inspect" in notes


def test_a_doppler_model_trains_on_any_shape_and_takes_the_horizon(tmp_path, out):
    data = saved(tmp_path, history=7, horizon=3, subcarriers=5)
    new = trained(out, data, "--preset", "doppler", "--set", "beams=2", "--optimiser", "soap")
    assert (new.config, new.other_band) == (DopplerConfig(horizon=3, beams=2), False)
    # In noise that it never saw, the shipped model has something to learn.
    tuned = trained(out, data, "--init", "doppler", "--snr", "-10")
    assert tuned.config == DopplerConfig(horizon=3)
    assert "--preset doppler" in refusal("train", data, "--baseline", "doppler", "--out", out)
