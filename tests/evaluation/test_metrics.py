import math

import pytest
import torch

from channelkan_fast.evaluation import metrics


@pytest.fixture
def target():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(3, 32, 4, 5, dtype=torch.complex128, generator=generator)


def turned_away(target, angle):
    """A prediction at `angle` to the target, on every subcarrier and step."""
    other = target.roll(1, 0)
    power = target.abs().square().sum(-3, keepdim=True)
    other = other - target * (target.conj() * other).sum(-3, keepdim=True) / power
    other = other * (power / other.abs().square().sum(-3, keepdim=True)).sqrt()
    return math.cos(angle) * target + math.sin(angle) * other


@pytest.mark.parametrize("gain", [0, 1, 0.9, 1j, -1])
def test_nmse_of_a_wrong_gain(target, gain):
    assert metrics.nmse(gain * target, target).tolist() == pytest.approx([abs(gain - 1) ** 2] * 3)


def test_each_step_has_its_own_error_and_their_mean_is_the_nmse(target):
    gains = torch.tensor([1, 0.9, 0.8, 0.5], dtype=torch.float64)[:, None]
    steady = target.sgn()
    by_step = metrics.nmse_by_step(gains * steady, steady)
    assert by_step[0].tolist() == pytest.approx([0, 0.01, 0.04, 0.25])
    torch.testing.assert_close(
        metrics.nmse_by_step(gains * target, target).mean(-1), metrics.nmse(gains * target, target)
    )


def test_decibels():
    assert [metrics.decibels(x) for x in (0.01, 1, 0)] == [-20, 0, -math.inf]


@pytest.mark.parametrize("angle", [0, 0.3, math.pi / 2])
def test_sgcs_is_the_squared_cosine_whatever_the_gain(target, angle):
    similarity = metrics.sgcs((2 - 3j) * turned_away(target, angle), target)
    torch.testing.assert_close(similarity, torch.full((3, 4, 5), math.cos(angle) ** 2).double())


def test_sgcs_of_zeros(target):
    assert not metrics.sgcs(0 * target, target).any()
    assert metrics.sgcs(target, 0 * target).isnan().all()


def test_the_panels_polarisations_are_precoded_apart(target):
    prediction = target.clone()
    prediction[:, 1::2] = turned_away(target[:, 1::2], 0.5)
    both = metrics.precoded_sgcs(prediction, target).mean((0, 2, 3))
    assert both.tolist() == pytest.approx([1, math.cos(0.5) ** 2])
    smaller = prediction[:, :8], target[:, :8]
    torch.testing.assert_close(metrics.precoded_sgcs(*smaller)[:, 0], metrics.sgcs(*smaller))


def test_spectral_efficiency():
    rates = metrics.spectral_efficiency(torch.tensor([1, 63 / 160, 0]))
    assert rates.tolist() == pytest.approx([7.331, 6, 0], abs=1e-3)


def test_bit_error_rate_is_the_gaussian_tail():
    rates = metrics.bit_error_rate(torch.tensor([0, 0.1, 0.9], dtype=torch.float64))
    assert rates.tolist() == pytest.approx([0.5, 0.158655, 0.0013499], rel=1e-4)  # Q(0), Q(1), Q(3)


def test_bit_error_rate_matches_a_simulated_link(target):
    generator, symbols = torch.Generator().manual_seed(1), 200_000
    prediction = turned_away(target, 1.0)
    channel, precoder = target[0, :, 0, 0], prediction[0, :, 0, 0].conj()
    gain = channel @ precoder / (channel.norm() * precoder.norm()) * math.sqrt(metrics.BER_SNR)
    bits = torch.randint(2, (symbols, 2), generator=generator)
    sent = torch.view_as_complex((2.0 * bits - 1) / math.sqrt(2))
    received = gain * sent + torch.randn(symbols, dtype=torch.complex64, generator=generator)
    counted = ((torch.view_as_real(received / gain) > 0) != bits).double().mean()
    expected = metrics.bit_error_rate(metrics.sgcs(prediction, target))[0, 0, 0]
    assert counted.item() == pytest.approx(expected.item(), rel=0.03)
