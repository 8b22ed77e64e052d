"""What the shipped weights must get right, on the reference and on the kernels alike."""

import pytest
import torch

from channelkan_fast.core.errors import InputError
from channelkan_fast.evaluation.metrics import nmse
from channelkan_fast.evaluation.precoding import aligned_nmse
from channelkan_fast.inference.predictor import Predictor
from channelkan_fast.models.doppler import DopplerKAN
from channelkan_fast.ops.backends import TRITON_INTERPRETED
from tests.support.doppler_channels import distance, noisy, user


@pytest.fixture(
    params=["reference", "native", pytest.param("triton", marks=pytest.mark.gpu)], scope="module"
)
def predict(request):
    if request.param == "reference":
        return DopplerKAN.load("doppler").requires_grad_(False)
    on_gpu = request.param == "triton" and not TRITON_INTERPRETED
    return Predictor(device="cuda" if on_gpu else "cpu", backend=request.param)


@pytest.fixture(scope="module")
def forecast(predict):
    return predict.forecast


def test_it_beats_ar(predict):
    history, future = user(16, 48, count=40)
    history = noisy(history)
    assert nmse(predict(history), future) < nmse(Predictor("ar")(history), future)


def test_it_predicts_between_periods_and_denoises(predict):
    ahead = [-2.5, 0, 0.25, 1.5]
    history, future = user(ahead=ahead)
    errors = (predict(noisy(history), ahead) - future).abs().square().mean((0, 2))
    assert (errors < 0.01).all()  # the noise's own power


@pytest.mark.parametrize("offset", [0.3, 0.5, -0.45])
def test_a_carrier_offset_leaves_the_instants_between_periods_whole(predict, offset):
    history, future = user(ahead=[0.5])
    result = predict(
        noisy(history) * torch.exp(2j * torch.pi * offset * torch.arange(16))[:, None], [0.5]
    )
    assert aligned_nmse(result, future) < 0.01


def test_an_instant_does_not_depend_on_the_others(predict):
    history = noisy(user()[0])
    assert distance(predict(history, [2])[:, 0], predict(history)[:, 1]) < 1e-4


@pytest.mark.parametrize(
    ("antennas", "subcarriers", "steps"), [(1, 1, 16), (1, 24, 8), (256, 2, 16), (5, 7, 64)]
)
@pytest.mark.parametrize("count", [1, 3])
def test_noise_free_rays(predict, antennas, subcarriers, steps, count):
    history, future = user(antennas, subcarriers, steps, ahead=[1], count=count)
    assert nmse(predict(history, [1]), future) < 0.01


@pytest.mark.parametrize("shape", [(1, 2, 1), (4, 3, 5), (32, 16, 12), (2, 64, 3)])
def test_a_constant_stays_constant(predict, shape):
    future = predict(torch.full(shape, 2 - 1j))
    assert (future == 2 - 1j).all()


def test_it_beats_holding_for_a_user_at_rest(predict):
    history, future = user(doppler=0)
    history = noisy(history, 40)
    assert nmse(predict(history), future) < nmse(history[:, -4:], future)


def test_silent_antennas_stay_silent(predict):
    history, future = user()
    history = noisy(history)
    history[::2] = future[::2] = 0
    result = predict(history)
    assert result[::2].abs().max() < 0.01
    assert nmse(result, future) < 1.5 * nmse(predict(history[1::2]), future[1::2])


def test_zeros_give_zeros(predict):
    assert not predict(torch.zeros(20, 16, 5, dtype=torch.complex64)).any()


def test_one_snapshot_is_held(predict):
    history = user(steps=1)[0]
    assert torch.equal(predict(history, [0.5, 3]), history.expand(-1, 2, -1))


@pytest.mark.parametrize("mark", [0, torch.nan, torch.inf])
def test_snapshots_before_a_loss_still_help(predict, mark):
    history, future = user(16, 24, count=40)
    history = noisy(history)
    since_the_last_loss = nmse(predict(history[:, 13:]), future)
    history[:, [1, 4, 7, 8, 12], slice(None) if mark == 0 else 3] = mark
    assert nmse(predict(history), future) < since_the_last_loss


@pytest.mark.parametrize("rows", [[0, 14, 15], [3, 7, 11, 15], [*range(1, 16, 2)]])
def test_a_slow_user_with_few_snapshots_beats_holding(predict, rows):
    whole, future = user(16, 48, count=20, doppler=0.001)
    history = torch.zeros_like(whole)
    history[:, rows] = noisy(whole)[:, rows]
    assert nmse(predict(history), future) < nmse(history[:, -1:].expand_as(future), future)


