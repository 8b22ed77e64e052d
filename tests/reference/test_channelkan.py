"""The oracle itself, against closed forms and NumPy."""

import numpy as np
import pytest
import torch

from channelkan_fast import reference
from channelkan_fast.checks.verification import near_ties, relative_error


def test_chebyshev_layers_equal_numpys_series():
    x, coeffs = torch.randn(4, 3).double(), torch.randn(3, 2, 6).double()
    series = np.polynomial.chebyshev.chebval(
        x.tanh().numpy()[..., None], coeffs.permute(2, 0, 1).numpy(), tensor=False
    )
    np.testing.assert_allclose(reference.chebyshev_linear(x, coeffs), series.sum(1))
    np.testing.assert_allclose(reference.chebyshev_kan(x, coeffs[:, 0].T), series[..., 0])


def test_spectral_topk_keeps_the_strongest_tones_at_each_scale():
    t = torch.arange(16.0, dtype=torch.float64)[:, None] * torch.pi / 8
    strong, middle, weak = 3 * torch.cos(5 * t), 2 * torch.sin(t), torch.cos(7 * t)
    mix = torch.randn(2, 16, 16).double()
    z = reference.spectral_topk(strong + middle + weak, mix, (1, 2))
    torch.testing.assert_close(z, mix[0] @ strong + mix[1] @ (strong + middle))


def test_a_tie_goes_to_the_lower_bin_and_is_recognised():
    impulse = torch.eye(8, 1, dtype=torch.float64)
    z = reference.spectral_topk(impulse, torch.eye(8, dtype=torch.float64)[None], (1,))
    torch.testing.assert_close(z, torch.full_like(impulse, 1 / 8))
    assert near_ties(impulse, (1,)).all()
    assert near_ties(torch.randn(16, 10_000), (2, 4, 9)).float().mean() < 1e-3


def test_a_single_path_is_one_delay_tap_of_a_quarter_rms():
    link = 7 * torch.exp(-2j * torch.pi * 3 * torch.arange(16.0) / 16).expand(1, 2, 16)
    frequency, delay, scale = reference.dual_domain(link)
    assert scale.item() == pytest.approx(28)
    torch.testing.assert_close(reference.from_rows(frequency), link / 28)
    torch.testing.assert_close(delay[0, :, 3], torch.tensor([1.0, 1, 0, 0]))


def test_the_forecast_continues_a_doppler_tone():
    channel = (
        torch.randn(8, 1, 12, dtype=torch.complex128)
        * torch.exp(0.7j * torch.arange(20.0))[:, None]
    )
    assert relative_error(reference.ar_forecast(channel[:, :16], 4), channel[:, 16:]) < 1e-3


def test_relative_error_never_passes_nan():
    assert relative_error(torch.tensor([torch.nan]), torch.ones(1)) == torch.inf
    assert relative_error(torch.ones(1), torch.zeros(1)) == torch.inf
