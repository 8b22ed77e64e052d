from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils import prune

from channelkan_fast import InputError
from channelkan_fast.catalog import build_model, load_model, load_predictor
from channelkan_fast.data import Dataset
from channelkan_fast.evaluation import evaluate
from channelkan_fast.training import Recipe, train
from channelkan_fast.training.batches import Batches
from channelkan_fast.training.processes import Processes
from channelkan_fast.training.state import Standing
from tests.training.channels import SIZES, dataset, fading, small_config

RECIPE = Recipe(steps=30, batch=8)
SOAP = replace(RECIPE, optimiser="soap")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.safetensors"


def run(out, recipe=RECIPE, architecture="channelkan", data=None, preset="paper", **options):
    model = build_model(architecture, small_config(preset), seed=recipe.seed)
    return train(model, [(data or dataset()).split(0.25, 0)], recipe, out, **options)


def an_earlier_model(out):
    build_model("channelkan", small_config(), seed=9).save(out)
    return out.read_bytes()


def assert_same_weights(first, second):
    weights = (load_model(path).state_dict() for path in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def spoil(patch, step, fault):
    """Passes the history of one step's batch through `fault`; returns the steps drawn."""
    draw, drawn = Batches.draw, []

    def spoiled(batches, index):
        history, target = draw(batches, index)
        drawn.append(index)
        return fault(history) if index == step else history, target

    patch.setattr(Batches, "draw", spoiled)
    return drawn


def interrupt(history):
    raise KeyboardInterrupt


@pytest.fixture
def interrupted(out):
    with pytest.MonkeyPatch.context() as patch:
        spoil(patch, 17, interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(out)


@pytest.mark.parametrize(
    ("preset", "optimiser", "peer"),
    [("paper", "adam", "hold"), ("array", "adam", "ar"), ("array", "soap", "ar")],
)
def test_a_trained_model_beats_its_peer_on_other_users(out, preset, optimiser, peer):
    recipe = Recipe(steps=200, batch=32, rate=1e-2, optimiser=optimiser)
    run(out, recipe, data=dataset(users=200), preset=preset)
    pair = [load_predictor(name, **SIZES) for name in (out, peer)]
    ours, theirs = evaluate(dataset(users=100, seed=1), pair, [10])
    assert ours.mean.nmse < 0.95 * theirs.mean.nmse


def test_one_seed_gives_one_result(out, tmp_path):
    twin = tmp_path / "twin.safetensors"
    assert run(out) == run(twin) != run(tmp_path / "other", replace(RECIPE, seed=1))
    assert_same_weights(out, twin)


@pytest.mark.parametrize("architecture", ["channelkan", "gru"])
@pytest.mark.parametrize("recipe", [RECIPE, SOAP], ids=["adam", "soap"])
def test_an_interrupted_run_resumes_to_the_same_weights(
    out, tmp_path, recipe, architecture, monkeypatch
):
    unbroken = tmp_path / "unbroken.safetensors"
    expected = run(unbroken, recipe, architecture)
    earlier = an_earlier_model(out)
    with monkeypatch.context() as patch:
        spoil(patch, 17, interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(out, recipe, architecture)
    assert out.read_bytes() == earlier
    drawn = spoil(monkeypatch, None, None)
    assert run(out, recipe, architecture) == expected
    assert [step for step in drawn if step >= 4] == list(range(15, 30))  # validation draws 0 to 3
    assert_same_weights(out, unbroken)
    assert set(tmp_path.iterdir()) == {out, unbroken}


def with_one_value_conjugated(step):
    channel = fading()
    channel[11, 1, step, 2] = channel[11, 1, step, 2].conj()
    return Dataset.from_arrays(channel[:, :, :8], channel[:, :, 8:])


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"recipe": replace(RECIPE, steps=31)}, r"steps \(it has 30\)"),
        ({"data": with_one_value_conjugated(3)}, "data"),
        ({"data": with_one_value_conjugated(9)}, "data"),
        ({"data": dataset(other_band=True)}, "data"),
    ],
)
def test_another_run_neither_takes_nor_discards_the_saved_state(out, interrupted, other, cause):
    with pytest.raises(InputError, match=f"differs in {cause}.*: pass --restart"):
        run(out, **other)
    assert run(out, **other, resume=False).curve[0][0] == 0


