"""3GPP TR 38.901 clustered delay lines, CDL-A to CDL-E, from Sionna."""

import numpy as np
import torch

from ...core.errors import InputError
from .scenario import PROFILES, Scenario
from .system_level import panel, seeded_sionna, user_array

# isort: split
# After system_level, whose import of Sionna leaves the caller's generators alone.
from sionna.phy.channel import cir_to_ofdm_channel, tr38901


def channels(
    scenario: Scenario, profile: str, delay_spread_ns: float, speeds: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The history `[n, A, T, K]` and target `[n, A, P, K]` of users at those km/h.

    Each user has a random heading. The polarisation varies fastest among the ports, as in UMa.
    The profile decides whether there is a line of sight (D and E), whatever `scenario.los` says.
    """
    if profile not in PROFILES:
        raise InputError(f"unknown CDL profile {profile!r}: choose from {', '.join(PROFILES)}")
    heading = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(speeds))
    velocities = speeds / 3.6 * np.stack([np.cos(heading), np.sin(heading), 0 * heading])
    with seeded_sionna(seed):
        line = tr38901.CDL(
            profile,
            1e-9 * delay_spread_ns,
            1e9 * scenario.carrier_ghz,
            user_array(scenario),
            panel(scenario, scenario.rows, scenario.columns),
            ut_velocity=torch.tensor(velocities.T, dtype=torch.float32),
            device="cpu",
        )
        steps = scenario.history + scenario.horizon
        gains, delays = line(len(speeds), steps, 1e3 / scenario.period_ms)

    def response(gains: torch.Tensor, first: int) -> np.ndarray:
        bins = torch.arange(scenario.subcarriers) + first - scenario.subcarriers // 2
        tones = 1e3 * scenario.spacing_khz * bins
        # One user at a time, because Sionna stores every path at every port, time and subcarrier.
        users = zip(gains.split(1), delays.split(1), strict=True)
        links = torch.cat([cir_to_ofdm_channel(tones, *user)[:, 0, :, 0] for user in users])
        ports = links.unflatten(2, (scenario.polarisations, -1)).transpose(2, 3)
        return ports.flatten(1, 3).contiguous().numpy()

    past, future = gains.split([scenario.history, scenario.horizon], dim=-1)
    return response(past, 0), response(future, scenario.subcarriers if scenario.fdd else 0)
