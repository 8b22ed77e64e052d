"""Every op and the model under `torch.func`, forward mode and higher derivatives.

Each transform runs in fp32, where the kernels would serve, and again on the float64 reference.
"""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from channelkan_fast import ChebyKANLinear, Config, ops
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    decided_history,
    float64_twin,
    random_model,
    relative_error,
)
from tests.support.cases import CALLS, Call, Target

TINY = {"history": 5, "horizon": 2, "subcarriers": 3, "keep": (1, 3), "channels": (3,)}


def on_pairs(function):
    return lambda pairs: torch.view_as_real(function(torch.view_as_complex(pairs)))


def model_call(**changes):
    model = random_model(Config(**TINY, **changes))
    names, weights = zip(*model.named_parameters(), strict=True)

    def function(pairs, *weights, backend):
        model.backend = backend
        state = dict(zip(names, weights, strict=True))
        return on_pairs(partial(func.functional_call, model, state))(pairs)

    history = torch.view_as_real(decided_history(model.config, 2))
    return Call(function, [history, *(weight.detach() for weight in weights)])


SUBJECTS = CALLS | {
    "array": model_call,
    "paper": partial(model_call, fusion="dense", prior=False),
    "cnn-per-step": partial(model_call, cnn_per_step=True),
}


def direction(tensor):
    return torch.arange(tensor.numel()).double().sin().view(tensor.shape).to(tensor)


def loss_of(f):
    return lambda *tensors: f(*tensors).sin().sum()


