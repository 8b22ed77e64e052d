import pytest
import torch

from channelkan_fast import ChannelKAN, Config, reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    decided_history,
    flat_fading_channel,
    model_error,
    random_model,
    relative_error,
)
from channelkan_fast.export.portable import PortableChannelKAN
from tests.support.cases import CONFIGS

TWO_STAGE_DFT = Config(history=6, horizon=2, subcarriers=150, channels=(4,))


@pytest.mark.parametrize("config", [*CONFIGS.values(), TWO_STAGE_DFT], ids=[*CONFIGS, "two-stage"])
def test_matches_the_reference(config):
    model = random_model(config)
    history = decided_history(config, 1, 3)
    future = PortableChannelKAN(model)(torch.view_as_real(history))
    assert model_error(model, history, torch.view_as_complex(future)) <= MODEL_TOLERANCE


def test_the_forecast_on_an_ill_conditioned_channel():
    history = flat_fading_channel(users=4)
    future = PortableChannelKAN(ChannelKAN())(torch.view_as_real(history))  # untrained, it is `ar`
    expected = reference.ar_forecast(history.to(torch.complex128), 4)
    assert relative_error(torch.view_as_complex(future), expected) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", ["odd-tap", "dense-prior"])
def test_trains_the_models_own_weights(name):
    model = random_model(CONFIGS[name], "reference")
    history = decided_history(model.config, 2, 3)
    losses = (
        PortableChannelKAN(model)(torch.view_as_real(history)).square().sum(),
        model(history).abs().square().sum(),
    )
    grads = [torch.autograd.grad(loss, list(model.parameters())) for loss in losses]
    assert max(map(relative_error, *grads)) <= MODEL_TOLERANCE
