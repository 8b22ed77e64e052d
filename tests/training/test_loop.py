from dataclasses import replace

import pytest
import safetensors.torch
import torch

from channelkan_fast import InputError
from channelkan_fast.architectures import build_model, load_model
from channelkan_fast.catalog import load_predictor
from channelkan_fast.evaluation import evaluate
from channelkan_fast.training import Recipe, train
from channelkan_fast.training.batches import Batches
from tests.training.channels import SIZES, dataset, small_config

RECIPE = Recipe(steps=30, batch=8)
SOAP = replace(RECIPE, optimiser="soap")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.safetensors"


def run(out, recipe=RECIPE, architecture="channelkan", data=None, preset="paper", **options):
    model = build_model(architecture, small_config(preset), seed=recipe.seed)
    return train(model, [(data or dataset()).split(0.25, 0)], recipe, out, **options)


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
    out.write_text("an earlier model")
    with monkeypatch.context() as patch:
        spoil(patch, 17, interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(out, recipe, architecture)
    assert out.read_text() == "an earlier model"
    drawn = spoil(monkeypatch, None, None)
    assert run(out, recipe, architecture) == expected
    assert [step for step in drawn if step >= 4] == list(range(15, 30))  # validation draws 0 to 3
    assert_same_weights(out, unbroken)
    assert set(tmp_path.iterdir()) == {out, unbroken}


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"recipe": replace(RECIPE, steps=31)}, "steps"), ({"data": dataset(seed=1)}, "data")],
)
def test_another_run_neither_takes_nor_discards_the_saved_state(out, interrupted, other, cause):
    with pytest.raises(InputError, match=f"differs in {cause}: pass --restart"):
        run(out, **other)
    assert run(out, **other, resume=False).curve[0][0] == 0


def test_a_state_that_names_no_optimiser_resumes_with_adam(out, interrupted, monkeypatch):
    (state,) = out.parent.iterdir()
    with safetensors.safe_open(state, "pt") as file:
        metadata = file.metadata()
    older = metadata["run"].replace('"optimiser": "adam", ', "")
    assert older != metadata["run"]
    tensors = safetensors.torch.load(state.read_bytes())
    safetensors.torch.save_file(tensors, state, metadata | {"run": older})
    with pytest.raises(InputError, match="differs in optimiser"):
        run(out, SOAP)
    drawn = spoil(monkeypatch, None, None)
    run(out)
    assert min(step for step in drawn if step >= 4) == 15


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


def test_untrained_weights_never_replace_an_earlier_model(out):
    out.write_text("an earlier model")
    with pytest.raises(InputError, match=r"untouched.*lower --rate"):
        run(out, replace(RECIPE, rate=1e30))
    assert out.read_text() == "an earlier model"


def test_the_best_weights_are_kept_and_not_the_last(out):
    outcome = run(out, replace(RECIPE, rate=30.0), preset="array")
    assert outcome.best_step == 0 < outcome.curve[-1][0]
    assert not load_model(out).fusion.weight.any()


def test_fdd_targets_are_refused_for_a_model_with_the_forecast(out):
    with pytest.raises(InputError, match=r"another band.*--preset paper"):
        run(out, data=dataset(other_band=True), preset="array")
    assert run(out, data=dataset(other_band=True)).best_step > 0
