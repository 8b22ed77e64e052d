"""`Tracker` and `Predictor.forecast`."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from channelkan_fast import DopplerKAN, InputError, Predictor, Tracker
from tests.support.doppler_channels import noisy, rays

PERIOD = 5e-3
AHEAD = np.array([0.1, 0.5, 1])


def soundings(slots, seed=0, antennas=4, **options):
    """`[len(slots), A, K]`"""
    return noisy(rays(antennas, 6, list(slots), seed=seed, **options), 30).numpy().swapaxes(0, 1)


def feed(tracker, user, slots, start=0.0, **options):
    """Returns the history `[A, len(slots), K]`."""
    taken = soundings(slots, **options)
    for slot, sounding in zip(slots, taken, strict=True):
        tracker.update(user, sounding, start + slot * PERIOD)
    return taken.swapaxes(0, 1)


def assert_close(result, expected):
    for ours, theirs in zip(result, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=2e-3)


def assert_same(result, expected):
    assert all(map(np.array_equal, result, expected))


def error_of(channel, truth):
    return float(np.linalg.norm(channel - truth.numpy()) / truth.norm()) ** 2


@pytest.fixture(params=["native", "reference"])
def which(request):
    return request.param


def test_forecast_adds_the_error_to_a_call(which):
    predictor = Predictor(backend=which)
    history = np.stack([soundings(range(16), seed).swapaxes(0, 1) for seed in range(2)])
    for given in (history, history.astype(complex), torch.from_numpy(history).cdouble()):
        channel, error = predictor.forecast(given, AHEAD)
        assert (type(channel), type(error), channel.dtype) == (*[type(given)] * 2, given.dtype)
        assert (error.shape, np.asarray(error).dtype) == ((2, 3), np.float32)
        assert_close([channel], [predictor(given, AHEAD)])
    assert predictor.forecast(history[0]).error.shape == (4,)


@pytest.mark.parametrize("model", ["ar", "uma-array"])
def test_a_model_without_an_expected_error_is_refused(model):
    with pytest.raises(InputError, match="forecast needs a DopplerKAN"):
        Predictor(model).forecast(np.ones((1, 16, 48), np.complex64))
    with pytest.raises(InputError, match="Tracker needs a DopplerKAN"):
        Tracker(PERIOD, model)


def test_a_customised_model_is_refused():
    model = DopplerKAN.load("doppler")
    model.register_forward_hook(lambda module, inputs, future: 2 * future)
    with pytest.raises(InputError, match="own forward or hooks"):
        Tracker(PERIOD, model)


def test_users_with_their_own_clocks_and_lengths_share_a_call(which):
    tracker, predictor = Tracker(PERIOD, backend=which), Predictor(backend=which)
    plans = {"old": (0.0, 20), ("cell", 2): (1.8e9, 16), 7: (-0.0123, 5), None: (3.0, 1)}
    histories = {
        user: feed(tracker, user, range(count), start, seed=count)
        for user, (start, count) in plans.items()
    }
    users = [7, "old", None, ("cell", 2), 7]
    times = [plans[user][0] + (plans[user][1] - 1 + AHEAD) * PERIOD for user in users]
    for user, *result in zip(users, *tracker.predict(users, times), strict=True):
        assert_close(result, predictor.forecast(histories[user][:, -16:], AHEAD))


@pytest.mark.parametrize("filler", [None, 0, np.nan])
def test_a_missed_sounding_and_a_lost_one_leave_the_same_gap(which, filler):
    tracker, history = Tracker(PERIOD, backend=which), soundings(range(18))
    for slot, sounding in enumerate(history):
        if slot not in (3, 9, 10, 16, 17):
            tracker.update(0, sounding, slot * PERIOD)
        elif filler is not None:
            tracker.update(0, np.full_like(sounding, filler), slot * PERIOD)
    history[[3, 9, 10]] = 0
    expected = Predictor(backend=which).forecast(history[None, :16].swapaxes(1, 2), 2 + AHEAD)
    assert_close(tracker.predict([0], (17 + AHEAD) * PERIOD), expected)


def test_a_user_whose_every_sounding_was_lost_gets_zeros_until_one_arrives(which):
    tracker, (sounding,) = Tracker(PERIOD, backend=which), soundings([0])
    tracker.update(0, sounding * np.nan, 1e9)
    channel, error = tracker.predict([0], [1e9])
    assert (channel.shape, channel.any(), error) == ((1, 4, 1, 6), False, 1)
    tracker.update(0, sounding, 1e9)
    assert_close([tracker.predict([0], [1e9]).channel[0, :, 0]], [sounding])


@pytest.mark.parametrize("stride", [1, 2, 8])
def test_a_user_may_sound_at_a_multiple_of_the_period(stride):
    tracker, slots = Tracker(PERIOD), (15 + AHEAD) * stride
    feed(tracker, 0, range(0, 16 * stride, stride), doppler=0.1 / stride)
    truth = rays(4, 6, slots, doppler=0.1 / stride)
    assert error_of(tracker.predict([0], slots * PERIOD).channel[0], truth) < 0.01


def test_a_late_sounding_replaces_the_fit():
    tracker, in_order, history = Tracker(PERIOD), Tracker(PERIOD), soundings(range(8))
    for slot in (0, 1, 4, 7, 3, 2, 6, 5):
        tracker.update(0, history[slot], slot * PERIOD)
        result = tracker.predict([0], [0.04])
    for slot, sounding in enumerate(history):
        in_order.update(0, sounding, slot * PERIOD)
    assert_same(result, in_order.predict([0], [0.04]))


def test_only_a_new_sounding_costs_a_fit(monkeypatch):
    tracker, fitted = Tracker(PERIOD), []
    fit = tracker._engine.fit
    monkeypatch.setattr(tracker._engine, "fit", lambda h: fitted.append(len(h)) or fit(h))
    for user in range(3):
        feed(tracker, user, range(4), seed=user)
    first = tracker.predict([0, 1, 1], [0.016])
    tracker.predict([1, 0], [0.017, 0.018])
    feed(tracker, 0, [4])
    assert_same([each[1:] for each in tracker.predict([0, 1, 1], [0.016])], [e[1:] for e in first])
    assert fitted == [2, 1]


def test_leading_axes_and_tensors(which):
    tracker = Tracker(PERIOD, backend=which)
    history = torch.stack([noisy(rays(4, 6, range(6), seed=seed)) for seed in range(6)]).cdouble()
    history = history.unflatten(0, (2, 3))
    history[0, 1, :, 4] = torch.nan  # one of a user's antennas
    for slot in range(6):
        for user in range(2):
            tracker.update(user, history[user, :, :, slot], torch.tensor(slot * PERIOD))
    result = tracker.predict(torch.arange(2), torch.tensor((5 + AHEAD) * PERIOD))
    assert (result.channel.dtype, result.error.dtype) == (torch.complex128, torch.float32)
    assert_close(result, Predictor(backend=which).forecast(history, AHEAD))


def test_the_caller_may_reuse_its_arrays(which):
    tracker = Tracker(PERIOD, backend=which)
    buffer = np.ones((4, 6), np.complex64)
    tracker.update(0, buffer, 0)
    buffer[:] = 5
    tracker.predict([0], [0]).channel[:] = 7
    assert (tracker.predict([0], [0]).channel == 1).all()


ONES = np.ones((4, 6), np.complex64)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("update", (0, ONES, 3 * PERIOD), "user 0: there is already"),
        ("update", (0, ONES, 4.5 * PERIOD), "whole number"),
        ("update", (0, ONES, -1), "too long before"),
        ("update", (0, ONES, np.nan), "finite number of seconds"),
        ("update", (0, ONES, "now"), "finite number of seconds"),
        ("update", (0, ONES, np.timedelta64(5, "ns")), "finite number of seconds"),
        ("update", (0, ONES * (np.arange(6) < 3), 4 * PERIOD), "hopping"),
        ("update", (0, ONES[:2], 4 * PERIOD), r"earlier ones had \(4, 6\)"),
        ("update", (0, ONES.real, 4 * PERIOD), "complex"),
        ("update", (0, ONES[None][:0], 4 * PERIOD), "empty"),
        ("update", ([0], ONES, 0), "hashable"),
        ("update", ("third", ONES, 0), "has its 2 users"),
        ("predict", ([0, "gone"], [0]), "'gone' is unknown"),
        ("predict", ([0, "wide"], [0]), "each shape in its own call"),
        ("predict", ("wide", [0]), "list of users"),
        ("predict", (0, [0]), "list of users"),
        ("predict", ([0], 0.1), "sequence of seconds"),
        ("predict", ([0], [[0], [1]]), "each of the 1 users"),
        ("predict", ([0], []), "number of times"),
        ("predict", ([0], [np.inf]), "finite"),
        ("predict", ([0], [1.8e9]), "same clock"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(method, arguments, message):
    tracker = Tracker(PERIOD, max_users=2)
    feed(tracker, 0, range(4))
    feed(tracker, "wide", [0], antennas=8)
    before = tracker.predict([0], [0.02])
    with pytest.raises(InputError, match=message):
        getattr(tracker, method)(*arguments)
    assert list(tracker) == [0, "wide"]
    assert_same(tracker.predict([0], [0.02]), before)


@pytest.mark.parametrize("period", [0, -1, np.inf, None, True])
def test_a_bad_period_is_named(period):
    with pytest.raises(InputError, match="period must be"):
        Tracker(period)


def test_a_slot_may_have_no_users():
    assert [len(each) for each in Tracker(PERIOD).predict([], [0.1])] == [0, 0]


def test_a_dropped_user_starts_afresh():
    tracker = Tracker(PERIOD, max_users=1)
    feed(tracker, 0, range(8))
    tracker.drop(0)
    tracker.drop(0)
    assert (0 in tracker, len(tracker)) == (False, 0)
    tracker.update(0, ONES[:2], -0.3333)
    assert (tracker.predict([0], [0]).channel == 1).all()


def test_memory_is_steady_under_churn():
    tracker, sounding = Tracker(PERIOD), soundings([0], antennas=64)[0]

    def churn(slots):
        for slot in slots:
            tracker.drop(slot - 4)
            for user in ("stays", slot - 1, slot):
                tracker.update(user, sounding * 1j**slot, slot * PERIOD)
            tracker.predict(["stays", slot], [slot * PERIOD])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = churn(range(50)), churn(range(50, 250))
    finally:
        tracemalloc.stop()
    assert late - early < 20 * sounding.nbytes


def test_a_copy_goes_on_alone(which):
    tracker = Tracker(PERIOD, backend=which)
    feed(tracker, 0, [0, 2, 6])
    before = tracker.predict([0], [0.031])
    copy = pickle.loads(pickle.dumps(tracker))
    feed(tracker, 0, [7])
    assert_same(copy.predict([0], [0.031]), before)


def test_threads_lose_no_sounding():
    tracker, history = Tracker(PERIOD), soundings(range(16))

    def take(slot):
        tracker.update(0, history[slot], slot * PERIOD)
        tracker.predict([0], [0.08])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take, range(16)))
    expected = Predictor().forecast(history.swapaxes(0, 1)[None], [1])
    assert_close(tracker.predict([0], [0.08]), expected)
