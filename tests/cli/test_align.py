import json

import numpy as np
import pytest
import torch

from channelkan_fast import Config, Predictor, align
from tests.cli.running import run
from tests.support.doppler_channels import impaired, rays


@pytest.fixture
def recordings(tmp_path):
    """Every snapshot has its own gain, phase and timing, so those in the targets do too."""
    users = torch.stack([impaired(rays(4, 12, range(20), seed=n), n) for n in range(24)]).numpy()
    np.save(tmp_path / "users.npy", users)
    return tmp_path / "users.npy"


def test_predict(recordings, tmp_path):
    out = tmp_path / "future.npy"
    assert run("predict", recordings, "--model", "ar", "--align", "--out", out).code == 0
    expected = Predictor("ar", config=Config(20, 4, 12))(align(np.load(recordings)))
    np.testing.assert_array_equal(np.load(out), expected)


def test_train_and_evaluate(recordings, tmp_path):
    out = tmp_path / "model.safetensors"
    options = ["--baseline", "wiener", "--steps", 20, "--out", out, "--align"]
    assert run("train", recordings, *options).code == 0
    scored = run("evaluate", recordings, "--model", out, "--json", "--align")
    assert "judge by the aligned" in scored.err
    errors = {r["model"]: r["retimed_nmse"] for r in json.loads(scored.out)["results"]}
    assert errors["model"] < 0.5 * errors["hold"]
    assert errors["ar"] < 0.1 * errors["hold"]
