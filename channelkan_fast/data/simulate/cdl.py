"""3GPP TR 38.901 clustered delay lines, CDL-A to CDL-E, from Sionna."""

import numpy as np
import torch
from sionna.phy import config
from sionna.phy.channel import cir_to_ofdm_channel, tr38901

from ...core.errors import InputError
from .scenario import Scenario
from .uma import panel, user_antenna

PROFILES = ("A", "B", "C", "D", "E")


def channels(
    scenario: Scenario, profile: str, delay_spread_ns: float, speeds: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The history `[n, A, T, K]` and target `[n, A, P, K]` of users at those km/h.

    Each user has a random heading. The polarisation varies fastest among the ports, as in UMa.
    The profile decides whether there is a line of sight (D and E), whatever `scenario.los` says.
    """
    if profile not in PROFILES:
        raise InputError(f"unknown CDL profile {profile!r}: choose from {', '.join(PROFILES)}")
    if not delay_spread_ns > 0:
        raise InputError(f"the delay spread must be above 0 ns, not {delay_spread_ns}")
    if scenario.fdd:
        raise InputError("CDL channels have no FDD targets")
    heading = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(speeds))
    velocities = speeds / 3.6 * np.stack([np.cos(heading), np.sin(heading), 0 * heading])
    with torch.random.fork_rng(devices=[]):  # Sionna's seed resets torch's own
        config.seed = seed
        line = tr38901.CDL(
            profile,
            1e-9 * delay_spread_ns,
            1e9 * scenario.carrier_ghz,
            user_antenna(scenario),
            panel(scenario, scenario.rows, scenario.columns),
            ut_velocity=torch.tensor(velocities.T, dtype=torch.float32),
            device="cpu",
        )
        steps = scenario.history + scenario.horizon
        gains, delays = line(len(speeds), steps, 1e3 / scenario.period_ms)
    bins = torch.arange(scenario.subcarriers) - scenario.subcarriers // 2
    tones = 1e3 * scenario.spacing_khz * bins
    # One user at a time, because Sionna stores every path at every port, time and subcarrier.
    users = zip(gains.split(1), delays.split(1), strict=True)
    response = torch.cat([cir_to_ofdm_channel(tones, *user)[:, 0, 0, 0] for user in users])
    ports = response.unflatten(1, (scenario.polarisations, -1)).transpose(1, 2).flatten(1, 2)
    past, future = ports.split([scenario.history, scenario.horizon], dim=2)
    return past.contiguous().numpy(), future.contiguous().numpy()
