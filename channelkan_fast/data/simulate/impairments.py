"""What a radio adds to each sounding: its own gain, phase and timing, or its loss."""

import math

import numpy as np

from .scenario import Scenario


def impair(history: np.ndarray, scenario: Scenario, random: np.random.Generator) -> np.ndarray:
    """`[n, A, T, K]` as the radio reports it, in the frame of the last sounding that arrives.

    So the channel's future needs no change to stay the right target.
    """
    users, _, steps, subcarriers = history.shape
    time = np.arange(steps)
    jitters = random.uniform(-1, 1, (3, users, steps))
    signs = random.choice([-1, 1], (3, users, 1))
    stepped = time >= random.integers(1, max(steps, 2), (users, 1))
    present = random.random((users, steps)) >= scenario.loss

    turns_in_period = scenario.carrier_offset_hz * scenario.period_ms / 1e3
    offsets = np.stack(
        [
            scenario.gain_db * jitters[0] + scenario.gain_step_db * signs[0] * stepped,
            scenario.phase_deg / 360 * jitters[1] + turns_in_period * signs[1] * time,
            scenario.timing_taps * jitters[2] + scenario.drift_taps * signs[2] * time,
        ]
    )
    last = (present * time).argmax(1)
    decibels, turns, taps = (offsets - offsets[:, np.arange(users), last, None])[..., None]
    tones = (np.arange(subcarriers) - subcarriers // 2) / subcarriers
    factors = 10 ** (decibels / 20) * np.exp(2j * math.pi * (turns - taps * tones))
    return history * (factors * present[..., None]).astype(history.dtype)[:, None]
