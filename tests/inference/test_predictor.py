import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from channelkan_fast import BackendError, Config, InputError, Predictor, reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    decided_history,
    fading_channel,
    float64_twin,
    model_error,
    random_model,
    relative_error,
)
from tests.support.cases import CONFIGS


def predictor_on(target, name, **options):
    model = random_model(CONFIGS[name])
    return model, Predictor(model, target.device, backend=target.backend, **options)


@pytest.mark.parametrize("name", CONFIGS)
def test_matches_the_reference(target, name):
    model, predictor = predictor_on(target, name)
    history = decided_history(model.config, 1, 3)
    assert model_error(model, history, predictor(history)) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", ["array", "paper", "dense-prior"])
@pytest.mark.parametrize(("users", "antennas"), [(1, 1), (5, 32), (67, 3)])
@pytest.mark.parametrize("threads", [1, 3])
def test_any_split_over_groups_and_threads(name, users, antennas, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    model = random_model(CONFIGS[name])
    history = torch.randn(
        users, antennas, model.config.history, model.config.subcarriers, dtype=torch.complex64
    )
    assert model_error(model, history, Predictor(model)(history)) <= MODEL_TOLERANCE


@pytest.mark.parametrize(("history", "subcarriers"), [(8, 24), (32, 600), (40, 273)])
def test_large_and_untuned_shapes(native, history, subcarriers):
    model = random_model(Config(history=history, subcarriers=subcarriers, channels=(24, 40)))
    window = torch.randn(4, history, subcarriers, dtype=torch.complex64)
    assert model_error(model, window, Predictor(model)(window)) <= MODEL_TOLERANCE


def test_a_users_result_does_not_depend_on_its_batch_or_the_threads(native, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    model, predictor = predictor_on(native, "odd-tap")
    users = fading_channel(3, 70, 7, 13) * torch.logspace(-3, 3, 70)[:, None, None]
    users[1, :40] = 0
    torch.set_num_threads(1)
    together = predictor(users)
    torch.set_num_threads(2)
    assert torch.equal(torch.stack([predictor(user) for user in users]), together)
    assert relative_error(together, float64_twin(model)(users.cdouble())) <= MODEL_TOLERANCE


def test_ar_alone(target):
    config = Config(history=9, horizon=2, subcarriers=14)
    history = fading_channel(2, 5, 9, 14)
    future = Predictor("ar", target.device, backend=target.backend, config=config)(history)
    assert relative_error(future, reference.ar_forecast(history.cdouble(), 2)) <= MODEL_TOLERANCE


@pytest.mark.parametrize("which", ["native", "reference"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda h: h,
        lambda h: h.cdouble(),
        lambda h: h.clone().requires_grad_(),
        lambda h: h.conj().resolve_conj().conj(),
        lambda h: h.numpy(),
        lambda h: h.numpy().astype(">c16"),
        lambda h: np.asfortranarray(h.numpy()),
        lambda h: h.flip(-1).numpy()[..., ::-1],
        lambda h: np.frombuffer(b"\0" + h.numpy().tobytes(), np.complex64, offset=1).reshape(
            h.shape
        ),
    ],
)
def test_gives_back_the_kind_of_array_it_got(which, convert):
    model = random_model(CONFIGS["odd-tap"])
    history = decided_history(model.config, 2, 3)
    given = convert(history)
    future = Predictor(model, backend=which)(given)
    assert (type(future), future.itemsize) == (type(given), given.itemsize)
    assert model_error(model, history, torch.as_tensor(future)) <= MODEL_TOLERANCE


@pytest.mark.parametrize("name", ["tap-alone", "dense-prior"])
def test_step_equals_the_windowed_call(backend, name):
    model, predictor = predictor_on(backend, name)
    steps = model.config.history
    stream = fading_channel(1, 2, steps + 1, model.config.subcarriers).numpy()
    for _ in range(2):
        results = [predictor.step(stream[:, :, t]) for t in range(steps + 1)]
        assert results[: steps - 1] == [None] * (steps - 1)
        for start, result in enumerate(results[steps - 1 :]):
            np.testing.assert_array_equal(result, predictor(stream[:, :, start : start + steps]))
        predictor.reset()


@pytest.mark.parametrize("name", ["array", "paper", "all-ones"])
def test_a_long_stream_wraps_round(native, name):
    model, predictor = predictor_on(native, name)
    steps = model.config.history
    stream = fading_channel(2, 3, 2 * steps + 2, model.config.subcarriers)
    results = [predictor.step(snapshot) for snapshot in stream.unbind(2)]
    for start, result in enumerate(results[steps - 1 :]):
        assert torch.equal(result, predictor(stream[:, :, start : start + steps]))


def test_a_refused_snapshot_leaves_the_stream_intact():
    predictor, stream = Predictor("ar"), fading_channel(1, 4, 16, 48)[0]
    for t in range(15):
        predictor.step(stream[:, t])
    with pytest.raises(InputError, match=r"call reset\(\)"):
        predictor.step(stream[:2, 15])
    assert torch.equal(predictor.step(stream[:, 15]), predictor(stream))


@pytest.mark.parametrize("name", ["odd-tap", "odd-dense"])
def test_units_silence_and_bad_neighbours(target, name):
    model, predictor = predictor_on(target, name)
    user = decided_history(model.config, 3)
    dead, bad = user.clone(), user.clone()
    dead[1], bad[0, -1, 0] = 0, torch.nan
    future = predictor(torch.stack([user, user * 1e-15, bad, user * 1e15, dead, user * 0]))
    assert model_error(model, user, future[0]) <= MODEL_TOLERANCE
    assert relative_error(future[1] * 1e15, future[0]) <= MODEL_TOLERANCE
    assert future[2, 0].isnan().all()
    assert relative_error(future[3] / 1e15, future[0]) <= MODEL_TOLERANCE
    assert future[4, 0].isfinite().all()
    assert not future[4, 1].any()
    assert not future[5].any()


def test_an_empty_batch(backend):
    _, predictor = predictor_on(backend, "odd-tap")
    assert predictor(np.zeros((0, 2, 7, 13), np.complex64)).shape == (0, 2, 3, 13)


def test_keeps_its_own_weights_and_never_overwrites_a_result(backend):
    model, predictor = predictor_on(backend, "odd-tap")
    history = decided_history(model.config, 2).to(backend.device)
    first = predictor(history)
    kept = first.clone()
    torch.nn.init.zeros_(model.fusion.weight)
    predictor(history * 2)
    assert torch.equal(first, kept)
    assert torch.equal(predictor(history), kept)


def test_from_several_threads():
    predictor = Predictor(random_model(Config()))
    histories = [fading_channel(1 + i % 3, 8, 16, 48) for i in range(24)]
    expected = list(map(predictor, histories))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(predictor, histories), expected))


