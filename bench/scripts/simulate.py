"""`channelkan simulate`, with the channels from Sionna's own `UMa`, `UMi` and `RMa` classes."""

import sys
from functools import partial
from unittest import mock

import numpy as np
import sionna.phy as sionna
import torch
from torch import Tensor

from channelkan_fast.cli import main
from channelkan_fast.data.simulate import system_level
from channelkan_fast.data.simulate.scenario import Scenario

MODELS = {
    "uma": partial(sionna.channel.tr38901.UMa, o2i_model="low"),
    "umi": partial(sionna.channel.tr38901.UMi, o2i_model="low"),
    "rma": partial(sionna.channel.tr38901.RMa),
}


def channels(
    scenario: Scenario, topology: dict[str, Tensor], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """What `system_level.channels` returns."""
    panel = system_level.panel(scenario, scenario.rows, scenario.columns)
    with torch.random.fork_rng(devices=[]):
        sionna.config.seed = seed
        model = MODELS[scenario.channel](
            scenario.carrier_ghz * 1e9,
            ut_array=system_level.user_array(scenario),
            bs_array=panel,
            direction="downlink",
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
        channel = sionna.channel.cir_to_ofdm_channel(band + offset, gains, delays)[:, 0, :, 0]
        return channel[:, :, torch.stack(ports, dim=1).flatten()].flatten(1, 2).numpy()

    past, future = gains.split([scenario.history, scenario.horizon], dim=-1)
    return response(past, 0), response(future, scenario.fdd * scenario.subcarriers * spacing)


if __name__ == "__main__":
    with mock.patch.object(system_level, "channels", channels):
        main(["simulate", *sys.argv[1:]])
