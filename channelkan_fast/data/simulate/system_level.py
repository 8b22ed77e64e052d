"""3GPP TR 38.901 UMa, UMi and RMa channels. Sionna draws the rays and gives each one's gain.

Sionna's own classes store every ray at every port and time before they sum them. Summing them by
matrix products gives the same channel several times sooner.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .scenario import Scenario

# Importing Sionna reseeds torch's default generators, on the CPU and on every GPU.
with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
    from sionna.phy import SPEED_OF_LIGHT, config
    from sionna.phy.channel import tr38901

# Sionna's scenario, then in metres the base station's height and its distance from the hotspot.
CELLS = {
    "uma": (partial(tr38901.UMaScenario, o2i_model="low"), 30, 200),
    "umi": (partial(tr38901.UMiScenario, o2i_model="low"), 10, 100),
    "rma": (partial(tr38901.RMaScenario), 35, 500),
}
USER_HEIGHT = 1.5
HOTSPOT_RADII = (20, 50)
HOTSPOT_HALF_ANGLE = math.radians(60)

# TR 38.901, table 7.5-5: the sub-cluster of each ray of the two strongest clusters, and the
# sub-clusters' delays in units of the cluster delay spread.
_SUBCLUSTER = (0,) * 8 + (1,) * 4 + (2,) * 4 + (1,) * 2 + (0,) * 2
_SUBCLUSTER_DELAYS = (0, 1.28, 2.56)


class Paths(NamedTuple):
    """Rays `[user, path, ray]`, in paths that each have one delay. Angles are in radians."""

    delays: Tensor
    powers: Tensor
    aoa: Tensor
    aod: Tensor
    zoa: Tensor
    zod: Tensor
    xpr: Tensor
    phases: Tensor


def place_users(channel: str, speeds: np.ndarray, random: np.random.Generator) -> dict[str, Tensor]:
    """Sionna's topology for users at those km/h, each alone in its cell."""
    count, (_, height, distance) = len(speeds), CELLS[channel]
    hotspot = (distance, 0, USER_HEIGHT)
    radius = random.uniform(*HOTSPOT_RADII, count)
    bearing = random.uniform(-HOTSPOT_HALF_ANGLE, HOTSPOT_HALF_ANGLE, count)
    heading, zero = random.uniform(-math.pi, math.pi, count), np.zeros(count)
    vectors = {
        "ut_loc": hotspot + (radius * np.stack([-np.cos(bearing), np.sin(bearing), zero])).T,
        "bs_loc": np.tile((0, 0, height), (count, 1)),
        "ut_orientations": np.stack([heading, zero, zero]).T,
        "bs_orientations": np.zeros((count, 3)),
        "ut_velocities": (speeds / 3.6 * np.stack([np.cos(heading), np.sin(heading), zero])).T,
    }
    topology = {name: torch.tensor(v, dtype=torch.float32)[:, None] for name, v in vectors.items()}
    return topology | {"in_state": torch.zeros(count, 1, dtype=torch.bool)}


def panel(scenario: Scenario, rows: int, columns: int) -> tr38901.PanelArray:
    """A base station's panel, whose ports are one polarisation's and then the other's."""
    polarisation = ("dual", "VH") if scenario.polarisations == 2 else ("single", "V")
    carrier = scenario.carrier_ghz * 1e9
    return tr38901.PanelArray(rows, columns, *polarisation, "38.901", carrier, device="cpu")


def user_array(scenario: Scenario) -> tr38901.PanelArray:
    """A row of antennas, half a wavelength apart."""
    pattern = "38.901" if scenario.antenna == "directional" else "omni"
    carrier = scenario.carrier_ghz * 1e9
    return tr38901.PanelArray(
        1, scenario.user_antennas, "single", "V", pattern, carrier, device="cpu"
    )


