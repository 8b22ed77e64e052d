"""The simulated cells that the `doppler` weights are trained on, and those they are checked on."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from channelkan_fast.data.simulate import Scenario, cdl, simulate

from . import shipped

# Rows, columns and polarisations, by the number of ports.
PANELS = {
    1: (1, 1, 1),
    2: (1, 1, 2),
    4: (1, 2, 2),
    8: (2, 2, 2),
    16: (4, 4, 1),
    32: (4, 4, 2),
    64: (4, 8, 2),
}
CHECKED_SPEEDS = (0, 3, 10, 30, 60, 90, 120, 250)
ALIASED = "75:1000"


class Cell(NamedTuple):
    """A scenario in UMa, or in the CDL profile that `channel` names."""

    scenario: Scenario
    channel: str = "uma"
    delay_spread_ns: float = 300

    def __str__(self) -> str:
        s = self.scenario
        kind = f"cdl-{self.channel.lower()}-{s.antennas}"
        kind = shipped.describe(s) if self.channel == "uma" else kind
        return f"{kind}x{s.subcarriers}-{s.period_ms:g}ms"

    def users(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Noise-free histories and targets, with histories of unit power."""
        if self.channel == "uma":
            arrays = simulate(count, self.scenario, seed).read(0, count)
        else:
            speeds = self.scenario.speeds(count, np.random.default_rng([seed, 1]))
            arrays = cdl.channels(self.scenario, self.channel, self.delay_spread_ns, speeds, seed)
        history, target = map(torch.tensor, arrays)
        scale = history.abs().square().mean((1, 2, 3), keepdim=True).sqrt()
        return history / scale, target / scale

    def cached_users(self, count: int, seed: int, folder: Path) -> tuple[Tensor, Tensor]:
        path = folder / f"{self}-{count}-users-seed-{seed}.pt"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(self.users(count, seed), path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return torch.load(path, mmap=True)


def with_ports(scenario: Scenario, ports: int) -> Scenario:
    rows, columns, polarisations = PANELS[ports]
    return replace(scenario, rows=rows, columns=columns, polarisations=polarisations)


def training_cell(seed: int) -> Cell:
    """A random cell. A fifth are the paper's set-up, and the rest range over everything."""
    random = np.random.default_rng([seed, 2])

    def pick(*options: Any) -> Any:
        return options[random.integers(len(options))]

    if random.random() < 0.2:
        return Cell(Scenario("10:120"))
    # Only the product of speed and period matters, so these reach far into aliasing.
    slow = "0,0,1,2,3,5", "0,2,3,5,8,12", "0:15", "5:40"
    speed = pick(*slow, "10:140", "10:140", "60:300", "150:600", ALIASED)
    scenario = Scenario(
        speed,
        period_ms=pick(1, 2, 10) if speed == ALIASED else 0.5,
        subcarriers=pick(12, 12, 24, 48, 48, 48, 48, 72),
        spacing_khz=pick(30, 180, 180, 180, 360),
        history=pick(*[16] * 12, 24, 40),
        antenna=pick("directional", "omni"),
        los=pick(False, True),
    )
    scenario = with_ports(scenario, pick(1, 2, 4, 4, 8, 16, 32, 32, 64))
    if random.random() < 0.7:
        return Cell(scenario)
    return Cell(replace(scenario, antenna="omni"), pick(*cdl.PROFILES), pick(30, 100, 300, 1000))


def checked_cells() -> list[Cell]:
    """`uma-array`'s scenarios, then other channels, arrays, bands and periods."""
    speeds = ",".join(map(str, CHECKED_SPEEDS))
    omni = Scenario(speeds, antenna="omni")
    cells = [Cell(scenario) for scenario in shipped.scenarios(speeds)]
    cells += [Cell(with_ports(omni, ports), name) for name, ports in product(cdl.PROFILES, (4, 32))]
    for channel in ("uma", "D"):
        for ports, subcarriers in [(1, 12), (1, 48), (2, 273), (64, 12)]:
            cells.append(Cell(replace(with_ports(omni, ports), subcarriers=subcarriers), channel))
        cells += [Cell(replace(omni, period_ms=period), channel) for period in (5, 20)]
    return [*cells, Cell(replace(with_ports(omni, 64), subcarriers=273, period_ms=2))]
