"""The modules as ordinary torch modules: hooks, subclasses, pruning, devices and dtypes."""

import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import channelkan_fast as ck
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    decided_history,
    random_model,
    relative_error,
)
from channelkan_fast.export.portable import PortableChannelKAN
from channelkan_fast.inference.engines.native import NativeEngine
from channelkan_fast.models.baselines import BASELINES
from tests.support.cases import CONFIGS

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
CONFIG = CONFIGS["dense-prior"]


class Scaled(ck.ChannelKAN):
    def __init__(self, config):
        super().__init__(config)
        self.gain = nn.Parameter(torch.tensor(2.0))

    def forward(self, history):
        return self.gain * super().forward(history)


class Negated(ck.ChannelKAN):
    def _network(self, window):
        return -super()._network(window)


class Described(ck.ChannelKAN):
    def describe(self):
        return str(self.config)


def as_subclass(kind, model):
    subclassed = kind(model.config)
    subclassed.load_state_dict(model.state_dict(), strict=False)
    return subclassed


def on(name, change):
    def changed(model):
        change(model.get_submodule(name))
        return model

    return changed


def doubled(module, inputs, output):
    return 2 * output


def replacing_a_convolution(**options):
    return on("delay.convs", lambda convs: setattr(convs, "1", nn.Conv1d(7, 12, **options)))


CONV = "frequency.convs.0"
PRUNED = on(CONV, lambda conv: prune.l1_unstructured(conv, "weight", 0.5))
# What a checkpoint's weights can still describe.
FOLDED = {
    "pruned": PRUNED,
    "pruned mix": on("delay", lambda branch: prune.l1_unstructured(branch, "mix", 0.5)),
    "weight_norm": on(CONV, parametrizations.weight_norm),
    "weight_norm hook": on("fusion", nn.utils.weight_norm),
    "spectral_norm": on(CONV, parametrizations.spectral_norm),
    "spectral_norm hook": on(CONV, nn.utils.spectral_norm),
    "shared branch": on("", lambda model: setattr(model, "delay", model.frequency)),
    "subclass with a method": partial(as_subclass, Described),
}
# What they can't, and the cause that `save` gives.
CUSTOMISED = {
    "the model has its own forward": lambda model: PRUNED(as_subclass(Scaled, model)),
    "the model has its own _network": partial(as_subclass, Negated),
    "the model has a forward hook": on("", lambda model: model.register_forward_hook(doubled)),
    f"{CONV} has a forward hook": on(CONV, lambda conv: conv.register_forward_hook(doubled)),
    "delay.convs.1 has another stride": replacing_a_convolution(
        kernel_size=3, padding=1, padding_mode="circular"
    ),
    "delay.convs.1.bias isn't a real tensor": replacing_a_convolution(
        kernel_size=3, padding=1, bias=False
    ),
    "delay.convs.2 isn't in the config": on("delay.convs", lambda convs: convs.append(nn.Tanh())),
    "delay has another config": on(
        "delay", lambda b: setattr(b, "config", ck.Config(6, 2, 10, (2, 3), (7,), fusion="dense"))
    ),
}
CHANGES = FOLDED | CUSTOMISED


def trained(change):
    """After steps of training, which leave any weight that a hook computes out of date."""
    model, history = change(random_model(CONFIG)), decided_history(CONFIG, 2)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimiser.zero_grad()
        model(history).abs().mean().backward()
        assert all(weight.grad is not None for weight in model.parameters())
        optimiser.step()
    return model, history


@pytest.mark.parametrize("name", CHANGES)
def test_a_branch_computes_what_its_convolutions_do(name):
    model, _ = trained(CHANGES[name])
    rows = torch.randn(3, 12, 10)
    for branch in (model.eval().frequency, model.delay):
        result = branch(rows, "auto")
        z = ck.ops.spectral_topk(rows.view(3, 2, 6, 10), branch.mix, branch.config.keep)
        hidden = z = z.view_as(rows)
        for layer, conv in enumerate(branch.convs):
            hidden = conv(hidden.relu() if layer else hidden)
        expected = ck.ops.chebyshev_kan(z + hidden, branch.coeffs)
        assert relative_error(result, expected) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", ["odd-tap", "cnn-per-step"])