def channels(
    scenario: Scenario, topology: dict[str, Tensor], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The history `[n, A, T, K]` and target `[n, A, P, K]`; the polarisation varies fastest."""
    carrier, element = scenario.carrier_ghz * 1e9, panel(scenario, 1, 1)
    with seeded_sionna(seed):
        cell = CELLS[scenario.channel][0](
            carrier,
            ut_array=user_array(scenario),
            bs_array=element,
            direction="downlink",
            enable_pathloss=False,
            enable_shadow_fading=False,
            device="cpu",
        )
        cell.set_topology(**topology, los=scenario.los)
        paths = _draw_paths(cell, scenario.los)
    wavenumber = 2 * math.pi * carrier / SPEED_OF_LIGHT
    positions = panel(scenario, scenario.rows, scenario.columns).ant_pos_pol1
    steering = _turn(wavenumber * _direction(paths.zod, paths.aod) @ positions.T)
    ports = (steering[..., None, :, None] * _gains(cell, paths)[..., None, :]).flatten(-3)

    closing = (_direction(paths.zoa, paths.aoa) * topology["ut_velocities"][:, None]).sum(-1)
    times = torch.arange(scenario.history + scenario.horizon) * (scenario.period_ms / 1e3)
    taps = ports.mT @ _turn(wavenumber * closing[..., None] * times)  # [n, path, A, time]

    def response(taps: Tensor, first: int) -> np.ndarray:
        bins = torch.arange(scenario.subcarriers) + first - scenario.subcarriers // 2
        tones = _turn(-2e3 * math.pi * scenario.spacing_khz * paths.delays[..., None] * bins)
        return (taps.flatten(2).mT @ tones).unflatten(1, taps.shape[2:]).numpy()

    past, future = taps.split([scenario.history, scenario.horizon], dim=-1)
    return response(past, 0), response(future, scenario.subcarriers if scenario.fdd else 0)


@contextmanager
def seeded_sionna(seed: int) -> Iterator[None]:
    """Borrows the one generator that Sionna draws rays from. `config.seed` would reset them all."""
    generator = config.torch_rng("cpu")
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)


def _turn(phase: Tensor) -> Tensor:
    return torch.complex(phase.cos(), phase.sin())  # far quicker than a complex exp


def _direction(zenith: Tensor, azimuth: Tensor) -> Tensor:
    flat = zenith.sin()
    return torch.stack([flat * azimuth.cos(), flat * azimuth.sin(), zenith.cos()], dim=-1)


def _draw_paths(cell: tr38901.SystemLevelScenario, los: bool) -> Paths:
    """Steps 4 to 10 of the standard, with the two strongest clusters split in three."""
    lsp_generator, ray_generator = tr38901.LSPGenerator(cell), tr38901.RaysGenerator(cell)
    lsp_generator.topology_updated_callback()
    ray_generator.topology_updated_callback()
    lsp = lsp_generator()
    rays = ray_generator(lsp)
    uniform = torch.rand(*rays.aoa.shape, 4, generator=config.torch_rng("cpu"))
    rays.phases = 2 * math.pi * uniform - math.pi
    clusters = Paths(*(getattr(rays, name)[:, 0, 0] for name in Paths._fields))

    users, count = clusters.powers.shape
    strongest = clusters.powers.topk(2).indices
    if rays.strongest_cluster_indices is not None:
        strongest = rays.strongest_cluster_indices[:, 0, 0]
    cluster = torch.cat([torch.arange(count).expand(users, -1), strongest, strongest], dim=1)
    part = torch.tensor([0] * count + [1, 1, 2, 2])
    is_split = (cluster[..., None] == strongest[:, None]).any(-1, keepdim=True)
    holds_ray = is_split * torch.tensor(_SUBCLUSTER) == part[:, None]
    paths = Paths(*(values[torch.arange(users)[:, None], cluster] for values in clusters))
    spread = 1e-9 * cell.get_param("cDS")[:, 0]
    paths = paths._replace(
        delays=paths.delays + spread * torch.tensor(_SUBCLUSTER_DELAYS)[part],
        powers=paths.powers[..., None] * holds_ray / len(_SUBCLUSTER),
    )
    return _with_direct_path(cell, paths, lsp.k_factor) if los else paths


def _with_direct_path(cell: tr38901.SystemLevelScenario, paths: Paths, k_factor: Tensor) -> Paths:
    """Eq. 7.5-29 and 7.5-30: one more ray, at the first delay, with no cross-polarisation."""
    wavelength = SPEED_OF_LIGHT / cell.carrier_frequency
    phase = _turn(-2 * math.pi * cell.distance_3d / wavelength).angle()
    direct = Paths(
        paths.delays.amin(1, keepdim=True),
        k_factor * (torch.arange(len(_SUBCLUSTER)) == 0),
        cell.los_aoa.deg2rad(),
        cell.los_aod.deg2rad(),
        cell.los_zoa.deg2rad(),
        cell.los_zod.deg2rad(),
        torch.tensor(math.inf),
        phase[..., None] + torch.tensor([0, 0, 0, math.pi]),
    )
    pairs = zip(paths, direct, strict=True)
    joined = Paths(*(torch.cat([old, new.expand_as(old[:, :1])], dim=1) for old, new in pairs))
    return joined._replace(powers=joined.powers / (k_factor + 1))


def _gains(cell: tr38901.SystemLevelScenario, paths: Paths) -> Tensor:
    """At time 0 in the middle of the panel, `[user, path, ray, user's antenna, polarisation]`."""
    users = len(paths.delays)
    # Sionna sums a cluster's rays and sorts by delay, so make each ray a cluster, in order.
    powers = paths.powers.reshape(users, 1, 1, -1)
    rays = tr38901.Rays(
        torch.arange(powers.shape[-1], dtype=torch.float32).expand_as(powers),
        powers,
        *(values.reshape(users, 1, 1, -1, 1) for values in paths[2:-1]),
        phases=paths.phases.reshape(users, 1, 1, -1, 1, 4),
    )
    topology = tr38901.Topology(
        cell.ut_velocities,
        "rx",
        *(torch.zeros(users, 1, 1),) * 4,
        los=torch.zeros(users, 1, 1, dtype=torch.bool),
        distance_3d=cell.distance_3d,
        tx_orientations=cell.bs_orientations,
        rx_orientations=cell.ut_orientations,
    )
    generator = tr38901.ChannelCoefficientsGenerator(
        float(cell.carrier_frequency), cell.bs_array, cell.ut_array, False, device="cpu"
    )
    gains, _ = generator(1, 1.0, torch.zeros(users, 1, 1), rays, topology)
    return gains.reshape(*paths.powers.shape, cell.ut_array.num_ant, -1)
