import math

import numpy as np
import pytest
import torch

from channelkan_fast import InputError
from channelkan_fast.evaluation.precoding import aligned_nmse, sum_rate


def channels(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


def test_aligned_nmse_is_what_the_best_gain_for_each_step_leaves():
    target = channels(8, 3, 12)
    prediction = (target + 0.3 * channels(8, 3, 12, seed=1)) * channels(3, 1, seed=2)
    left = []
    for ours, true in zip(prediction.unbind(1), target.unbind(1), strict=True):
        _, residual, *_ = np.linalg.lstsq(ours.reshape(-1, 1), true.flatten())
        left.append(residual[0] / true.norm() ** 2)
    assert aligned_nmse(1e-25 * prediction, 1e25 * target) == pytest.approx(np.mean(left), 1e-4)


def test_a_timing_offset_counts_unless_the_delay_is_fitted():
    target = channels(4, 3, 30)
    taps = torch.tensor([0.37, -2.71, 11.06])[:, None]
    late = target * torch.exp(-2j * math.pi * taps * torch.arange(30) / 30)
    assert aligned_nmse(late, target) > 0.5
    assert aligned_nmse(late, target, delay=True) < 1e-9


def test_lost_targets_dont_count_and_a_prediction_of_zero_scores_one():
    target = channels(4, 2, 12)
    target[:, 1] = 0
    assert aligned_nmse(target + (target == 0), target) < 1e-9
    assert aligned_nmse(0 * target, target) == 1


def test_sum_rate_follows_the_pseudo_inverse():
    true = channels(3, 5, 2, 4).numpy()
    true /= np.sqrt((abs(true) ** 2).mean((1, 2, 3), keepdims=True))
    seen = true + 0.2 * channels(3, 5, 2, 4, seed=1).numpy()
    expected = np.zeros(2)
    for step, tone in np.ndindex(2, 4):
        beams = np.linalg.pinv(seen[..., step, tone])
        gains = abs(true[..., step, tone] @ (beams / np.linalg.norm(beams, axis=0))) ** 2 * 100 / 3
        wanted = gains.diagonal()
        expected[step] += np.log2(1 + wanted / (1 + gains.sum(1) - wanted)).sum() / 4
    units = channels(3, 1, 1, 1, seed=2) * 1e-20
    rates = sum_rate(torch.tensor(seen) * channels(3, 1, 2, 4), torch.tensor(true) * units, 20)
    assert rates.numpy() == pytest.approx(expected, 1e-4)


def test_null_subcarriers_and_users_with_one_channel_leave_the_rate_finite():
    true = channels(2, 4, 8, 1, 6)
    padded = torch.nn.functional.pad(true, (2, 1))
    torch.testing.assert_close(sum_rate(padded, padded), sum_rate(true, true))
    twins = true[:, :1].expand_as(true)
    assert (sum_rate(twins, twins) < sum_rate(true, true) / 4).all()
    assert (sum_rate(0 * true, true) == 0).all()


def test_more_users_than_antennas_are_refused():
    with pytest.raises(InputError, match="3 users with 2 antennas"):
        sum_rate(channels(3, 2, 1, 1), channels(3, 2, 1, 1))
