"""The ops as citizens of torch: registration, compilation, autocast, autograd and bad arguments."""

from importlib import import_module
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from channelkan_fast import BackendError, ChannelKAN, Config, InputError, ops
from channelkan_fast.checks.verification import OP_TOLERANCE, decided_history, relative_error
from channelkan_fast.ops import registry
from tests.support.cases import CALLS, SMALL, Call, Target


class RecordedOps(TorchDispatchMode):
    """Collects the calls of this package's registered ops."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "channelkan":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def opcheck_recorded(run):
    with RecordedOps() as recorded:
        run()
    for op, args in dict(recorded.calls).items():
        differentiable = not op.name().endswith(("backward", "ar_forecast", "dual_domain"))
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda t, wanted=differentiable: t.detach().requires_grad_(wanted), args
        )
        if op.name().endswith("fusion"):
            leaves[3].requires_grad_(False)  # the scale
        assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}
    return {op.name().partition("::")[2] for op, _ in recorded.calls}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(backend, name):
    assert opcheck_recorded(lambda: CALLS[name]().run(backend)) == {name, f"{name}_backward"}


def test_opcheck_of_the_models_other_ops(backend):
    config = Config(**SMALL, cnn_kan=False, multi_scale=False)
    model = ChannelKAN(config, backend.backend).to(backend.device)
    history = decided_history(config, 2).to(backend.device)
    assert "ar_forecast" in opcheck_recorded(lambda: model(history).real.sum().backward())


@pytest.mark.parametrize("name", CALLS)
def test_compiles_as_one_graph(backend, name):
    call = CALLS[name]()
    compiled = Call(torch.compile(call.function, fullgraph=True), call.tensors)
    assert all(map(torch.equal, compiled.run(backend), call.run(backend)))


def test_an_upgrade_does_not_run_the_backward_pass_that_torch_compile_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    module = import_module("channelkan_fast.ops.chebyshev_linear")
    backward = Mock(wraps=module._fused_backward)
    monkeypatch.setattr(module, "_fused_backward", backward)
    call = CALLS["chebyshev_linear"]()

    def traces_the_backward_pass():
        torch.compiler.reset()
        backward.reset_mock()
        Call(torch.compile(call.function), call.tensors).run(Target("native", "cpu"))
        return backward.called

    assert traces_the_backward_pass()
    assert not traces_the_backward_pass()
    monkeypatch.setattr(registry, "_REVISION", "the next release")
    assert traces_the_backward_pass()


@pytest.mark.parametrize("name", CALLS)
def test_autocast_changes_nothing(backend, name):
    call = CALLS[name]()
    with torch.autocast(backend.device, torch.bfloat16):
        fused = call.run(backend)
        plain = call.function(*(t.to(backend.device) for t in call.tensors), backend="reference")
    assert all(map(torch.equal, fused, call.run(backend)))
    assert plain.dtype == torch.float32


@pytest.mark.parametrize("name", CALLS)
def test_inputs_and_gradient_are_left_unchanged(backend, name):
    call = CALLS[name]()
    call.tensors = [t.to(backend.device) for t in call.tensors]
    given = [*call.tensors, torch.randn_like(call.run(backend)[0])]
    before = [t.clone() for t in given]
    call.run(backend, grad=given[-1])
    assert all(map(torch.equal, given, before))


@pytest.mark.parametrize("name", CALLS)
def test_weight_gradients_without_an_input_gradient(backend, name):
    call = CALLS[name]()
    x, *weights = (t.to(backend.device) for t in call.tensors)
    weights = [w.clone().requires_grad_() for w in weights]
    result = call.function(x, *weights, backend=backend.backend)
    expected = call.expected(torch.ones(result.shape))[2:]
    grads = torch.autograd.grad(result.sum(), weights)
    assert max(map(relative_error, grads, expected)) <= OP_TOLERANCE


@pytest.mark.parametrize("name", CALLS)
def test_float64_goes_to_the_reference_unless_a_back_end_is_named(name):
    call = CALLS[name](dtype=torch.float64)
    assert relative_error(call.run(Target("auto", "cpu"))[0], call.expected()[0]) < 1e-14
    with pytest.raises(BackendError, match="float64"):
        call.run(Target("native", "cpu"))


X = torch.zeros(2, 4, 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.chebyshev_kan(X, torch.zeros(5, 3, 4)), r"coeffs \[degree \+ 1, \*shape\]"),
        (lambda: ops.chebyshev_kan(X, torch.zeros(40, 4, 3)), "degree must be from 0 to 32"),
        (lambda: ops.chebyshev_kan(X.long(), X), "floating-point"),
        (lambda: ops.chebyshev_kan(X, X.to("meta")), "weights are on meta"),
        (lambda: ops.chebyshev_kan(X, X, backend="cuda"), "unknown back end"),
        (lambda: ops.chebyshev_linear(X, torch.zeros(4, 3, 5)), r"\[in, out, degree \+ 1\]"),
        (lambda: ops.spectral_topk(X, torch.zeros(2, 4, 4), (1,)), r"mix must be .* \(1, 4, 4\)"),
        (lambda: ops.spectral_topk(X, torch.zeros(1, 4, 4), (0,)), "each keep"),
        (lambda: ops.spectral_topk(X, torch.zeros(1, 4, 4), 2), "sequence"),
        (lambda: ops.spectral_topk(X[0, 0], torch.zeros(1, 4, 4), (1,)), "T, columns"),
        (lambda: ops.branch(X, None, (), [torch.zeros(5, 4, 3)], [torch.zeros(5)], None), "4 rows"),
        (lambda: ops.ar_forecast(X, 1), "must be complex"),
        (lambda: ops.ar_forecast(X.cfloat(), 4), "too short"),
    ],
)
def test_bad_arguments_name_their_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
