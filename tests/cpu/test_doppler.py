"""DopplerKAN's kernels against the float64 reference, on every instruction set and a GPU."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from channelkan_fast.kernels import cpu

from channelkan_fast import Predictor
from channelkan_fast.models.doppler import DopplerKAN
from tests.support.doppler_channels import distance, noisy, user

AHEAD = [1, 2, 0, 0.4, -3.5]


@functools.cache
def case(shape, snr_db, doppler=0.1, lost=(), nulls=(), **settings):
    torch.manual_seed(0)
    model = DopplerKAN.load("doppler").requires_grad_(False)
    model.config = replace(model.config, **settings)
    history = noisy(user(*shape, count=30, doppler=doppler)[0], snr_db)
    history[:, list(lost)] = history[..., list(nulls)] = 0
    return model, history.numpy(), model.forecast(history.to(torch.complex128), AHEAD)


def check(target, model, history, expected):
    before = history.copy()
    channel, error = Predictor(model, target.device, backend=target.backend).forecast(
        history, AHEAD
    )
    assert distance(torch.from_numpy(channel), expected[0]) < 1e-3
    # The error is a small difference of powers near 1, which fp32 rounds.
    assert error == pytest.approx(expected[1].numpy(), rel=0.02, abs=1e-5)
    assert np.array_equal(history, before)


# Antennas, subcarriers and snapshots. 67 subcarriers take the FFT for large primes.
@pytest.mark.parametrize(
    "shape", [(32, 48, 16), (1, 1, 2), (3, 67, 5), (17, 7, 17), (70, 3, 64), (256, 1, 3)]
)
@pytest.mark.parametrize("snr_db", [10, 200])
def test_it_matches_the_reference(compiled, shape, snr_db):
    check(compiled, *case(shape, snr_db))


@pytest.mark.parametrize(
    ("shape", "lost", "nulls"),
    [
        ((9, 12, 16), (2, 3, 7, 11, 14), ()),
        ((3, 12, 16), (0, 1, 15), (0, 1, 6, 11)),
        ((2, 2, 5), (1, 2, 3), (0,)),
        ((5, 3, 64), tuple(range(0, 64, 3)), ()),
    ],
)
@pytest.mark.parametrize(("snr_db", "doppler"), [(200, 0.1), (30, 0.003)])
def test_losses_and_nulls(compiled, shape, snr_db, doppler, lost, nulls):
    check(compiled, *case(shape, snr_db, doppler, lost, nulls))


def test_a_fit_gives_what_a_forecast_does_again_and_again(native):
    engine = Predictor()._engine
    histories = [noisy(user(steps=steps)[0]).numpy() for steps in (16, 1, 5)]
    states = [state for history in histories for state in engine.fit(history)]
    for ahead in np.random.default_rng(0).uniform(-2, 9, (2, 3, 5)):
        results = zip(*engine.extrapolate(states, ahead), strict=True)
        for history, instants, result in zip(histories, ahead, results, strict=True):
            assert all(map(np.array_equal, result, engine.forecast(history, instants)))
    with pytest.raises(ValueError, match="one number of antennas"):
        engine.extrapolate([*states, *engine.fit(histories[0][:3])], np.ones((4, 1)))


@pytest.mark.parametrize(("beams", "sweeps", "cells"), [(1, 1, 1), (20, 3, 64)])
def test_other_settings(compiled, beams, sweeps, cells):
    check(compiled, *case((24, 9, 16), 20, beams=beams, sweeps=sweeps, cells=cells))


def test_threads_and_neighbours_change_no_bit(native, monkeypatch):
    engine = Predictor()
    users = np.stack([noisy(user(20, 39, seed=seed)[0]).numpy() for seed in range(3)])
    users[2, :, 5] = 0
    monkeypatch.setattr(cpu, "threads", lambda: 1)
    alone = np.stack([engine(each) for each in users])
    for threads in (2, 5):
        monkeypatch.setattr(cpu, "threads", lambda threads=threads: threads)
        assert np.array_equal(engine(users), alone)


def test_callers_on_several_threads_may_ask_for_different_things():
    engine = Predictor()
    calls = [(noisy(user(4, 5 + i % 3)[0]).numpy(), [1, i % 2]) for i in range(12)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda call: engine(*call), calls))
    for call, result in zip(calls, results, strict=True):
        assert np.array_equal(result, engine(*call))


def test_it_needs_no_torch():
    script = """
import sys, numpy
from channelkan_fast import Predictor
Predictor()(numpy.ones((2, 4, 3), complex))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