def leaves_of(tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def forward_mode(f, x, *weights):
    """A tangent on the input, then on the last weight alone."""
    with forward_ad.dual_level(), torch.no_grad():
        first, last = (forward_ad.make_dual(t, direction(t)) for t in (x, weights[-1]))
        results = f(first, *weights), f(x, *weights[:-1], last)
        return [forward_ad.unpack_dual(result).tangent for result in results]


def penalty(f, *leaves):
    grads = torch.autograd.grad(loss_of(f)(*leaves), leaves, create_graph=True)
    return sum(grad.square().sum() for grad in grads)


def double_backward(f, *tensors):
    leaves = leaves_of(tensors)
    return torch.autograd.grad(penalty(f, *leaves), leaves)


def checkpointed_double_backward(f, *tensors):
    leaves = leaves_of(tensors)
    return torch.autograd.grad(checkpoint(penalty, f, *leaves, use_reentrant=False), leaves)


def pullback_of_weights(f, x, *weights):
    """Of a graph that the kernels have built, in which the input needs no gradient."""
    leaves = leaves_of(weights)
    y = f(x, *leaves)
    return partial(torch.autograd.grad, y, leaves), torch.stack([direction(y), torch.ones_like(y)])


def batched_gradients(*arguments):
    pullback, grads = pullback_of_weights(*arguments)
    return pullback(grads, is_grads_batched=True)


def vmap_of_backward(*arguments):
    pullback, grads = pullback_of_weights(*arguments)
    return func.vmap(pullback)(grads)


def per_sample_gradients(f, x, *weights):
    gradient = func.grad(lambda weights, x: loss_of(f)(x, *weights))
    return func.vmap(gradient, (None, 0))(weights, torch.stack([x, -2 * x]))


def backward_of_an_ensemble(f, x, *weights):
    stacked = leaves_of(torch.stack([weight, weight / 2]) for weight in weights)
    return torch.autograd.grad(loss_of(func.vmap(partial(f, x)))(*stacked), stacked)


TRANSFORMS = {
    "jvp": lambda f, *ts: func.jvp(f, ts, tuple(map(direction, ts))),
    "jacfwd": lambda f, *ts: func.jacfwd(f)(*ts),
    "jacrev": lambda f, *ts: func.jacrev(f, (0, 1))(*ts),
    "hessian": lambda f, *ts: func.hessian(loss_of(f))(*ts),
    "vmap": lambda f, x, *ws: func.vmap(lambda x: f(x, *ws))(torch.stack([x, -2 * x])),
    "functionalize": lambda f, *ts: func.functionalize(f)(*ts),
    "hvp": lambda f, x, *ws: torch.autograd.functional.hvp(
        loss_of(partial(f, x)), ws, tuple(map(direction, ws))
    ),
} | {
    transform.__name__: transform
    for transform in (
        forward_mode,
        double_backward,
        checkpointed_double_backward,
        batched_gradients,
        vmap_of_backward,
        per_sample_gradients,
        backward_of_an_ensemble,
    )
}


def assert_right(transform, call, function, device="cpu"):
    results = transform(function, *(t.to(device) for t in call.tensors))
    reference = partial(call.function, backend="reference")
    expected = tree_leaves(transform(reference, *(t.double() for t in call.tensors)))
    assert all(tensor.any() for tensor in expected)
    for result, wanted in zip(tree_leaves(results), expected, strict=True):
        assert relative_error(result, wanted) <= MODEL_TOLERANCE


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_agrees_with_the_reference(name, transform):
    call = SUBJECTS[name]()
    assert_right(TRANSFORMS[transform], call, partial(call.function, backend="auto"))


@pytest.mark.parametrize("transform", [forward_mode, double_backward])
def test_on_a_named_back_end(backend, transform):
    call = CALLS["chebyshev_kan"]()
    assert_right(transform, call, partial(call.function, backend=backend.backend), backend.device)


class Exportable(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors, backend="auto")


def test_a_graph_that_holds_the_fused_ops_is_transformed_too():
    call = SUBJECTS["array"]()
    graph = torch.export.export(Exportable(call.function), tuple(call.tensors)).module()
    assert "channelkan.branch" in graph.code
    for name in ("jacfwd", "jacrev", "vmap", "forward_mode", "double_backward"):
        assert_right(TRANSFORMS[name], call, graph)


@pytest.mark.parametrize("name", ["jacfwd", "per_sample_gradients", "forward_mode"])
def test_a_transform_inside_torch_compile(name):
    call = CALLS["chebyshev_linear"]()
    compiled = torch.compile(TRANSFORMS[name], fullgraph=True, backend="aot_eager")

    def transform(f, x, weight):
        return (compiled if x.dtype == torch.float32 else TRANSFORMS[name])(f, x, weight)

    assert_right(transform, call, ops.chebyshev_linear)


def test_a_second_derivative_through_a_layer_that_is_used_twice():
    call = Call(
        lambda x, c, backend: ops.chebyshev_kan(
            ops.chebyshev_kan(x, c, backend=backend), c, backend=backend
        ),
        CALLS["chebyshev_kan"](degree=2).tensors,
    )
    assert_right(double_backward, call, partial(call.function, backend="auto"))


def test_a_layers_third_derivative_is_that_of_its_closed_form():
    layer, x = ChebyKANLinear(1, 1, degree=2), torch.randn(5, 1, requires_grad=True)
    layer.load_state_dict({"cheby_coeffs": torch.tensor([[[0.0, 1, 0]]])})
    y, t = layer(x), x.tanh()
    for _ in range(3):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    torch.testing.assert_close(y, (1 - t**2) * (6 * t**2 - 2))


@pytest.mark.parametrize("name", ["array", "paper"])
def test_the_reference_agrees_with_finite_differences(name):
    call = SUBJECTS[name]()
    x, *weights = (tensor.double() for tensor in call.tensors)

    def function(x):
        return call.function(x, *weights, backend="reference")

    assert torch.autograd.gradcheck(function, x.requires_grad_(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, fast_mode=True)


def test_the_array_presets_input_gradient_is_its_slope():
    model = random_model(Config.preset("array"))
    pairs = torch.view_as_real(decided_history(model.config, 2)).requires_grad_()
    (grad,) = torch.autograd.grad(loss_of(on_pairs(model))(pairs), pairs)
    exact, step = loss_of(on_pairs(float64_twin(model))), 1e-9 * grad.double()
    slope = (exact(pairs + step) - exact(pairs - step)) / 2e-9
    assert relative_error(grad.square().sum(), slope) <= MODEL_TOLERANCE


def test_training_stays_on_the_kernels(monkeypatch):
    for name in ("ar_forecast", "dual_domain", "branch", "tap_fusion"):
        monkeypatch.delattr(f"channelkan_fast.reference.{name}")
    model = random_model(Config(**TINY))
    history = torch.randn(2, 5, 3, dtype=torch.complex64)
    model(history).abs().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())
    with torch.no_grad():
        assert torch.equal(model(history.clone().requires_grad_()), model(history))


def test_a_branch_whose_gradient_is_undefined_gives_zeros():
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    call = CALLS["branch"]()
    stopped = Call(
        lambda *ts, backend: Stop.apply(call.function(*ts, backend=backend)), call.tensors
    )
    assert not any(grad.any() for grad in stopped.run(Target("native", "cpu"))[1:])
