"""The files in format_1/ were written by the code of commit 66ae541. They must always open."""

import json
import shutil

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from channelkan_fast import ChannelKAN
from channelkan_fast.catalog import build_model, load_predictor
from channelkan_fast.data import open_dataset
from channelkan_fast.data.simulate import Scenario, simulate
from channelkan_fast.evaluation import evaluate
from channelkan_fast.training import Recipe, train
from tests.data.saving import FORMAT_1, read_all

DATA, MODEL = FORMAT_1 / "data.h5", FORMAT_1 / "model.safetensors"


def test_a_data_set_opens_whole():
    data = open_dataset(DATA)
    with h5py.File(DATA) as file:
        stored = np.concatenate([file["history"], file["target_fdd"]], 2)
        np.testing.assert_array_equal(data.speeds, file["speed_kmh"])
    np.testing.assert_array_equal(read_all(data), stored)
    assert data.other_band


def test_its_seed_still_gives_its_data():
    pytest.importorskip("sionna")
    with h5py.File(DATA) as file:
        settings = json.loads(file.attrs["settings"])
    seed, stored = settings.pop("seed"), read_all(open_dataset(DATA))
    again = read_all(simulate(len(stored), Scenario(**settings), seed))
    assert np.linalg.norm(again - stored) < 1e-4 * np.linalg.norm(stored)


def test_a_checkpoint_opens_whole_and_scores_as_it_did():
    stored = safetensors.torch.load_file(MODEL)
    torch.testing.assert_close(ChannelKAN.load(MODEL).state_dict(), stored, rtol=0, atol=0)
    (result,) = evaluate(open_dataset(DATA), [load_predictor(MODEL, 4, 1, 4)])
    assert result.mean.nmse == pytest.approx(0.092374, rel=1e-4)


def test_an_unfinished_run_resumes_to_that_checkpoint(tmp_path, capsys):
    shutil.copy(FORMAT_1 / "unfinished.safetensors.resume", tmp_path)
    finished = ChannelKAN.load(MODEL)
    model, splits = build_model("channelkan", finished.config), [open_dataset(DATA).split(0.25, 0)]
    train(model, splits, Recipe(steps=20, batch=4, rate=0.02), tmp_path / "unfinished.safetensors")
    assert "Resuming at step 10" in capsys.readouterr().err
    torch.testing.assert_close(model.state_dict(), finished.state_dict())
