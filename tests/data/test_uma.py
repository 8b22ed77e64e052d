import numpy as np
import pytest
import torch

from channelkan_fast.data.scenario import Scenario

sionna = pytest.importorskip("sionna.phy")
from channelkan_fast.data import uma  # noqa: E402


def sionnas_own(scenario, topology, seed, first_subcarrier=0):
    bs = uma.panel(scenario, scenario.rows, scenario.columns)
    with torch.random.fork_rng(devices=[]):
        sionna.config.seed = seed
        model = sionna.channel.tr38901.UMa(
            scenario.carrier_ghz * 1e9,
            "low",
            uma.user_antenna(scenario),
            bs,
            "downlink",
            enable_pathloss=False,
            enable_shadow_fading=False,
            device="cpu",
        )
        model.set_topology(**topology, los=scenario.los)
        gains, delays = model(scenario.history + scenario.horizon, 1e3 / scenario.period_ms)
    spacing = 1e3 * scenario.spacing_khz
    frequencies = sionna.channel.subcarrier_frequencies(scenario.subcarriers, spacing, device="cpu")
    channel = sionna.channel.cir_to_ofdm_channel(
        frequencies + first_subcarrier * spacing, gains, delays
    )[:, 0, 0, 0]
    ports = [bs.ant_ind_pol1, bs.ant_ind_pol2] if scenario.polarisations == 2 else [bs.ant_ind_pol1]
    return channel[:, torch.stack(ports, dim=1).flatten()].numpy()


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(),
        Scenario(los=True, antenna="omni", rows=1, columns=3, subcarriers=7, history=5, horizon=2),
        Scenario(los=True, carrier_ghz=28, period_ms=0.125, spacing_khz=120, polarisations=1),
        Scenario(fdd=True, rows=2, columns=1),
    ],
)
def test_the_channel_is_sionnas_uma(scenario):
    topology = uma.place_users(np.array([0.0, 30, 100]), np.random.default_rng(0))
    history, target = uma.channels(scenario, topology, seed=5)
    past = sionnas_own(scenario, topology, 5)[:, :, : scenario.history]
    shift = scenario.subcarriers * scenario.fdd
    future = sionnas_own(scenario, topology, 5, shift)[:, :, scenario.history :]
    for ours, theirs in [(history, past), (target, future)]:
        assert ours.shape == theirs.shape
        for user, expected in zip(ours, theirs, strict=True):
            assert np.linalg.norm(user - expected) < 1e-4 * np.linalg.norm(expected)


def test_users_are_in_the_hotspot_and_face_their_heading():
    topology = uma.place_users(np.full(500, 36.0), np.random.default_rng(1))
    x, y, z = (topology["ut_loc"][:, 0] - torch.tensor([200, 0, 1.5])).T
    radius, bearing = torch.hypot(x, y), torch.atan2(y, -x).rad2deg()
    assert 20 <= radius.min() < 21 < 49 < radius.max() <= 50
    assert -60 <= bearing.min() < -55 < 55 < bearing.max() <= 60
    assert not z.any()
    heading = topology["ut_orientations"][:, 0, 0]
    along = 10 * torch.stack([heading.cos(), heading.sin(), 0 * heading], dim=1)
    torch.testing.assert_close(topology["ut_velocities"][:, 0], along)
