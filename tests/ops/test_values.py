"""Every op's values and gradients against the float64 reference, on every set of kernels."""

import pytest
import torch

from channelkan_fast import ops, reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    fading_channel,
    flat_fading_channel,
    relative_error,
)
from tests.support.cases import CALLS, branch_call, kan_call, linear_call, spectral_call

pytestmark = pytest.mark.usefixtures("poisoned_outputs")


def assert_matches(call, target, grad=None):
    errors = list(map(relative_error, call.run(target, grad), call.expected(grad)))
    assert max(errors) <= OP_TOLERANCE, errors


@pytest.mark.parametrize(
    ("batch", "shape", "degree"),
    [
        (2, (32, 48), 4),
        (1, (1,), 1),
        (5, (), 3),
        (37, (3, 7), 8),
        (0, (4,), 2),
        (3, (0,), 2),
        (3, (5,), 0),
        (2, (4099,), 2),
    ],
)
def test_chebyshev_kan(target, batch, shape, degree):
    assert_matches(kan_call(batch, shape, degree), target)


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "degree"),
    [
        ((8,), 64, 64, 4),
        ((), 1, 1, 1),
        ((2, 5), 19, 37, 8),
        ((0,), 4, 3, 2),
        ((3,), 5, 4, 0),
        ((140,), 70, 135, 3),
        ((3,), 0, 2, 2),
    ],
)
def test_chebyshev_linear(target, batch, inputs, outputs, degree):
    assert_matches(linear_call(batch, inputs, outputs, degree), target)


@pytest.mark.parametrize("rows", [1, 8, 9])  # up to 8, the weights aren't packed
@pytest.mark.parametrize(
    ("inputs", "outputs", "degree"),
    [(1, 1, 1), (5, 4, 0), (19, 37, 8), (4200, 9, 2), (200, 170, 32)],
)
def test_chebyshev_linear_on_few_rows(native, rows, inputs, outputs, degree):
    assert_matches(linear_call((rows,), inputs, outputs, degree), native)


@pytest.mark.parametrize(
    ("shape", "keep"),
    [
        ((2, 2, 16, 48), (2, 4, 9)),
        ((1, 1), (1,)),
        ((3, 2, 5), (1, 2)),
        ((2, 7, 13), (3, 1, 3)),
        ((1, 10, 197), (2, 100)),
        ((1, 33, 9), (1, 5, 16)),
        ((0, 8, 4), (2,)),
        ((2, 8, 0), (2,)),
    ],
)
def test_spectral_topk(target, shape, keep):
    assert_matches(spectral_call(shape, keep), target)


@pytest.mark.parametrize(
    "sizes",
    [
        {
            "batch": 2,
            "steps": 16,
            "length": 48,
            "channels": (64, 64),
            "keep": (2, 4, 9),
            "degree": 4,
        },
        {"batch": 1, "steps": 1, "length": 1, "channels": (1,), "keep": (1,), "degree": 1},
        {"steps": 7, "length": 13, "channels": (9, 20, 3)},
        {"batch": 1, "steps": 5, "length": 101, "channels": ()},
        {"keep": ()},
        {"degree": None},
        {"batch": 0},
    ],
    ids=str,
)
def test_branch(target, sizes):
    assert_matches(branch_call(**sizes), target)


@pytest.mark.parametrize(
    "make",
    [
        lambda: kan_call(70_000, (3,), 3),
        lambda: linear_call((2500,), 5, 3),
        lambda: linear_call((9,), 130, 530, 3),
        lambda: spectral_call((70_000, 4, 2), (1, 3)),
        lambda: spectral_call((1, 128, 20), (3, 40, 64)),
        lambda: branch_call(batch=150),
    ],
)
def test_large_batches_and_limits(native, make):
    assert_matches(make(), native)


@pytest.mark.parametrize("name", CALLS)
def test_strided_inputs_and_broadcast_gradients(backend, name):
    call = CALLS[name]()
    x = call.tensors[0]
    assert_matches(call.with_input(x.repeat_interleave(2, -1)[..., ::2]), backend)
    assert_matches(call.with_input(x[:1].expand(x.shape)), backend)
    call.tensors = [t.transpose(0, -1).contiguous().transpose(0, -1) for t in call.tensors]
    assert_matches(call, backend, grad=torch.ones(()).expand(call.expected()[0].shape))


