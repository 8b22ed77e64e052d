import pytest
import torch

from channelkan_fast.core.checkpoint import read
from channelkan_fast.core.doppler_config import DopplerConfig
from channelkan_fast.core.errors import InputError
from channelkan_fast.models.doppler import DopplerKAN
from channelkan_fast.reference.doppler_filters import RIDGE, DopplerAxis, gap_filter
from channelkan_fast.reference.doppler_grid import strongest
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
    axis = DopplerAxis(user(steps=5)[0][None].to(torch.complex128), torch.ones(1, 5, dtype=bool))
    spectrum, noise = torch.rand(1, 1, 64, dtype=torch.float64), torch.tensor([[[0.1]]])
    series, waves = torch.randn(1, 1, 5, dtype=torch.complex128), axis.analysis[0].conj()
    masses = (spectrum * axis.width).flatten() / 64
    diagonal = noise.item() + RIDGE * masses.sum()
    inverse = ((waves * masses) @ waves.mH + diagonal * torch.eye(5)).inverse()
    q, s = waves.mH @ inverse @ series.flatten(), (waves.mH @ inverse @ waves).diagonal().real
    misfit, resolved = axis.adaptive_periodogram(series, spectrum, noise)
    assert distance(misfit.flatten(), q.abs() ** 2 / s) < 1e-6
    assert distance(resolved.flatten(), 5 / s) < 1e-6


def test_only_the_gaps_between_snapshots_are_filled():
    whole, present = user(count=20)[0][None], torch.ones(1, 16, dtype=bool)
    present[0, [0, 4, 5, 9, 15]] = False
    heard = whole * present[..., None]
    filled = gap_filter(heard, present) @ heard
    assert distance(filled[:, :, 1:-1], whole[:, :, 1:-1]) < 0.01
    assert not filled[:, :, [0, -1]].any()


def test_the_spectrum_peaks_at_the_doppler_shift():
    turning = torch.exp(2j * torch.pi * -0.2 * torch.arange(16))[:, None]
    model = DopplerKAN.load("doppler")
    frequency, density = model.spectrum(noisy(user(doppler=0)[0] * turning))
    assert (frequency.diff() > 0).all()
    assert frequency[density.argmax()].item() == pytest.approx(-0.2, abs=0.01)
    with pytest.raises(InputError, match="two snapshots"):
        model.spectrum(user(steps=1)[0])


def test_cells_in_a_near_tie_have_no_share():
    index, share = strongest(torch.tensor([[1, 9, 1 + 1e-6, 0.5]]), 2)
    assert index.tolist() == [[1, 2]]
    assert share[0].tolist() == pytest.approx([1, 0], abs=1e-5)
