"""DopplerKAN and the baselines, behind the `Predictor` that ChannelKAN has."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

from channelkan_fast import BackendError, Config, DopplerKAN, InputError, Predictor
from channelkan_fast.catalog import build_model
from channelkan_fast.inference.engines import ENGINES
from channelkan_fast.inference.engines.native_doppler import NativeDoppler
from tests.support.doppler_channels import distance, noisy, user

HISTORY, AHEAD = noisy(user(3, 5, steps=18)[0]), [0, 0.5]


@pytest.mark.parametrize("which", ["native", "reference"])
def test_the_default_takes_any_kind_of_array_and_any_instant(which):
    predictor, exact = (
        Predictor(backend=which),
        DopplerKAN.load("doppler")(HISTORY.cdouble(), AHEAD),
    )
    for history in (HISTORY, HISTORY.cdouble(), HISTORY.numpy()):
        future = predictor(history, AHEAD)
        assert (type(future), future.dtype) == (type(history), history.dtype)
        assert distance(torch.as_tensor(future), exact.detach()) < 1e-3
    assert predictor(HISTORY).shape[-2] == 4


@pytest.mark.parametrize("which", ["native", "reference"])
def test_a_stream_keeps_16_snapshots_and_survives_pickling(which):
    predictor, history = Predictor(backend=which), HISTORY.numpy()
    *early, before, last = np.moveaxis(history, -2, 0)
    assert [predictor.step(snapshot) is None for snapshot in early] == [True] * 15 + [False]
    with pytest.raises(InputError, match="ahead"):
        predictor.step(before, ahead="soon")
    assert np.array_equal(predictor.step(before), predictor(history[..., 1:17, :]))
    copy = pickle.loads(pickle.dumps(predictor))
    assert np.array_equal(copy.step(last, AHEAD), predictor(history[..., 2:, :], AHEAD))


def test_a_stream_refuses_too_many_antennas_at_once():
    with pytest.raises(InputError, match="257 antennas"):
        Predictor().step(np.ones((257, 2), np.complex64))


@pytest.mark.parametrize("model", ["uma-array", "ar"])
def test_a_model_with_fixed_instants_refuses_others(model):
    with pytest.raises(InputError, match=r"takes no ahead.*doppler"):
        Predictor(model)(np.ones((1, 16, 48), np.complex64), ahead=[1])


def test_a_pruned_model_stays_fused():
    model = DopplerKAN.load("doppler")
    prune.l1_unstructured(model.second, "hidden", 0.5)
    model.second.hidden_orig.data *= 0.5
    predictor = Predictor(model)
    assert isinstance(predictor._engine, NativeDoppler)
    assert distance(predictor(HISTORY), model(HISTORY).detach()) < 1e-3


def test_a_customised_model_runs_its_own_forward_and_isnt_saved(tmp_path):
    model = DopplerKAN.load("doppler")
    model.register_forward_hook(lambda module, inputs, future: 2 * future)
    assert distance(Predictor(model)(HISTORY, AHEAD), 2 * Predictor()(HISTORY, AHEAD)) < 1e-3
    with pytest.raises(InputError, match="forward hook"):
        model.save(tmp_path / "model.safetensors")


def test_a_back_end_that_a_family_lacks_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(ENGINES, "doppler", {"triton": ""})
    with pytest.raises(BackendError, match="doppler model has no native back end"):
        Predictor(backend="native")
    assert Predictor()(HISTORY).equal(Predictor(backend="reference")(HISTORY))


def test_a_baseline_runs_as_its_module():
    model = build_model("gru", Config(18, 2, 5))
    torch.nn.init.normal_(model.readout)
    torch.testing.assert_close(Predictor(model)(HISTORY.cdouble()), model(HISTORY).cdouble())
