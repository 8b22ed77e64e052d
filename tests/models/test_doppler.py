import pytest
import torch

from channelkan_fast.core.checkpoint import read
from channelkan_fast.core.doppler_config import DopplerConfig
from channelkan_fast.core.errors import InputError
from channelkan_fast.models.doppler import DopplerKAN
from channelkan_fast.reference import doppler as reference
from tests.support.doppler_channels import distance, noisy, user


def test_a_saved_model_loads_as_it_was(tmp_path):
    model, history = DopplerKAN(DopplerConfig(horizon=2, beams=3)), noisy(user()[0])
    model.save(tmp_path / "model.safetensors")
    loaded = DopplerKAN.load(tmp_path / "model.safetensors")
    assert loaded.config == model.config
    assert torch.equal(loaded(history), model(history))


def test_other_models_and_settings_are_refused():
    with pytest.raises(InputError, match="holds a channelkan model, not a DopplerKAN"):
        DopplerKAN.load(read("uma-array").path)
    with pytest.raises(InputError, match="beams must be from 1 to 32"):
        DopplerConfig(beams=0)


@pytest.mark.parametrize("level", [0, 1])
def test_every_weight_gets_a_finite_gradient(level):
    model = DopplerKAN.load("doppler")
    (model(level * noisy(user()[0])) - 1).abs().sum().backward()
    for weight in model.parameters():
        assert weight.grad.isfinite().all()
        assert weight.grad.any() == level


def test_the_adaptive_periodogram_matches_its_definition():
    fourier = reference.Fourier(5, torch.ones(1, dtype=torch.float64), torch.complex128)
    spectrum, noise = torch.rand(1, 64, dtype=torch.float64), torch.tensor([[0.1]])
    series, waves = torch.randn(1, 5, dtype=torch.complex128), fourier.analysis.conj()
    diagonal = noise + reference.RIDGE * spectrum.mean()
    inverse = ((waves * spectrum) @ waves.mH / 64 + diagonal * torch.eye(5)).inverse()
    q, s = waves.mH @ inverse @ series[0], (waves.mH @ inverse @ waves).diagonal().real
    sharp, resolved = fourier.adaptive_periodogram(series, spectrum, noise)
    assert distance(sharp[0], 5 * q.abs() ** 2 / s**2) < 1e-6
    assert distance(resolved[0], 5 / s) < 1e-6


def test_cells_in_a_near_tie_have_no_share():
    index, share = reference.strongest(torch.tensor([[1, 9, 1 + 1e-6, 0.5]]), 2)
    assert index.tolist() == [[1, 2]]
    assert share[0].tolist() == pytest.approx([1, 0], abs=1e-5)
