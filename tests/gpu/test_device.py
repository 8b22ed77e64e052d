"""What only a GPU can run: streams, graphs, CuPy, a second device and very large batches."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from channelkan_fast import Config, Predictor, ops, reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    model_error,
    random_model,
    relative_error,
)
from channelkan_fast.graphed_step import WARM_UP_STEPS, GraphedStep
from channelkan_fast.training import Recipe
from channelkan_fast.training.processes import Processes
from channelkan_fast.training.step import Step
from tests.support.cases import CALLS, Target, kan_call, linear_call

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 100_000_000  # some 50 ms, in which work that isn't in stream order runs too early


def histories(users, device="cuda"):
    return torch.randn(users, 32, 16, 48, dtype=torch.complex64, device=device)


def needs_free_gib(amount):
    if torch.cuda.mem_get_info()[0] < amount * 2**30:
        pytest.skip(f"needs {amount} GiB of free GPU memory")


@contextmanager
def no_host_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["array", "paper"])
def model(request):
    return random_model(Config.preset(request.param))


@pytest.fixture
def predictor(model):
    return Predictor(model, "cuda")


def test_a_replay_is_right_and_leaves_earlier_results_alone(model, predictor):
    inputs = [histories(1) for _ in range(4)]
    with torch.inference_mode():
        futures = [predictor(inputs[0])]
    futures += map(predictor, inputs[1:])
    for history, future in zip(inputs, futures, strict=True):
        assert model_error(model, history, future) <= MODEL_TOLERANCE


def test_another_thread_may_draw_numbers_and_synchronise_meanwhile(model, predictor):
    """A hidden graph capture would make either of those raise."""
    inputs, done = [histories(users) for users in range(1, 40)], threading.Event()

    def disturb():
        while not done.is_set():
            torch.randn(8, device="cuda")
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        futures = [(predictor(history), predictor(history)) for history in inputs]
        done.set()
        disturbing.result()
    assert all(torch.equal(*pair) for pair in futures)
    assert model_error(model, inputs[-1][-1], futures[-1][1][-1]) <= MODEL_TOLERANCE


@pytest.mark.parametrize("users", [1, 40])
def test_calls_and_steps_never_wait_for_the_gpu(model, predictor, users):
    history = histories(users)
    predictor(history)  # compiles, and checks the result
    with no_host_synchronisation():
        futures = [predictor(history), predictor(history)]
        *_, streamed = map(predictor.step, history.unbind(-2))
    assert streamed.is_cuda
    assert all(torch.equal(streamed, future) for future in futures)


@pytest.mark.parametrize("users", [1, 40])
def test_work_follows_the_current_stream(model, predictor, users):
    history, late = histories(users), histories(users)
    expected = predictor(history)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        predictor(late)
        torch.cuda._sleep(BUSY_CYCLES)
        assert torch.equal(predictor(late.copy_(history)), expected)


def test_a_stream_of_snapshots_may_change_cuda_streams(predictor):
    history, streams = histories(1), [torch.cuda.Stream(), torch.cuda.Stream()]
    expected = predictor(history)
    torch.cuda.synchronize()
    for step, snapshot in enumerate(history.unbind(-2)):
        with torch.cuda.stream(streams[step % 2]):
            torch.cuda._sleep(BUSY_CYCLES // 10 * (1 - step % 2))
            future = predictor.step(snapshot)
    torch.cuda.synchronize()
    assert torch.equal(future, expected)


def test_a_call_joins_the_callers_own_graph(predictor):
    history, other, graph = histories(1), histories(1), torch.cuda.CUDAGraph()
    expected = predictor(other)
    with torch.cuda.graph(graph):
        future = predictor(history)
    history.copy_(other)
    graph.replay()
    assert torch.equal(future, expected)


def test_from_several_threads_and_streams(model, predictor):
    inputs = [histories(1 + index % 2) for index in range(24)]
    expected = list(map(Predictor(model, "cuda"), inputs))
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(priority=-1)]
    torch.cuda.synchronize()

    def call(index):
        with torch.cuda.stream(streams[index // 2 % 2]):
            return predictor(inputs[index])

    with ThreadPoolExecutor(4) as pool:
        futures = list(pool.map(call, range(len(inputs))))
    torch.cuda.synchronize()
    assert all(map(torch.equal, futures, expected))


def test_numpy_goes_through_pinned_memory(predictor, monkeypatch):
    history, pinned, move = histories(2, "cpu"), [], torch.Tensor.to
    expected = predictor(history.cuda()).cpu().numpy()

    def noting(tensor, *args, **options):
        pinned.append(tensor.is_pinned())
        return move(tensor, *args, **options)

    monkeypatch.setattr(torch.Tensor, "to", noting)
    np.testing.assert_array_equal(predictor(history.numpy()), expected)
    assert pinned == [True]


@pytest.mark.parametrize("own_stream", [False, True])
def test_cupy_arrays_are_shared_in_stream_order(predictor, own_stream):
    cupy = pytest.importorskip("cupy")
    history = histories(1)
    expected = predictor(history).cpu().numpy()
    source = cupy.asarray(history.cpu().numpy())
    late = cupy.zeros_like(source)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        placed = predictor._engine.adopt(late)
        assert placed.tensor.data_ptr() == late.data.ptr
        assert predictor._engine.hand_back(placed, late).data.ptr == late.data.ptr
        predictor(late)
        with placed.current():
            torch.cuda._sleep(BUSY_CYCLES)
        late[...] = source
        future = predictor(late)
        late.fill(0)
        assert isinstance(future, cupy.ndarray)
        np.testing.assert_array_equal(future.get(), expected)
        backwards = source[..., ::-1].astype(cupy.complex128)[..., ::-1]
        np.testing.assert_array_equal(predictor(backwards).get(), expected)
        *_, streamed = (predictor.step(source[:, :, step]) for step in range(16))
        np.testing.assert_array_equal(streamed.get(), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_another_gpu_than_the_current_one(model):
    history, predictor = histories(1, "cuda:1"), Predictor(model, "cuda:1")
    for future in (predictor(history), predictor(history)):
        assert future.device == history.device
        assert model_error(model, history, future) <= MODEL_TOLERANCE
    for make in CALLS.values():
        call = make()
        actual = call.run(Target("triton", "cuda:1"))
        assert max(map(relative_error, actual, call.expected())) <= OP_TOLERANCE
    assert torch.cuda.current_device() == 0


def test_a_graphed_training_step_equals_the_plain_one(model):
    batches = [histories(2) for _ in range(WARM_UP_STEPS + 3)]
    batches += [histories(1), histories(2)]

    def train(wrap):
        trained = random_model(model.config).cuda()
        optimiser = torch.optim.Adam(trained.parameters(), fused=True, capturable=True)

        def step(history):
            optimiser.zero_grad(set_to_none=True)
            loss = torch.view_as_real(trained(history) - history[..., :4, :]).square().mean()
            loss.backward()
            optimiser.step()
            return loss.detach()

        return [*map(wrap(step), batches), *trained.parameters()]

    plain = train(lambda step: step)
    assert all(map(torch.equal, train(lambda step: step), plain))
    assert max(map(relative_error, train(GraphedStep), plain)) <= OP_TOLERANCE


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_the_trainers_step_can_be_graphed(model, optimiser):
    batches, recipe = [histories(2) for _ in range(WARM_UP_STEPS + 3)], Recipe(optimiser=optimiser)

    def losses(wrap):
        step = Step(random_model(model.config).cuda(), recipe, Processes(torch.device("cuda")))
        update = wrap(step)
        for index, history in enumerate(batches):
            step.prepare(index)
            yield update(history, history[..., :4, :].contiguous()).item()

    assert list(losses(GraphedStep)) == pytest.approx(list(losses(lambda step: step)), rel=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_ops_on_a_batch_above_65535(name):
    call = CALLS[name]()
    x = call.tensors[0]
    grad = torch.randn(call.expected()[0].shape)
    y, x_grad, *weight_grads = call.expected(grad)
    many = 70_000
    repeat = lambda tensor: tensor.repeat(many, *[1] * (tensor.ndim - 1))  # noqa: E731
    actual = call.with_input(repeat(x)).run(Target("triton", "cuda"), repeat(grad))
    expected = [repeat(y), repeat(x_grad), *(many * each for each in weight_grads)]
    assert max(map(relative_error, actual, expected)) <= OP_TOLERANCE


@pytest.mark.xdist_group("most of the memory")
def test_a_prediction_on_over_2_to_the_31_numbers(model, predictor):
    needs_free_gib(44)
    user = histories(1)
    future = predictor(user.expand(2**31 // (2 * user.numel()) + 2, -1, -1, -1))
    assert model_error(model, user[0], future[-1]) <= MODEL_TOLERANCE
    assert torch.equal(future[0], future[-1])
    del future
    torch.cuda.empty_cache()


@pytest.mark.parametrize("name", ["chebyshev_kan", "chebyshev_linear", "spectral_topk"])
@pytest.mark.xdist_group("most of the memory")
def test_ops_on_over_2_to_the_31_elements(name):
    needs_free_gib(30)
    call = {
        "chebyshev_kan": lambda: kan_call(1, (1024,), dtype=torch.bfloat16),
        "chebyshev_linear": lambda: linear_call((1,), 64, 64, dtype=torch.bfloat16),
        "spectral_topk": lambda: CALLS[name]((1, 16, 48), dtype=torch.bfloat16),
    }[name]()
    one, weight = (tensor.cuda() for tensor in call.tensors)

    def last_sample(x):
        y = call.function(x.requires_grad_(), weight, backend="triton")
        return [y[-1].detach().clone(), torch.autograd.grad(y, x, y.detach())[0][-1].clone()]

    many = one.repeat(2**31 // one.numel() + 3, *[1] * (one.ndim - 1))
    assert all(map(torch.equal, last_sample(many), last_sample(one)))
    del many
    torch.cuda.empty_cache()


def test_the_forecast_for_many_users():
    history = torch.randn(70_000, 2, 6, 3, dtype=torch.complex64, device="cuda")
    expected = reference.ar_forecast(history[-9:].cpu().cdouble(), 2)
    assert relative_error(ops.ar_forecast(history, 2)[-9:], expected) <= OP_TOLERANCE
