import copy
import math

import pytest
import torch
from torch.linalg import eigvalsh

from channelkan_fast import InputError
from channelkan_fast.catalog import build_model
from channelkan_fast.checks.verification import random_model, relative_error
from channelkan_fast.data import Dataset
from channelkan_fast.models.channelkan import DENSE_FUSION_RATE
from channelkan_fast.training import Recipe
from channelkan_fast.training.batches import Batches
from channelkan_fast.training.processes import Processes
from channelkan_fast.training.step import Step, loss_of
from tests.training.channels import dataset, small_config

ALONE = Processes(torch.device("cpu"))


def test_steps_equal_torchs_adam_with_clipping():
    recipe = Recipe(steps=4, batch=8, clip=0.05)
    model = build_model("channelkan", small_config())
    twin = copy.deepcopy(model)
    branches = [*twin.frequency.parameters(), *twin.delay.parameters()]
    optimiser = torch.optim.Adam([{"params": branches}, {"params": twin.fusion.parameters()}])
    step, batches = Step(model, recipe, ALONE), Batches([dataset()], recipe, False, ALONE)
    for index in range(recipe.steps):
        (history, target), rate = batches.draw(index), recipe.rate_at(index)
        step.prepare(index)
        loss = step(history, target)

        optimiser.zero_grad()
        expected = (twin(history) - target).abs().square().mean()
        expected.backward()
        assert torch.nn.utils.clip_grad_norm_(twin.parameters(), recipe.clip) > recipe.clip
        for group, factor in zip(optimiser.param_groups, (1, DENSE_FUSION_RATE), strict=True):
            group["lr"] = rate * factor
        optimiser.step()
        torch.testing.assert_close(loss, expected.detach())
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_soap_is_adam_in_the_eigenbasis_of_the_gradients():
    recipe = Recipe(steps=100, batch=32, clip=1e9, optimiser="soap")
    model = random_model(small_config("array"))
    step, batches = Step(model, recipe, ALONE), Batches([dataset()], recipe, True, ALONE)
    weight, basis = model.delay.convs[0].weight, step.bases["delay.convs.0.weight"]
    outer = inner = mean = squares = 0
    for index in range(4):
        before = weight.detach().flatten(1).clone()
        step.prepare(index)
        left, right = basis.left[0], basis.right[0]
        for vectors, moment in [(left, outer), (right, inner)] if index else []:
            assert relative_error(vectors.T @ moment @ vectors, eigvalsh(moment).diag()) < 1e-5
        step(*batches.draw(index))

        grad = weight.grad.flatten(1)
        outer, inner = 0.99 * outer + grad @ grad.T, 0.99 * inner + grad.T @ grad
        mean = 0.95 * mean + 0.05 * grad
        squares = 0.99 * squares + 0.01 * (left.T @ grad @ right) ** 2
        spread = (squares / (1 - 0.99 ** (index + 1))).sqrt() + 1e-12
        move = left @ (left.T @ mean @ right / spread) @ right.T / (1 - 0.95 ** (index + 1))
        taken = (before - weight.detach().flatten(1)) / recipe.rate_at(index)
        assert relative_error(taken, move) < 1e-3  # a small difference of fp32 weights


def test_the_two_losses():
    target = torch.ones(2, 3, 4, 5, dtype=torch.complex64)
    prediction = target + torch.tensor([0.1j, 1])[:, None, None, None]
    assert loss_of(prediction, target, "nmse").item() == pytest.approx(0.505)
    assert loss_of(prediction, target, "db").item() == pytest.approx(-10, abs=1e-3)


def test_the_rate_rises_to_its_peak_and_decays_to_nothing():
    rates = [Recipe(steps=1000, rate=2.0).rate_at(step) for step in range(1000)]
    assert max(rates) == rates[100] == pytest.approx(2)
    assert rates[100:] == sorted(rates[100:], reverse=True)
    assert 0 < rates[-1] < 1e-4


def test_each_step_has_fresh_noise_in_the_range_and_one_phase_for_history_and_target():
    steady = torch.full((1, 4, 20, 200), 1e-6, dtype=torch.complex64).numpy()
    data = Dataset.from_arrays(steady[:, :, :16], steady[:, :, 16:])
    batches = Batches([data], Recipe(batch=400, snr=(10, 20)), True, ALONE)
    history, target = batches.draw(0)
    torch.testing.assert_close(target.abs(), torch.ones(100, 4, 4, 200))
    assert target.mean().abs() < 0.3
    noise = history - target[:, :, :1]
    snr = -10 * noise.abs().square().mean((1, 2, 3)).log10()
    assert 9.8 < snr.min() < 11 < 19 < snr.max() < 20.2
    assert batches.draw(0)[0].equal(history)
    later, later_target = batches.draw(1)
    assert (noise.sgn().conj() * (later - later_target[:, :, :1]).sgn()).mean().abs() < 0.01


def test_a_silent_user_gets_no_noise():
    silence = torch.zeros(2, 2, 10, 6, dtype=torch.complex64).numpy()
    data = Dataset.from_arrays(silence[:, :, :8], silence[:, :, 8:])
    assert not Batches([data], Recipe(batch=4), True, ALONE).draw(0)[0].any()


def test_data_sets_take_turns_with_as_many_links_each():
    batches = Batches([dataset(antennas=2), dataset(antennas=4)], Recipe(batch=8), True, ALONE)
    assert [batches.draw(step)[0].shape[:2] for step in range(3)] == [(4, 2), (2, 4), (4, 2)]


def test_a_batch_that_processes_cant_share_is_refused():
    with pytest.raises(InputError, match="multiple of 6"):
        Batches([dataset()], Recipe(batch=8), True, Processes(torch.device("cpu"), 0, 3))


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 0},
        {"rate": math.nan},
        {"snr": (30, 5)},
        {"loss": "l1"},
        {"seed": -1},
        {"optimiser": "sgd"},
    ],
)
def test_a_wrong_recipe_is_refused(change):
    with pytest.raises(InputError, match=f"(?i){next(iter(change))}"):
        Recipe(**change)
