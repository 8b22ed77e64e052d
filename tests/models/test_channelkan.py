import pytest
import torch

from channelkan_fast import ChannelKAN, Config, InputError, ops
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    decided_history,
    float64_twin,
    random_model,
    relative_error,
)
from tests.support.cases import CONFIGS, SMALL


def value_and_gradients(model, history):
    future = model(history)
    grad = torch.randn(
        future.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(1)
    )
    leaves = [*model.parameters(), *([history] if history.requires_grad else [])]
    return [future, *torch.autograd.grad(future, leaves, grad.to(future))]


def assert_matches_reference(model, history, device):
    wide = history.detach().to(torch.complex128).requires_grad_(history.requires_grad)
    expected = value_and_gradients(float64_twin(model), wide)
    results = value_and_gradients(model.to(device), history.to(device))
    errors = list(map(relative_error, results, expected))
    assert max(errors) <= MODEL_TOLERANCE, errors


@pytest.mark.parametrize(("preset", "count"), [("paper", 1_246_400), ("array", 36_032)])
def test_presets_have_their_sizes_and_keys(preset, count):
    model = ChannelKAN(Config.preset(preset))
    assert sum(p.numel() for p in model.parameters()) == count
    convs = [f"convs.{i}.{part}" for i in range(3) for part in ("weight", "bias")]
    keys = {f"{d}.{key}" for d in ("frequency", "delay") for key in ("mix", "coeffs", *convs)}
    assert set(model.state_dict()) - keys == {"fusion.weight"} | (
        {"fusion.bias"} if preset == "paper" else set()
    )
    assert keys <= set(model.state_dict())


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_a_config_knows_the_shapes_of_its_weights(config):
    state = ChannelKAN(config).state_dict()
    assert config.weight_shapes == {name: weight.shape for name, weight in state.items()}


def test_an_untrained_array_model_is_the_forecast():
    history = decided_history(Config(), 3)
    assert torch.equal(ChannelKAN()(history), ops.ar_forecast(history, 4))


@pytest.mark.usefixtures("poisoned_outputs")
@pytest.mark.parametrize("name", CONFIGS)
def test_values_and_weight_gradients(target, name):
    model = random_model(CONFIGS[name], target.backend)
    assert_matches_reference(model, decided_history(model.config, 1, 3), target.device)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_module_in_plain_torch_is_the_oracle(name):
    model = random_model(CONFIGS[name], "reference")
    assert_matches_reference(model, decided_history(model.config, 2, 3), "cpu")


@pytest.mark.parametrize("name", ["odd-tap", "dense-prior"])
def test_input_gradients(backend, name):
    model = random_model(CONFIGS[name], backend.backend)
    assert_matches_reference(
        model, decided_history(model.config, 2).requires_grad_(), backend.device
    )


@pytest.mark.parametrize("name", ["odd-tap", "odd-dense"])
def test_an_empty_batch(backend, name):
    model = random_model(CONFIGS[name], backend.backend).to(backend.device)
    history = decided_history(model.config, 1, 2)[:0].to(backend.device)
    future, *grads = value_and_gradients(model, history)
    assert future.shape == (0, 2, model.config.horizon, model.config.subcarriers)
    assert not any(grad.any() for grad in grads)


@pytest.mark.parametrize("name", ["odd-tap", "odd-dense"])
@pytest.mark.parametrize("which", ["native", "reference"])
def test_a_dead_antenna_gives_zeros_and_finite_gradients(name, which):
    model = random_model(CONFIGS[name], which)
    history = decided_history(model.config, 2, 3)
    history[0, 1] = history[1] = 0
    future, *grads = value_and_gradients(model, history.requires_grad_(which == "reference"))
    assert future[0, 0].all()
    assert not future[0, 1].any()
    assert not future[1].any()
    assert all(grad.isfinite().all() for grad in grads)


@pytest.mark.parametrize("name", ["odd-tap", "odd-dense"])
@pytest.mark.parametrize("amplitude", [1e-15, 1e15])
def test_the_result_is_in_the_inputs_units(backend, name, amplitude):
    model = random_model(CONFIGS[name], backend.backend).to(backend.device)
    history = decided_history(model.config, 2).to(backend.device)
    assert relative_error(model(history * amplitude) / amplitude, model(history)) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", ["odd-tap", "odd-dense"])
def test_gradients_repeat_bit_for_bit(name):
    model = random_model(CONFIGS[name])
    history = torch.randn(
        50, 4, model.config.history, model.config.subcarriers, dtype=torch.complex64
    )
    assert all(
        map(torch.equal, value_and_gradients(model, history), value_and_gradients(model, history))
    )


@pytest.mark.parametrize("name", ["odd-tap", "dense-prior"])
def test_autocast_and_compile(backend, name):
    model = random_model(CONFIGS[name], backend.backend).to(backend.device)
    history = decided_history(model.config, 2).to(backend.device)
    expected = value_and_gradients(model, history)
    with torch.autocast(backend.device, torch.bfloat16):
        assert torch.equal(model(history), expected[0])
    compiled = value_and_gradients(
        torch.compile(model, fullgraph=True, backend="aot_eager"), history
    )
    assert max(map(relative_error, compiled, expected)) <= MODEL_TOLERANCE


def test_a_conjugate_view_is_read_as_its_values():
    model = random_model(Config(**SMALL, prior=False))
    history = decided_history(model.config, 2)
    assert torch.equal(model(history.conj()), model(history.conj().resolve_conj()))


def test_save_and_load(tmp_path):
    model = random_model(CONFIGS["odd-tap"])
    model.save(tmp_path / "model.safetensors")
    loaded = ChannelKAN.load(tmp_path / "model.safetensors")
    history = decided_history(model.config, 2)
    assert loaded.config == model.config
    assert all(
        map(torch.equal, value_and_gradients(loaded, history), value_and_gradients(model, history))
    )


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (torch.zeros(2, 16, 48), "must be complex, not torch.float32"),
        (torch.zeros(16, 48, dtype=torch.complex64), r"must be \[..., antennas"),
        (torch.zeros(2, 12, 48, dtype=torch.complex64), "12 time steps, and the model takes 16"),
        (torch.zeros(2, 16, 72, dtype=torch.complex64), "72 subcarriers, and the model takes 48"),
        (torch.zeros(1, dtype=torch.complex64).expand(5000, 16, 48), "5000 antennas"),
        (torch.zeros(2, 16, 48, dtype=torch.complex64).numpy(), "Predictor takes"),
    ],
)
def test_a_wrong_history_names_its_cause(history, cause):
    with pytest.raises(InputError, match=cause):
        ChannelKAN()(history)