def test_a_damaged_state_is_refused(out, interrupted):
    (state,) = out.parent.iterdir()
    state.write_bytes(state.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"damaged.*--restart"):
        run(out)


@pytest.mark.parametrize("recipe", [RECIPE, SOAP], ids=["adam", "soap"])
def test_nan_stops_the_run_and_keeps_the_best_model(out, recipe, monkeypatch):
    drawn = spoil(monkeypatch, 13, lambda history: history * torch.nan)
    with pytest.raises(InputError, match=r"turned nan by step 15 .*from step 12"):
        run(out, recipe)
    assert max(drawn) == 14
    assert load_model(out).fusion.weight.any()
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("rate", [1e30, 0.9, 1e-12], ids=["nan", "diverges", "stands still"])
@pytest.mark.parametrize("loss", ["nmse", "db"])
def test_a_run_that_learns_nothing_fails_and_replaces_nothing(out, rate, loss):
    earlier = an_earlier_model(out)
    with pytest.raises(InputError, match=r"untouched.*lower --rate"):
        run(out, replace(RECIPE, rate=rate, loss=loss), preset="array")
    assert (out.read_bytes(), list(out.parent.iterdir())) == (earlier, [out])


def test_a_lucky_first_step_is_not_learning():
    def learned(*losses):
        return Standing(2, list(enumerate(losses))).has_learned("nmse")

    assert not learned(1, 0.995, 40)
    assert learned(1, 0.9, 40)
    assert learned(1, 1.2, 0.995)


def test_the_best_weights_are_kept_and_not_the_last(out, monkeypatch):
    monkeypatch.setattr(Recipe, "rate_at", lambda _, step: 3e-3 if step < 15 else 30)
    outcome = run(out)
    assert outcome.best_step == 15
    (result,) = evaluate(dataset(), [load_predictor(out, **SIZES)])
    assert result.mean.nmse < 1 < outcome.curve[-1][1]


def test_a_second_run_to_one_output_is_refused_while_the_first_goes_on(out, monkeypatch):
    def second_run(history):
        with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="another run"):
            pool.submit(run, out, resume=False).result()
        return history

    drawn = spoil(monkeypatch, 17, second_run)
    assert run(out).best_step > 17
    assert 17 in drawn


def test_data_of_both_bands_is_refused(out):
    splits = [dataset(other_band=band).split(0.25, 0) for band in (False, True)]
    with pytest.raises(InputError, match="a model for each"):
        train(build_model("channelkan", small_config()), splits, RECIPE, out)


@pytest.mark.parametrize("whole_users", [False, True])
def test_padding_gets_no_noise_and_thins_out_neither_the_noise_nor_the_loss(whole_users):
    channel = np.zeros((50, 10, 10, 8), np.complex64)
    channel[:, 3:7, :, 2:] = 3
    data = Dataset.from_arrays(channel[:, :, :8], channel[:, :, 8:])
    recipe, alone = Recipe(batch=500, snr=(10, 10)), Processes(torch.device("cpu"))
    history, target = Batches([data], recipe, whole_users, alone).draw(0)
    noise = history - target[:, :, :1]
    assert not noise[target[:, :, :1].expand_as(noise) == 0].any()
    assert target.abs().square().mean().item() == pytest.approx(1)
    assert noise.abs().square().mean().item() == pytest.approx(0.1, rel=0.03)


def test_fdd_targets_are_refused_for_a_model_with_the_forecast(out):
    with pytest.raises(InputError, match=r"another band.*--preset paper"):
        run(out, data=dataset(other_band=True), preset="array")
    assert run(out, data=dataset(other_band=True)).best_step > 0


def test_a_pruned_model_is_written_folded_and_a_customised_one_as_its_state_dict(out, tmp_path):
    model, splits = build_model("channelkan", small_config()), [dataset().split(0.25, 0)]
    prune.l1_unstructured(model.delay.convs[0], "weight", 0.5)
    train(model, splits, RECIPE, out)
    loaded, history = load_model(out), torch.from_numpy(fading(horizon=0))
    torch.testing.assert_close(loaded(history), model(history))
    loaded.save(out)
    assert load_model(out).other_band is False

    loaded.register_forward_hook(lambda _, __, future: 2 * future)
    train(loaded, splits, RECIPE, out)
    torch.testing.assert_close(load_file(out), loaded.state_dict())
    with pytest.raises(InputError, match="a model of your own"):
        load_model(out)