def test_losses_at_the_ends_only_shorten_the_history(predict):
    history = noisy(user()[0])
    short = predict(history[:, 3:-2], [3, 4.5])
    history[:, :3] = history[:, -2:] = 0
    assert distance(predict(history, [1, 2.5]), short) < 1e-3


def test_the_only_snapshot_that_arrived_is_held(forecast):
    history = user()[0]
    history[:, :5], history[:, 6:] = torch.nan, 0
    channel, error = forecast(history, [1])
    assert torch.equal(channel, history[:, 5:6])
    assert error == 1


@pytest.mark.parametrize("steps", [2, 3, 5])
@pytest.mark.parametrize("doppler", [0.003, 0.03, 0.3])
def test_a_short_history_beats_holding(predict, steps, doppler):
    history, future = user(16, 48, steps, count=40, doppler=doppler)
    history = noisy(history)
    assert nmse(predict(history), future) < nmse(history[:, -1:].expand_as(future), future)


def test_null_subcarriers_stay_zero_and_spare_the_others(predict):
    history, future = user(16, 48, count=20)
    history, live = noisy(history), torch.ones(48, dtype=torch.bool)
    live[[0, 1, 2, 24, 46, 47]] = False
    result, narrow = predict(history * live), predict(history[..., 3:46])[..., live[3:46]]
    assert not result[..., ~live].any()
    assert nmse(result[..., live], future[..., live]) < 1.2 * nmse(narrow, future[..., live])


@pytest.mark.parametrize(("doppler", "snr_db"), [(0.003, 30), (0.1, 5), (0.1, 20), (3, 20)])
def test_the_expected_error_is_within_3_db(forecast, doppler, snr_db):
    history, future = user(16, 48, count=1000 if doppler > 1 else 100, doppler=doppler)
    channel, error = forecast(noisy(history, snr_db))
    assert abs((error.mean() / nmse(channel, future)).log2()) < 1


def test_far_ahead_it_gives_zero_and_says_so(forecast):
    ahead = [32, 48, 64, 128, 1000]
    history, future = user(count=40, ahead=ahead)
    channel, error = forecast(noisy(history), ahead)
    assert ((channel - future).norm(dim=(0, 2)) < 1.1 * future.norm(dim=(0, 2))).all()
    assert (error > 0.5).all()
    assert error[-1] > 0.99
    assert channel[:, -1].abs().max() < 1e-6


def test_white_noise_gives_nearly_zero(predict):
    assert predict(torch.randn(8, 16, 24, dtype=torch.complex64)).abs().square().mean() < 0.03


@pytest.mark.parametrize("unit", [1e-30, 1e-15, 1e15, 1e30])
def test_units(predict, unit):
    history = noisy(user()[0])
    assert distance(predict(history * unit) / unit, predict(history)) < 1e-3


def test_a_user_does_not_depend_on_its_neighbours(predict):
    history = noisy(user()[0])
    results = predict(torch.stack([history * 1e12, history, history * 0, history * torch.nan]))
    assert distance(results[1], predict(history)) < 1e-3
    assert results[3].isnan().all()


def test_leading_axes_and_strides(predict):
    history = torch.randn(2, 3, 5, 4, 2, dtype=torch.complex64).transpose(-1, -3)
    assert distance(predict(history)[1, 2], predict(history[1, 2].contiguous())) < 1e-4
    assert predict(history[:0], [1]).shape == (0, 3, 2, 1, 5)


@pytest.mark.parametrize(
    ("shape", "ahead", "message"),
    [
        ((257, 2, 1), None, "antennas for DopplerKAN must be from 1 to 256"),
        ((1, 65, 1), None, "snapshots for DopplerKAN must be from 1 to 64"),
        ((4, 4), None, "antennas, time steps, subcarriers"),
        ((1, 2, 1), [], "number of instants"),
        ((1, 2, 1), [float("nan")], "finite"),
        ((1, 2, 1), [1j], "real numbers"),
        ((1, 2, 1), [1, [2]], "real numbers"),
        ((1, 2, 1), 2, "sequence"),
    ],
)
def test_bad_input_is_named(predict, shape, ahead, message):
    with pytest.raises(InputError, match=message):
        predict(torch.ones(shape, dtype=torch.complex64), ahead)
