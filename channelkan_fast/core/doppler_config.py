"""DopplerKAN's settings and the checks on its inputs. None of this needs torch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from . import limits
from .errors import InputError
from .limits import checked_size
from .shapes import check_history

MAX_ANTENNAS = 256
MAX_HISTORY = 64
MAX_BEAMS = 32
MAX_AHEAD = 1_000_000  # periods, either way

WIDTH = 8  # hidden channels
DEGREE = 4
CONSTANTS = 5  # inputs that are the same in every Doppler bin
# The three networks, and the number of log spectra that each takes.
NETWORKS = {"first": 7, "second": 11, "rest": 7}
CLUES, ERROR_WIDTH = 13, 32
ERROR_SHAPES = {"hidden": (ERROR_WIDTH, CLUES), "bias": (ERROR_WIDTH,), "output": (ERROR_WIDTH,)}


@dataclass(frozen=True)
class DopplerConfig:
    """The effort that a `DopplerKAN` spends. The same weights serve any of these settings.

    `horizon` is the number of whole periods predicted when `ahead` isn't given. `sweeps` of
    orthogonal iteration find the `beams`, and `cells` for each subcarrier get their own filter.
    """

    any_shape: ClassVar[bool] = True
    extrapolates: ClassVar[bool] = True
    history: ClassVar[int] = 16  # of a stream
    longest_history: ClassVar[int] = MAX_HISTORY
    most_antennas: ClassVar[int] = MAX_ANTENNAS
    subcarriers: ClassVar[None] = None

    horizon: int = 4
    beams: int = 12
    sweeps: int = 4
    cells: int = 4

    def __post_init__(self) -> None:
        most = {"horizon": limits.MAX_HORIZON, "beams": MAX_BEAMS, "sweeps": 64, "cells": 64}
        for name, limit in most.items():
            object.__setattr__(self, name, checked_size(name, getattr(self, name), limit))

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        networks = {name: network_shapes(spectra) for name, spectra in NETWORKS.items()}
        return {
            f"{network}.{name}": shape
            for network, shapes in (networks | {"error": ERROR_SHAPES}).items()
            for name, shape in shapes.items()
        }

    def networks(self, weights: Any) -> list[list[Any]]:
        """The arrays of the first, second, rest and error networks, as the kernels take them."""
        grouped: dict[str, list[Any]] = {}
        for name in self.weight_shapes:
            grouped.setdefault(name.partition(".")[0], []).append(weights[name])
        return list(grouped.values())

    def check_history(self, history: Any) -> None:
        check_doppler_history(history)

    def instants(self, ahead: Any) -> np.ndarray:
        """`ahead` as float64 periods after the last snapshot; None gives 1 to `horizon`."""
        if ahead is None:
            return np.arange(1.0, self.horizon + 1)
        try:
            values = np.asarray(ahead.tolist() if hasattr(ahead, "tolist") else ahead)
        except ValueError:
            values = np.asarray(None)
        if values.ndim != 1 or values.dtype.kind not in "iuf":
            raise InputError(f"ahead must be a sequence of real numbers, not {ahead!r}")
        checked_size("the number of instants in ahead", len(values), limits.MAX_HORIZON)
        values = values.astype(np.float64)
        if not (np.abs(values) <= MAX_AHEAD).all():
            raise InputError(f"ahead must be finite and within {MAX_AHEAD:,} periods: {ahead!r}")
        return values


def network_shapes(spectra: int) -> dict[str, tuple[int, ...]]:
    """One network's weights. The first convolution's last channel skips to the output."""
    return {
        "spectra": (WIDTH + 1, spectra, 3),
        "constants": (WIDTH + 1, CONSTANTS + 1),
        "hidden": (WIDTH, WIDTH, 3),
        "bias": (WIDTH,),
        "chebyshev": (DEGREE, WIDTH),
    }


def check_doppler_history(history: Any) -> None:
    """Raises unless `history` is complex `[..., A, T, K]`, of sizes that the model takes."""
    check_history(history)
    checked_size("the number of antennas for DopplerKAN", history.shape[-3], MAX_ANTENNAS)
    checked_size("the number of snapshots for DopplerKAN", history.shape[-2], MAX_HISTORY)
