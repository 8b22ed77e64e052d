import numpy as np
import pytest
import torch

from bench.study.doppler_training import calibrate, fit
from channelkan_fast.core.errors import InputError
from channelkan_fast.data.simulate import cdl
from channelkan_fast.data.simulate.scenario import Scenario
from channelkan_fast.evaluation.metrics import nmse, nmse_by_step
from channelkan_fast.models.doppler import DopplerKAN
from tests.support.doppler_channels import noisy, user

SMALL = Scenario(rows=1, columns=2, subcarriers=6)


def test_training_lowers_the_error():
    history, future = (part[None] for part in user(2, 6))
    model, heard = DopplerKAN(), noisy(history)
    before = nmse(model(heard), future)
    fit(model, [(history, future)], steps=20, rate=0.02, seed=0)
    assert nmse(model(heard), future) < 0.8 * before


def test_calibration_brings_the_expected_error_near_the_true_one():
    history, future = (part[None] for part in user(4, 6, count=20))
    model, heard = DopplerKAN(), noisy(history)

    def miss():
        channel, error = model.forecast(heard)
        return (error / nmse_by_step(channel, future)).log().abs().mean()

    model.error.bias += 1
    model.error.output += 0.2
    before = miss()
    calibrate(model, [(history, future)], users=20, steps=100, seed=0)
    assert miss() < 0.5 * before


def test_cdl_users_move_at_their_own_speeds():
    history, target = cdl.channels(SMALL, "D", 100, np.array([0.0, 100]), seed=1)
    assert (history.shape, target.shape) == ((2, 4, 16, 6), (2, 4, 4, 6))
    still, moving = nmse(torch.tensor(history[:, :, -4:]), torch.tensor(target))
    assert still < 1e-10 < 1e-2 < moving
    assert np.array_equal(history, cdl.channels(SMALL, "D", 100, np.array([0.0, 100]), seed=1)[0])


def test_an_unknown_cdl_profile_is_named():
    with pytest.raises(InputError, match="unknown CDL profile 'F'"):
        cdl.channels(SMALL, "F", 100, np.zeros(1), seed=0)
