import numpy as np
import pytest
import torch

from bench.study.doppler_training import fit
from channelkan_fast.core.errors import InputError
from channelkan_fast.data.simulate import cdl
from channelkan_fast.data.simulate.scenario import Scenario
from channelkan_fast.evaluation.metrics import nmse
from channelkan_fast.models.doppler import DopplerKAN
from tests.support.doppler_channels import noisy, user

SMALL = Scenario(rows=1, columns=2, subcarriers=6)


def test_training_lowers_the_error():
    history, future = (part[None] for part in user(2, 2))
    model, heard = DopplerKAN(), noisy(history)
    before = nmse(model(heard), future)
    fit(model, [(history, future)], steps=20, rate=0.02, seed=0)
    assert nmse(model(heard), future) < 0.8 * before


def test_cdl_users_move_at_their_own_speeds():
    history, target = cdl.channels(SMALL, "D", 100, np.array([0.0, 100]), seed=1)
    assert (history.shape, target.shape) == ((2, 4, 16, 6), (2, 4, 4, 6))
    still, moving = nmse(torch.tensor(history[:, :, -4:]), torch.tensor(target))
    assert still < 1e-10 < 1e-2 < moving
    assert np.array_equal(history, cdl.channels(SMALL, "D", 100, np.array([0.0, 100]), seed=1)[0])


def test_an_unknown_cdl_profile_is_named():
    with pytest.raises(InputError, match="unknown CDL profile 'F'"):
        cdl.channels(SMALL, "F", 100, np.zeros(1), seed=0)
