"""A user's own module and data."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from channelkan_fast import ChannelKAN, InputError
from channelkan_fast.catalog import load_predictor
from channelkan_fast.evaluation import evaluate
from channelkan_fast.training import Recipe, train
from channelkan_fast.training.step import Step
from tests.support.own_models import Filter
from tests.training.channels import dataset, fading, small_config

RECIPE = Recipe(steps=40, batch=16, rate=0.03)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.safetensors"


def samples(units=1.0, **sizes):
    return TensorDataset(*torch.from_numpy(units * fading(**sizes)).split([8, 2], dim=2))


def fresh():
    torch.manual_seed(0)
    return Filter()


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_it_learns_in_any_units_and_its_checkpoint_scores_the_same(out, optimiser):
    model, test = fresh(), samples(1e-6, seed=1)
    train(model, samples(1e-6), replace(RECIPE, optimiser=optimiser), out)
    stored = f"tests.support.own_models:Filter@{out}"
    own, loaded = evaluate(test, [model, stored])
    assert own.mean == loaded.mean
    assert own.mean.nmse < 0.3  # from 1
    assert (model.frozen, model.training) == (1, True)
    future = load_predictor(stored, 8, 2, 6)(1e-6 * fading(horizon=0))
    assert isinstance(future, np.ndarray)
    assert 1e-7 < np.abs(future).mean() < 1e-5


def test_dropout_and_buffers_resume_and_the_callers_generator_stays(out, tmp_path, monkeypatch):
    unbroken, resumed, prepare = fresh(), fresh(), Step.prepare
    generator = torch.get_rng_state()
    train(unbroken, samples(), RECIPE, tmp_path / "unbroken.safetensors")
    assert torch.equal(generator, torch.get_rng_state())

    def interrupted(step, index):
        if index == 22:
            raise KeyboardInterrupt
        prepare(step, index)

    with monkeypatch.context() as patch:
        patch.setattr(Step, "prepare", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(fresh(), samples(), RECIPE, out)
    train(resumed, samples(), RECIPE, out)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_torch_data_set_trains_our_model_as_the_same_arrays_do(out):
    models = [ChannelKAN(small_config()) for _ in range(3)]
    for model in models[1:]:
        model.load_state_dict(models[0].state_dict())
    for model, data in zip(models, [dataset(), samples(), list(samples())], strict=True):
        train(model, data, Recipe(steps=10), out)
    for model in models[1:]:
        torch.testing.assert_close(model.state_dict(), models[0].state_dict(), rtol=0, atol=0)


def test_fdd_targets_stay_known_inside_torchs_wrappers(out):
    wrapped = ConcatDataset([Subset(dataset(other_band=True), range(12))])
    with pytest.raises(InputError, match="another band"):
        train(ChannelKAN(small_config("array")), wrapped, RECIPE, out)


PAIR = samples()[0]


@pytest.mark.parametrize(
    ("model", "data", "cause"),
    [
        (torch.nn.Identity(), samples(), "nn.Module with weights"),
        (torch.nn.Linear(6, 6, dtype=torch.complex64), samples(), r"to complex \(\d+, 2, 2, 6\)"),
        (ChannelKAN(small_config()).requires_grad_(False), samples(), "nothing to train"),
        (Filter(), "data.h5", "open_dataset"),
        (Filter(), [], "no data"),
        (Filter(), torch.utils.data.DataLoader(samples()), "DataLoader"),
        (Filter(), [PAIR, (*PAIR, 1)], "sample 1 isn't"),
        (Filter(), [PAIR, (PAIR[0].real, PAIR[1])], "sample 1 must be complex"),
        (Filter(), [PAIR, (PAIR[0][:1], PAIR[1][:1])], "sample 1 has the shapes"),
        (Filter(), [PAIR, (PAIR[0] / 0, PAIR[1])], "sample 1"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(out, model, data, cause):
    with pytest.raises(InputError, match=cause):
        train(model, data, RECIPE, out)
    assert not list(out.parent.iterdir())
