"""`channelkan simulate`, with the channels from Sionna's own `UMa` class."""

import sys
from unittest import mock

import numpy as np
import sionna.phy as sionna
import torch
from torch import Tensor

from channelkan_fast.cli import main
from channelkan_fast.data.simulate import uma
from channelkan_fast.data.simulate.scenario import Scenario


def channels(
    scenario: Scenario, topology: dict[str, Tensor], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """What `uma.channels` returns."""
    panel = uma.panel(scenario, scenario.rows, scenario.columns)
    with torch.random.fork_rng(devices=[]):
        sionna.config.seed = seed
        model = sionna.channel.tr38901.UMa(
            scenario.carrier_ghz * 1e9,
            "low",
            uma.user_antenna(scenario),
            panel,
            "downlink",
            enable_pathloss=False,
            enable_shadow_fading=False,
            device="cpu",
        )
        model.set_topology(**topology, los=scenario.los)
        gains, delays = model(scenario.history + scenario.horizon, 1e3 / scenario.period_ms)
    spacing = 1e3 * scenario.spacing_khz
    band = sionna.channel.subcarrier_frequencies(scenario.subcarriers, spacing, device="cpu")
    ports = [panel.ant_ind_pol1, *([panel.ant_ind_pol2] if scenario.polarisations == 2 else [])]

    def response(gains: Tensor, offset: float) -> np.ndarray:
        channel = sionna.channel.cir_to_ofdm_channel(band + offset, gains, delays)[:, 0, 0, 0]
        return channel[:, torch.stack(ports, dim=1).flatten()].numpy()

    past, future = gains.split([scenario.history, scenario.horizon], dim=-1)
    return response(past, 0), response(future, scenario.fdd * scenario.subcarriers * spacing)


if __name__ == "__main__":
    with mock.patch.object(uma, "channels", channels):
        main(["simulate", *sys.argv[1:]])