@pytest.mark.parametrize("make", [kan_call, linear_call, lambda: linear_call((2,))])
@pytest.mark.parametrize("size", [1e-6, 1e4])
def test_tiny_and_saturated_inputs(target, make, size):
    call = make()
    x = call.tensors[0]
    assert_matches(call.with_input(size * (x + x.sign())), target)


def test_tanh_is_accurate_at_every_magnitude(target):
    x = torch.logspace(-20, 2, 500)
    x = torch.cat([x, -x]).to(target.device)
    identity = torch.tensor([0.0, 1.0], device=target.device)
    y = ops.chebyshev_kan(x, identity, backend=target.backend)
    torch.testing.assert_close(y.double(), x.double().tanh(), rtol=1e-6, atol=0)


def test_zero_constant_and_impulse_columns(target):
    call = spectral_call((16, 3), (2, 4, 9))
    x = torch.zeros(16, 3)
    x[:, 1] = 3
    x[0, 2] = 1  # all bins tie exactly, so the lowest ones must win
    call = call.with_input(x)
    (z, dx, dmix), expected = call.run(target), call.expected()
    assert relative_error(z, expected[0]) <= OP_TOLERANCE
    assert relative_error(dmix, expected[2]) <= OP_TOLERANCE
    # The constant column's empty bins are ranked by rounding noise, which only its gradient sees.
    assert relative_error(dx[:, ::2], expected[1][:, ::2]) <= OP_TOLERANCE
    assert dx.isfinite().all()


@pytest.mark.parametrize("amplitude", [1e-25, 1e25])
def test_ranking_holds_where_squares_leave_fp32(target, amplitude):
    call = spectral_call()
    assert_matches(call.with_input(call.tensors[0] * amplitude), target)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("narrow_weights", [False, True])
def test_half_precision_is_one_rounding_from_the_reference(backend, name, dtype, narrow_weights):
    call = CALLS[name](dtype=dtype)
    if narrow_weights:
        call.tensors = [t.to(dtype) for t in call.tensors]
    results = call.run(backend)
    assert [r.dtype for r in results] == [dtype] + [t.dtype for t in call.tensors]
    for result, expected in zip(results, call.expected(), strict=True):
        rounding = torch.finfo(result.dtype).eps / 2
        assert relative_error(result, expected) <= OP_TOLERANCE + rounding


@pytest.mark.parametrize(
    ("shape", "horizon"),
    [
        ((2, 32, 16, 48), 4),
        ((1, 2, 1), 1),
        ((2, 1, 3, 7, 13), 5),
        ((19, 40, 9), 6),
        ((0, 2, 8, 4), 2),
    ],
)
def test_ar_forecast(target, shape, horizon):
    history = torch.randn(shape, dtype=torch.complex64)
    forecast = ops.ar_forecast(history.to(target.device), horizon, backend=target.backend)
    expected = reference.ar_forecast(history.to(torch.complex128), horizon)
    assert relative_error(forecast, expected) <= OP_TOLERANCE


@pytest.mark.parametrize(
    "make", [lambda: fading_channel(2, 32, 16, 48, paths=2), flat_fading_channel]
)
def test_ar_forecast_on_an_ill_conditioned_channel(target, make):
    history = make()
    forecast = ops.ar_forecast(history.to(target.device), 4, backend=target.backend)
    expected = reference.ar_forecast(history.to(torch.complex128), 4)
    assert relative_error(forecast, expected) <= MODEL_TOLERANCE


@pytest.mark.parametrize("subcarriers", [1, 2, 3, 5, 7, 48, 61, 67, 72, 273, 600, 1021, 1200])
def test_dual_domain_at_any_length(target, subcarriers):
    links = torch.randn(3, 19, subcarriers, dtype=torch.complex64)
    expected = reference.dual_domain(links.to(torch.complex128))
    actual = ops.dual_domain(links.to(target.device), backend=target.backend)
    assert max(map(relative_error, actual, expected)) <= OP_TOLERANCE
