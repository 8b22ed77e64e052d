"""The alignment's kernels against the float64 reference, on every instruction set."""

import functools

import numpy as np
import pytest
import torch
from channelkan_fast.kernels import cpu

from channelkan_fast import align
from channelkan_fast.reference import alignment, soundings
from tests.support.doppler_channels import distance, impaired, noisy, user

RADIOS = [{}, {"phase_deg": 180}, {"phase_deg": 5, "gain_step_db": 9}, {"drift_taps": 0.03}]


@functools.cache
def case(shape, lost):
    torch.manual_seed(0)
    clean = noisy(user(*shape, count=12)[0])
    users = torch.stack([*(impaired(clean, **radio) for radio in RADIOS), clean])
    users[:, :, list(lost)] = 0
    return users, alignment.align(users.to(torch.complex128), soundings.present(users))


# Antennas, subcarriers and snapshots. 67 subcarriers take the FFT for large primes.
@pytest.mark.parametrize(
    ("shape", "lost"),
    [
        ((32, 48, 16), ()),
        ((8, 12, 16), (0, 3, 4, 9, 15)),
        ((8, 12, 13), (1, 3, 4, 6, 8, 9, 11)),  # gaps of 2 and 3 periods
        ((3, 67, 5), ()),
        ((1, 9, 2), ()),
        ((70, 7, 35), (20,)),
    ],
)
def test_it_matches_the_reference(native, shape, lost):
    users, expected = case(shape, lost)
    assert distance(users[0], expected[0]) > 0.1
    assert max(map(distance, align(users), expected)) < 1e-3


def test_threads_and_neighbours_change_no_bit(native, monkeypatch):
    users = case((32, 48, 16), ())[0].numpy()
    monkeypatch.setattr(cpu, "threads", lambda: 1)
    alone = np.stack([align(each) for each in users])
    monkeypatch.setattr(cpu, "threads", lambda: 3)
    assert np.array_equal(align(users), alone)


@pytest.mark.parametrize(
    ("history", "out"), [((1, 2, 65, 3),) * 2, ((1, 2, 4, 3), (1, 2, 4, 2)), ((2, 4, 3),) * 2]
)
def test_the_binding_checks_its_arrays(native, history, out):
    with pytest.raises(ValueError, match=r"out of range|wrong shape"):
        cpu.native().align(np.ones(history, np.complex64), np.ones(out, np.complex64), 1)
