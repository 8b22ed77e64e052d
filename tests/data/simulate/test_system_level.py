import numpy as np
import pytest
import torch

from channelkan_fast.data.simulate.scenario import Scenario

pytest.importorskip("sionna.phy")
from bench.scripts import simulate as sionnas_own
from channelkan_fast.data.simulate import system_level


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(),
        Scenario(los=True, antenna="omni", rows=1, columns=3, subcarriers=7, history=5, horizon=2),
        Scenario(los=True, carrier_ghz=28, period_ms=0.125, spacing_khz=120, polarisations=1),
        Scenario(fdd=True, rows=2, columns=1),
        Scenario(channel="umi", rows=2, columns=1, user_antennas=3),
        Scenario(channel="umi", rows=1, columns=2, los=True),
        Scenario(channel="rma", rows=1, columns=2),
        Scenario(channel="rma", rows=1, columns=2, los=True, user_antennas=2, antenna="omni"),
    ],
)
def test_the_channel_is_sionnas_own(scenario):
    topology = system_level.place_users(
        scenario.channel, np.array([0.0, 30, 100]), np.random.default_rng(0)
    )
    parts = (source.channels(scenario, topology, seed=5) for source in (system_level, sionnas_own))
    for ours, theirs in zip(*parts, strict=True):
        assert ours.shape == theirs.shape
        for user, expected in zip(ours, theirs, strict=True):
            assert np.linalg.norm(user - expected) < 1e-4 * np.linalg.norm(expected)


def test_users_are_in_the_hotspot_and_face_their_heading():
    topology = system_level.place_users("uma", np.full(500, 36.0), np.random.default_rng(1))
    x, y, z = (topology["ut_loc"][:, 0] - torch.tensor([200, 0, 1.5])).T
    radius, bearing = torch.hypot(x, y), torch.atan2(y, -x).rad2deg()
    assert 20 <= radius.min() < 21 < 49 < radius.max() <= 50
    assert -60 <= bearing.min() < -55 < 55 < bearing.max() <= 60
    assert not z.any()
    heading = topology["ut_orientations"][:, 0, 0]
    along = 10 * torch.stack([heading.cos(), heading.sin(), 0 * heading], dim=1)
    torch.testing.assert_close(topology["ut_velocities"][:, 0], along)