def assert_copies_carry_on(predictor, taken, dtype=torch.complex64):
    config = predictor.config
    stream = fading_channel(1, 2, taken + config.history, config.subcarriers).to(dtype).unbind(2)
    for snapshot in stream[:taken]:
        predictor.step(snapshot)
    copies = [pickle.loads(pickle.dumps(predictor)), copy.deepcopy(predictor), copy.copy(predictor)]
    for snapshot in stream[taken : max(taken + 1, config.history)]:
        expected = predictor.step(snapshot)
        for twin in copies:
            torch.testing.assert_close(twin.step(snapshot), expected, rtol=0, atol=0)
    assert expected is not None


@pytest.mark.parametrize("taken", [0, 2, 8])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("which", ["native", "reference"])
def test_a_copy_has_its_own_stream_from_where_it_was(which, dtype, taken):
    model = random_model(CONFIGS["dense-prior"])
    predictor = Predictor(model, backend=which)
    torch.nn.init.zeros_(model.fusion.weight)  # a copy must not go back to the model
    assert_copies_carry_on(predictor, taken, dtype)


def test_a_copy_on_each_back_end(backend):
    config = Config(history=9, horizon=2, subcarriers=14)
    assert_copies_carry_on(
        Predictor("ar", backend.device, backend=backend.backend, config=config), 3
    )


def test_from_a_path(tmp_path):
    model = random_model(CONFIGS["odd-dense"])
    model.save(tmp_path / "model.safetensors")
    history = decided_history(model.config, 2)
    assert torch.equal(
        Predictor(tmp_path / "model.safetensors")(history), Predictor(model)(history)
    )


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Predictor("ar", precision="fp8"), InputError, "unknown precision"),
        (lambda: Predictor("ar", device="gpu"), InputError, "unknown device"),
        (lambda: Predictor("ar", device="cuda:63"), BackendError, "no device cuda:63"),
        (lambda: Predictor("ar", "meta", backend="native"), BackendError, "takes CPU tensors"),
        (lambda: Predictor(torch.nn.Linear(1, 1)), InputError, "not Linear"),
        (lambda: Predictor("ar")([[[1j]]]), InputError, "not list"),
        (lambda: Predictor("ar")(np.zeros((1, 16, 48))), InputError, "must be complex"),
        (lambda: Predictor("ar").step(np.zeros((4, 47), "c8")), InputError, "47 subcarriers"),
    ],
)
def test_bad_arguments_name_their_cause(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
