import pytest
import torch

from channelkan_fast import Config
from channelkan_fast.catalog import build_model, load_predictor
from channelkan_fast.evaluation import evaluate
from channelkan_fast.models.baselines import BASELINES, NETWORKS, Wiener
from channelkan_fast.training import Recipe, train
from tests.training.channels import SIZES, dataset, fading

CONFIG = Config(**SIZES, prior=False)


@pytest.mark.parametrize("name", BASELINES)
def test_each_learns_and_comes_back_from_its_checkpoint(name, tmp_path):
    model, out = build_model(name, CONFIG), tmp_path / "baseline.safetensors"
    recipe = Recipe(steps=20, batch=8, rate=5e-3)
    train(model, [dataset(users=200).split(0.1, 0)], recipe, out)
    stored = load_predictor(out, **SIZES)
    (result,) = evaluate(dataset(seed=1), [stored], [18])
    assert result.mean.nmse < 0.9  # untrained, it predicts zeros and scores 1
    history = torch.from_numpy(fading(users=2, horizon=0))
    torch.testing.assert_close(stored(history), model(history).detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_keeps_the_units_and_keeps_links_apart(name):
    model = build_model(name, CONFIG)
    torch.nn.init.ones_(model.head)
    history = torch.from_numpy(fading(users=3, horizon=0))
    gains = torch.tensor([1e-12, 0, 1e12])[:, None, None, None]
    expected = model(history)
    future = model(history * gains)
    torch.testing.assert_close(future[::2] / gains[::2], expected[::2], rtol=1e-3, atol=1e-3)
    assert not future[1].any()


def test_wiener_finds_the_exact_filter_of_each_tap():
    generator = torch.Generator().manual_seed(0)
    turns = torch.linspace(-0.2, 0.2, 6)
    tones = torch.exp(2j * torch.pi * turns * torch.arange(10)[:, None])
    channel = torch.fft.fft(
        torch.randn(9, 1, 1, 6, dtype=torch.cfloat, generator=generator) * tones
    )
    model = Wiener(CONFIG)
    model.fit([(channel[:6, :, :8], channel[:6, :, 8:])])
    torch.testing.assert_close(model(channel[6:, :, :8]), channel[6:, :, 8:], rtol=1e-3, atol=1e-3)
