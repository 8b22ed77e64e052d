"""Small channels whose future is known at any instant."""

import numpy as np
import torch

from channelkan_fast.data.simulate import Scenario
from channelkan_fast.data.simulate.impairments import impair

STEPS = 16


def rays(antennas, subcarriers, times, count=6, doppler=0.1, seed=0):
    """`[A, len(times), K]`: plane waves, with Doppler shifts of up to `doppler` cycles a period."""
    random = torch.Generator().manual_seed(seed)
    angle, shift, delay, phase = torch.rand(4, count, generator=random, dtype=torch.float64)
    cycles = (
        angle * torch.arange(antennas)[:, None, None, None]
        + doppler * (2 * shift - 1) * torch.as_tensor(times, dtype=torch.float64)[:, None, None]
        - 0.3 * delay * torch.arange(subcarriers)[:, None]
        + phase
    )
    return (torch.exp(2j * torch.pi * cycles).sum(-1) / count**0.5).to(torch.complex64)


def user(antennas=8, subcarriers=12, steps=STEPS, ahead=(1, 2, 3, 4), **options):
    """A noise-free history, and the channel `ahead` of it."""
    history = rays(antennas, subcarriers, torch.arange(1 - steps, 1), **options)
    return history, rays(antennas, subcarriers, ahead, **options)


def noisy(history, snr_db=20):
    return history + torch.randn_like(history) * 10 ** (-snr_db / 20)


def distance(result, expected):
    return float((result - expected).norm() / expected.norm())


def impaired(history, seed=0, **impairments):
    """`[A, T, K]` through a radio; by default with any phase, 3 dB of gain and a tap of timing."""
    radio = Scenario(**impairments or {"gain_db": 3, "phase_deg": 180, "timing_taps": 1})
    return torch.from_numpy(impair(history[None].numpy(), radio, np.random.default_rng(seed))[0])
