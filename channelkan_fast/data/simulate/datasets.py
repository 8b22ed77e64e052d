"""Simulated data sets, in memory or in this project's HDF5 format."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ...core.console import track
from ...core.errors import InputError
from ...core.kinds import DATA_FORMAT_VERSION, VERSION_ATTRIBUTE, Kind
from ...core.limits import checked_size
from ...core.paths import atomic_output, check_room
from ..dataset import Block, Dataset
from ..files.pairing import SPEED_VARIABLE
from .impairments import impair
from .scenario import Scenario

MAX_USERS = 10_000_000
_BLOCK_SIZE = 2**21  # complex values in the rays or the channels of the users drawn together
_RAYS = 500
_DELAY_SPREAD_NS = 300


def simulate(users: int, scenario: Scenario | None = None, seed: int | None = None) -> Dataset:
    """The same samples as `simulate_to_file` writes, in memory. The summary has the seed."""
    scenario, seed = scenario or Scenario(), _given_or_fresh(seed)
    speeds, blocks = _draw(users, scenario, seed)
    history, target = (np.empty(shape, np.complex64) for shape in _shapes(users, scenario))
    for block in blocks:
        history[block.start : block.stop] = block.history
        target[block.start : block.stop] = block.target
    data = Dataset.from_arrays(history, target, speeds, other_band=scenario.fdd)
    return replace(data, summary=f"{data.summary}, simulated with the seed {seed}")


def simulate_to_file(
    path: Path, users: int, scenario: Scenario | None = None, seed: int | None = None
) -> int:
    """Writes `history`, `target` (or `target_fdd`), `speed_kmh` and the settings.

    Returns the seed.
    """
    from ..files.writing import HDF5_SUFFIXES, new_hdf5  # `--help` would wait for h5py

    scenario, seed = scenario or Scenario(), _given_or_fresh(seed)
    if Path(path).suffix.lower() not in HDF5_SUFFIXES:
        raise InputError(f"simulated data is HDF5: {path} must end in {' or '.join(HDF5_SUFFIXES)}")
    speeds, blocks = _draw(users, scenario, seed)
    history_shape, target_shape = _shapes(users, scenario)
    with atomic_output(path, Kind.SIMULATION) as scratch:
        check_room(scratch.parent, 8 * int(np.prod(history_shape) + np.prod(target_shape)))
        with new_hdf5(scratch) as file:
            file.attrs[VERSION_ATTRIBUTE] = DATA_FORMAT_VERSION
            file.attrs["settings"] = json.dumps(asdict(scenario) | {"seed": seed})
            file[SPEED_VARIABLE] = speeds
            history = file.create_dataset("history", history_shape, np.complex64)
            name = "target_fdd" if scenario.fdd else "target"
            target = file.create_dataset(name, target_shape, np.complex64)
            for block in blocks:
                history[block.start : block.stop] = block.history
                target[block.start : block.stop] = block.target
    return seed


def _given_or_fresh(seed: int | None) -> int:
    """A fixed default would put the same users in a training set and a test set."""
    return secrets.randbits(48) if seed is None else seed  # MATLAB's JSON keeps 53 bits


def _shapes(users: int, scenario: Scenario) -> list[tuple[int, ...]]:
    lengths = (scenario.history, scenario.horizon)
    return [(users, scenario.antennas, steps, scenario.subcarriers) for steps in lengths]


def _draw(users: int, scenario: Scenario, seed: int) -> tuple[np.ndarray, Iterator[Block]]:
    checked_size("the number of users", users, MAX_USERS)
    random = np.random.default_rng(checked_size("the seed", seed, 2**63 - 1, least=0))
    speeds = scenario.speeds(users, random)
    steps, ports = scenario.history + scenario.horizon, scenario.antennas
    rays = _RAYS * (ports * steps if scenario.profile else ports + steps)
    size = max(1, _BLOCK_SIZE // max(ports * steps * scenario.subcarriers, rays))
    radio = np.random.default_rng([seed, 1])  # its own, so that impairments leave the users alone

    def blocks() -> Iterator[Block]:
        for start in track(range(0, users, size), "Simulating"):
            stop = min(start + size, users)
            history, target = _channels(scenario, speeds[start:stop], random)
            yield Block(start, stop, impair(history, scenario, radio), target)

    return speeds, blocks()


def _channels(
    scenario: Scenario, speeds: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    from . import cdl, system_level  # Sionna takes seconds to import

    if scenario.profile:
        spread = scenario.delay_spread_ns or _DELAY_SPREAD_NS
        return cdl.channels(scenario, scenario.profile, spread, speeds, int(random.integers(2**62)))
    topology = system_level.place_users(scenario.channel, speeds, random)
    return system_level.channels(scenario, topology, int(random.integers(2**62)))
