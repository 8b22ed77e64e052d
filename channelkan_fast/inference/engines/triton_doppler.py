"""DopplerKAN's GPU engine. Histories, a tracker's windows and their fits all stay on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...checks import verification
from ...kernels.gpu.doppler.launches import Launches
from ...kernels.gpu.doppler.layout import layout_for
from . import Plan, first_use, placement
from .module import ModuleEngine
from .placement import DeviceEngine, Placed


@dataclass(frozen=True)
class _Fit:
    launches: Launches
    kept: Placed


class TritonDoppler(DeviceEngine):
    """It computes in fp32 at either precision."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        super().__init__(plan.config, device)
        self._plan = plan
        self._weights = [
            tuple(torch.tensor(weight, device=self.device) for weight in network)
            for network in self.config.networks(plan.weights)
        ]
        self._whole_periods = self._upload(self.config.instants(None))
        self._launches: dict[tuple[int, ...], Launches] = {}
        self.settle()

    def _upload(self, ahead: np.ndarray) -> Tensor:
        return placement.upload(ahead, torch.float32, self.device)

    def _launches_for(self, histories: Tensor) -> Launches:
        antennas, steps, subcarriers = histories.shape[1:]
        shape = antennas, max(16, steps + -steps % 4), subcarriers  # which share their code
        if shape not in self._launches:
            first_use.refuse_capture(self.device)
            effort = self.config.beams, self.config.sweeps, self.config.cells
            launches = Launches(layout_for(*shape, *effort), self._weights)
            if first_use.needs_check(self.device):
                self._check(launches, shape)
            self.settle()
            self._launches[shape] = launches
        return self._launches[shape]

    def _check(self, launches: Launches, shape: tuple[int, ...]) -> None:
        probe = verification.soundings(*shape)
        reference = ModuleEngine(self._plan, torch.device("cpu"), "reference")
        results = launches.forecast(probe.to(self.device), self._whole_periods)
        exact, rounded = reference.forecast(probe.to(torch.complex128)), reference.forecast(probe)
        tolerances = verification.DOPPLER_TOLERANCE, verification.EXPECTED_ERROR_TOLERANCE
        for result, expected, in_fp32, tolerance in zip(
            results, exact, rounded, tolerances, strict=True
        ):
            # With only a few series, the alignment magnifies any rounding.
            tolerance += verification.relative_error(in_fp32, expected)
            first_use.compare(result, expected, tolerance, shape)

    def predict(self, history: Placed, ahead: Any = None) -> Placed:
        return self.forecast(history, ahead)[0]

    def forecast(self, history: Placed, ahead: Any = None) -> tuple[Placed, Placed]:
        leading, shape = history.tensor.shape[:-3], history.tensor.shape[-3:]
        with history.current():
            users = history.tensor.contiguous().view(leading.numel(), *shape)
            instants = self._whole_periods if ahead is None else self._upload(ahead)
            channel, error = self._launches_for(users).forecast(users, instants)
        streams = history.stream, history.cupy_stream
        return (
            Placed(channel.view(*leading, *channel.shape[1:]), *streams),
            Placed(error.view(*leading, len(instants)), *streams),
        )

    def keep(self, sounding: Placed) -> Placed:
        with placement.using([sounding], sounding.stream is not None) as made:
            return made(sounding.tensor.clone(memory_format=torch.contiguous_format))

    def stack(self, windows: Sequence[Sequence[Placed | None]]) -> Placed:
        heard = [row for rows in windows for row in rows if row]
        with placement.using(heard, heard[0].stream is not None) as made:
            lost = torch.zeros_like(heard[0].tensor)
            rows = torch.stack([row.tensor if row else lost for rows in windows for row in rows])
            history = rows.unflatten(0, (len(windows), -1)).movedim(1, -2).contiguous()
            return made(history.flatten(0, -4))

    def fit(self, history: Placed) -> list[_Fit]:
        with placement.using([history], history.stream is not None) as made:
            users = history.tensor.contiguous().view(-1, *history.tensor.shape[-3:])
            launches = self._launches_for(users)
            # Each is a copy, since a view would keep the whole batch's memory.
            return [_Fit(launches, made(kept.clone())) for kept in launches.fit(users)]

    def extrapolate(self, states: Sequence[_Fit], ahead: np.ndarray) -> tuple[Placed, Placed]:
        """The fits must share their launches, as all of up to 16 snapshots do."""
        fits = [state.kept for state in states]
        with placement.using(fits, fits[0].stream is not None) as made:
            stacked = torch.stack([fit.tensor for fit in fits])
            channel, error = states[0].launches.extrapolate(stacked, self._upload(ahead))
            return made(channel), made(error)

    def hand_back_error(self, error: Placed, like: Any) -> Any:
        return placement.hand_back(error, like)
