import json

import numpy as np
import pytest
import torch

from channelkan_fast import InputError
from channelkan_fast.catalog import Forecaster, load_predictor
from channelkan_fast.data import Dataset, dataset
from channelkan_fast.evaluation import Result, evaluate, group_speeds
from channelkan_fast.evaluation.precoding import sum_rate
from tests.training.channels import fading

HOLD = load_predictor("hold", 8, 2, 48)


def tones(turns, gains=1, speeds=None):
    """Each user's phase turns by so much in each step."""
    phases = np.exp(2j * np.pi * np.multiply.outer(turns, np.arange(10)))
    channel = (np.reshape(gains, (-1, 1)) * phases)[:, None, :, None] * np.ones((4, 1, 48))
    return Dataset.from_arrays(channel[:, :, :8], channel[:, :, 8:], speeds)


def hold_error(turn, ahead):
    return 2 - 2 * np.cos(2 * np.pi * turn * ahead)


def test_hold_on_tones_by_speed_and_step_whatever_each_users_power():
    data = tones([0.02, 0.1, 0.1], gains=[1e-15, 1, 1e15], speeds=[10, 50, 50])
    (result,) = evaluate(data, [HOLD])
    slow, fast = (hold_error(turn, np.array([1, 2])) for turn in (0.02, 0.1))
    assert result.by_speed[10].nmse_by_step == pytest.approx(slow, rel=1e-4)
    assert result.by_speed[50].nmse == pytest.approx(fast.mean(), rel=1e-4)
    assert result.mean.nmse == pytest.approx((slow + 2 * fast).mean() / 3, rel=1e-4)
    assert result.mean.nmse_db == pytest.approx(10 * np.log10(result.mean.nmse))
    # Hold is right but for a common phase.
    assert (result.mean.sgcs, result.mean.spectral_efficiency) == pytest.approx((1, 7.331), 1e-4)


def test_noise_is_relative_to_each_user_and_on_the_history_alone():
    data = tones(np.zeros(200), gains=np.logspace(-6, 6, 200))
    clean, at_10, at_20 = (r.mean for r in evaluate(data, [HOLD], [None, 10, 20]))
    assert clean.nmse < 1e-12
    assert (at_10.nmse, at_20.nmse) == pytest.approx((0.1, 0.01), rel=0.02)


@pytest.mark.parametrize("noisy_targets", [False, True])
def test_padding_changes_neither_the_noise_nor_the_score(noisy_targets):
    channel = np.zeros((100, 10, 10, 48), np.complex64)
    channel[:50, :4, :, 8:] = channel[50:, 5:7] = 1
    data = Dataset.from_arrays(channel[:, :, :8], channel[:, :, 8:])
    (result,) = evaluate(data, [HOLD], [20], noisy_targets=noisy_targets)
    assert result.mean.nmse == pytest.approx(0.02 / 1.01 if noisy_targets else 0.01, rel=0.03)


def test_noisy_targets_put_a_floor_under_a_perfect_prediction():
    perfect = Forecaster("perfect", 8, 2, lambda history: 0 * history + 1)
    (result,) = evaluate(tones(np.zeros(200)), [perfect], [18], noisy_targets=True)
    assert result.mean.nmse == pytest.approx(0.0156, rel=0.015)


def test_the_noise_depends_on_the_seed_alone():
    data = tones([0.01, 0.02])
    first, twin = evaluate(data, [HOLD, HOLD], [10])
    assert first == evaluate(data, [HOLD], [0, 10])[1]
    assert (twin.mean, twin.difference) == (first.mean, (0, 0, 0))
    assert first != evaluate(data, [HOLD], [10], seed=1)[0]


def test_silent_users_and_null_subcarriers_are_left_out():
    channel = fading(users=3, subcarriers=48)
    channel[0], channel[..., :5] = 0, 0
    (padded,) = evaluate(Dataset.from_arrays(channel[:, :, :8], channel[:, :, 8:]), [HOLD])
    live = channel[1:, ..., 5:]
    (plain,) = evaluate(Dataset.from_arrays(live[:, :, :8], live[:, :, 8:]), [HOLD])
    assert padded.mean.users == 2
    assert (padded.mean.nmse, padded.mean.sgcs) == pytest.approx((plain.mean.nmse, plain.mean.sgcs))
    with pytest.raises(InputError, match="all zero"):
        evaluate(tones([0.1], gains=0), [HOLD])


def test_a_prediction_of_nan_is_refused():
    with pytest.raises(InputError, match="broken predicts NaN"):
        evaluate(tones([0.1]), [Forecaster("broken", 8, 2, lambda history: history * np.nan)])


def test_results_survive_strict_json_even_with_no_error():
    (result,) = evaluate(tones([0.0], speeds=[3]), [HOLD])
    assert Result.from_json(json.loads(json.dumps(result.as_json(), allow_nan=False))) == result


def test_many_speeds_are_rounded_and_few_are_kept():
    groups = group_speeds(np.linspace(10, 100, 500))
    assert list(groups) == list(range(10, 101, 10))
    assert (sum(groups.values()) == 1).all()
    assert list(group_speeds(np.array([3.5, 120, 3.5]))) == [3.5, 120]


def test_lost_snapshots_get_no_noise_and_are_not_held():
    history, target = tones(np.zeros(200)).read(0, 200)
    history[:, :, 2] = history[::2, :, 5:] = 0
    (result,) = evaluate(Dataset.from_arrays(history, target), [HOLD], [10])
    assert result.mean.nmse == pytest.approx(0.1, rel=0.05)


def test_the_aligned_measures_forgive_a_phase_and_a_timing():
    history, target = tones([0.1, 0.2]).read(0, 2)
    late = target * np.exp(-1j * np.pi * np.arange(48) / 48)
    turned, delayed = (
        evaluate(Dataset.from_arrays(history, each), [HOLD])[0].mean for each in (target, late)
    )
    assert turned.aligned_nmse < 1e-9 < 1 < turned.nmse
    assert delayed.aligned_nmse == pytest.approx(1 - np.sinc(0.5) ** 2, abs=1e-3)
    assert delayed.retimed_nmse < 1e-9


@pytest.mark.parametrize("block_size", [2**21, 1])
def test_the_sum_rate_of_groups_that_span_blocks(block_size, monkeypatch):
    monkeypatch.setattr(dataset, "BLOCK_SIZE", block_size)
    random = torch.Generator().manual_seed(0)
    channel = torch.randn(7, 12, 3, 4, dtype=torch.complex64, generator=random)
    history, target = channel[:, :, :2], channel[:, :, 2:]
    data = Dataset.from_arrays(history.numpy(), target.numpy())
    (result,) = evaluate(data, [lambda past: past[:, :, :1]])
    rates = [
        sum_rate(*(each[:6].unflatten(0, (2, 3)) for each in (seen, target))).mean().item()
        for seen in channel.split(1, dim=2)
    ]
    assert result.sum_rate == pytest.approx((3, *rates), rel=1e-4)
    assert Result.from_json(json.loads(json.dumps(result.as_json()))) == result
    for part in (np.s_[:1], np.s_[:, :1]):
        alone = Dataset.from_arrays(history[part].numpy(), target[part].numpy())
        assert evaluate(alone, ["hold"])[0].sum_rate is None
