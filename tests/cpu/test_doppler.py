"""DopplerKAN's kernels against the float64 reference, on every instruction set."""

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
def case(shape, snr_db, **settings):
    torch.manual_seed(0)
    model = DopplerKAN.load("doppler").requires_grad_(False)
    model.config = replace(model.config, **settings)
    history = noisy(user(*shape, count=30)[0], snr_db)
    return model, history.numpy(), model(history.to(torch.complex128), AHEAD)


def check(model, history, expected):
    before = history.copy()
    result = Predictor(model)(history, AHEAD)
    assert distance(torch.from_numpy(result), expected) < 1e-3
    assert np.array_equal(history, before)


# Antennas, subcarriers and snapshots. 67 subcarriers take the FFT for large primes.
@pytest.mark.parametrize(
    "shape", [(32, 48, 16), (1, 1, 2), (3, 67, 5), (17, 7, 17), (70, 3, 64), (256, 1, 3)]
)
@pytest.mark.parametrize("snr_db", [10, 200])
def test_it_matches_the_reference(native, shape, snr_db):
    check(*case(shape, snr_db))


@pytest.mark.parametrize(("beams", "sweeps", "cells"), [(1, 1, 1), (20, 3, 64)])
def test_other_settings(native, beams, sweeps, cells):
    check(*case((24, 9, 16), 20, beams=beams, sweeps=sweeps, cells=cells))


def test_threads_and_neighbours_change_no_bit(native, monkeypatch):
    engine = Predictor()
    users = np.stack([noisy(user(20, 19, seed=seed)[0]).numpy() for seed in range(3)])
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
