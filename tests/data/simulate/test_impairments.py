import numpy as np
import pytest

from channelkan_fast.data.simulate import Scenario
from channelkan_fast.data.simulate.impairments import impair


def factors(**settings):
    ones = np.ones((300, 2, 16, 48), np.complex64)
    impaired = impair(ones, Scenario(**settings), np.random.default_rng(0))
    np.testing.assert_array_equal(impaired[:, 0], impaired[:, 1])
    return impaired[:, 0]


def decibels_degrees_and_taps(factors):
    middle, above = factors[..., 24], factors[..., 25]
    taps = -np.angle(above / middle) * 48 / (2 * np.pi)
    return np.stack([20 * np.log10(abs(middle)), np.angle(middle, deg=True), taps])


def test_a_perfect_radio_changes_nothing():
    assert (factors() == 1).all()


@pytest.mark.parametrize(("kind", "name"), list(enumerate(["gain_db", "phase_deg", "timing_taps"])))
def test_each_jitter_fills_its_range_and_leaves_the_others_alone(kind, name):
    found = decibels_degrees_and_taps(factors(**{name: 3}))
    ranges = np.ptp(found, axis=-1).max(-1)
    assert 5.9 < ranges[kind] < 6.001
    assert np.delete(ranges, kind).max() < 1e-4


def test_steady_changes_and_one_step_go_either_way():
    found = factors(gain_step_db=3, carrier_offset_hz=50, drift_taps=0.1)
    gain, phase, timing = changes = np.diff(decibels_degrees_and_taps(found))
    np.testing.assert_allclose(np.sort(abs(gain))[:, -2:], [[0, 3]] * 300, atol=1e-4)
    np.testing.assert_allclose(abs(phase), 9, atol=1e-3)
    np.testing.assert_allclose(abs(timing), 0.1, atol=1e-4)
    assert abs(np.sign(changes.sum(-1)).mean(-1)).max() < 0.2


def test_the_frame_is_the_last_sounding_that_arrives():
    found = factors(loss=0.3, gain_db=3, phase_deg=180, timing_taps=1)
    present = found.any(-1)
    assert present.mean() == pytest.approx(0.7, abs=0.03)
    assert all((user[arrived][-1] == 1).all() for user, arrived in zip(found, present, strict=True))