@pytest.mark.parametrize(
    "register",
    [
        nn.Module.register_forward_pre_hook,
        nn.Module.register_full_backward_hook,
        lambda conv, hook: nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_a_hook_that_only_watches_is_called_and_changes_nothing(name, register):
    model, seen = random_model(CONFIGS[name]), []
    history, conv = decided_history(model.config, 2), model.get_submodule(CONV)
    expected = model(history)
    with register(conv, lambda module, *_: seen.append(module)):
        with torch.autocast("cpu", torch.bfloat16):
            future = model(history)
        future.abs().sum().backward()
    assert seen.count(conv) == 1
    assert relative_error(future, expected) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", CHANGES)
def test_the_predictor_computes_what_the_model_does(name):
    model, history = trained(CHANGES[name])
    predictor = pickle.loads(pickle.dumps(ck.Predictor(model)))
    assert isinstance(predictor._engine, NativeEngine) == (name in FOLDED)
    assert model.training
    *_, streamed = map(predictor.step, history.numpy().swapaxes(0, 1))
    expected = model.eval()(history)
    assert relative_error(predictor(history.cdouble()), expected) <= MODEL_TOLERANCE
    assert relative_error(torch.from_numpy(streamed), expected) <= MODEL_TOLERANCE


def test_a_customised_model_is_copied(backend):
    model, history = as_subclass(Scaled, random_model(CONFIG)), decided_history(CONFIG, 2)
    predictor, expected = (
        ck.Predictor(model, backend.device, backend=backend.backend),
        model(history),
    )
    nn.init.zeros_(model.gain)
    assert relative_error(predictor(history), expected) <= MODEL_TOLERANCE
    assert (model.backend, model.gain.device.type) == ("auto", "cpu")


@pytest.mark.parametrize("name", FOLDED)
def test_save_folds_computed_weights_in(name, tmp_path):
    model, history = trained(FOLDED[name])
    model.save(tmp_path / "model")
    loaded = ck.ChannelKAN.load(tmp_path / "model")
    assert relative_error(loaded(history), model.eval()(history)) <= MODEL_TOLERANCE


UNSAVED = CUSTOMISED | {
    "fusion.extra isn't in": on("fusion", lambda f: f.register_buffer("extra", torch.ones(1))),
    "fusion.bias holds NaN": on("fusion", lambda fusion: fusion.bias.data.fill_(torch.nan)),
    "meta device": lambda model: model.to("meta"),
}


@pytest.mark.parametrize("cause", UNSAVED)
def test_save_refuses_what_would_not_load_back(cause, tmp_path):
    with pytest.raises(ck.InputError, match=cause):
        UNSAVED[cause](random_model(CONFIG)).save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pruned", "the model has a forward hook"])
def test_the_portable_form_refuses_what_it_would_ignore(name):
    with pytest.raises(ck.InputError, match=name):
        PortableChannelKAN(CHANGES[name](random_model(CONFIG)))


def history_of(config):
    return torch.randn(2, config.history, config.subcarriers, dtype=torch.complex128)


MODULES = {
    "ChebyKANLinear": (partial(ck.ChebyKANLinear, 5, 3, 2), torch.randn(4, 5).double()),
    "ChebyKAN": (partial(ck.ChebyKAN, 5, 2), torch.randn(4, 5).double()),
    "SpectralTopK": (partial(ck.SpectralTopK, 4, (1, 2)), torch.randn(4, 5).double()),
} | {
    name: (partial(ck.ChannelKAN, CONFIGS[name]), history_of(CONFIGS[name]))
    for name in ("odd-tap", "odd-dense", "cnn-per-step")
}
WITH_BASELINES = MODULES | {
    name: (partial(kind, CONFIG), history_of(CONFIG)) for name, kind in BASELINES.items()
}


@pytest.mark.parametrize("name", WITH_BASELINES)
def test_device_and_dtype_and_a_pass_on_the_meta_device(name):
    make, x = WITH_BASELINES[name]
    module, expected = make(device="meta", dtype=torch.float64), make(dtype=torch.float64)(x)
    assert {(p.device.type, p.dtype) for p in module.parameters()} == {("meta", torch.float64)}
    result = module(x.to("meta"))
    assert (result.shape, result.dtype, result.is_meta) == (expected.shape, x.dtype, True)
    result.abs().sum().backward()
    assert all(weight.grad.is_meta for weight in module.parameters())


@pytest.mark.usefixtures("poisoned_outputs")
@pytest.mark.parametrize("name", MODULES)
def test_reset_parameters_gives_the_start_values(name):
    make, _ = MODULES[name]
    module = make(device="meta").to_empty(device="cpu")
    torch.manual_seed(1)
    module.reset_parameters()
    torch.manual_seed(1)
    torch.testing.assert_close(module.state_dict(), make().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", MODULES)
def test_the_weights_must_be_real(name):
    with pytest.raises(ck.InputError, match=r"floating-point type, not torch\.complex64"):
        MODULES[name][0](dtype=torch.complex64)
