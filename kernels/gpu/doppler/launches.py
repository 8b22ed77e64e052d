"""DopplerKAN's eight launches. Further instants from a kept fit take the last two."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..launch import FULL_GRID, cdiv, launch, scratch
from ..partial_sums import count_shares
from ..replay import replayed
from ..subcarrier_dft import MOST_SUBCARRIERS, dft_table
from .alignment import STAGES, transformed_links
from .cells import cell_filters_kernel, sharpen_kernel, trust_kernel
from .finish import finish_kernel
from .grid import grid_kernel
from .instants import instants_kernel
from .layout import ROWS, Layout
from .measure import measure_kernel
from .prepare import prepare_kernel

_MOST_PARTS = 128  # each program adds up all the parts of its user


class Launches:
    """For one layout. `weights` are those of the first, second, rest and error networks.

    Histories are contiguous complex64 `[U, A, T, K]`, and `ahead` is float32 `[P]` or `[U, P]`.
    Results are the channel `[U, A, P, K]` and its expected error `[U, P]`.
    """

    def __init__(self, layout: Layout, weights: Sequence[tuple[Tensor, ...]]) -> None:
        self._layout, self._constants, self._weights = layout, layout.for_kernels(), weights
        self._options = {"num_warps": 8, "num_stages": 1}
        self._table: Tensor | None = None
        launchers: list[Callable[..., Any]] = [self._forecast, self._fit, self._extrapolate]
        if layout.K <= MOST_SUBCARRIERS:  # cuFFT serves more, and can't be replayed
            self._table = dft_table(weights[0][0], layout.D)
            launchers = [replayed(each, constants=[self._table, weights]) for each in launchers]
        self._run_forecast, self._run_fit, self.extrapolate = launchers

    def forecast(self, histories: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
        if not len(histories):
            return self._results(histories, len(ahead))
        return self._run_forecast(histories, ahead)

    def fit(self, histories: Tensor) -> Tensor:
        """A row for each user. `extrapolate` takes any such rows, stacked."""
        return self._run_fit(histories)[:, : self._layout.KEPT]

    def _results(self, like: Tensor, instants: int) -> tuple[Tensor, Tensor]:
        shape = len(like), self._layout.A, instants, self._layout.K
        return scratch(like, *shape, dtype=torch.complex64), scratch(like, len(like), instants)

    def _launch(self, kernel: Any, users: int, programs: int, first: Tensor, *others: Any) -> None:
        launch(kernel, (users, programs), first, *others, self._constants, **self._options)

    def _forecast(self, histories: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
        workspace, parts = self._fit_cells(histories)
        return self._finish(workspace, ahead, *self._instants(workspace, parts, ahead))

    def _fit(self, histories: Tensor) -> Tensor:
        workspace, parts = self._fit_cells(histories)
        self._instants(workspace, parts, scratch(workspace, 0))
        return workspace

    def _extrapolate(self, fits: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
        return self._finish(fits, ahead, *self._instants(fits, None, ahead))

    def _prepare(self, histories: Tensor, workspace: Tensor, desks: Tensor) -> None:
        layout, (users, _, steps, _) = self._layout, histories.shape
        arguments = torch.view_as_real(histories), workspace, desks, self._table, steps
        if self._table is not None:
            return self._launch(prepare_kernel, users, 1, *arguments, 0, STAGES.value)
        shape = layout.FEW + 5, layout.STEPS, layout.D
        rows, results = (
            _array(workspace, at, *shape) for at in (layout.to_transform, layout.transformed)
        )
        for stage, links in enumerate(transformed_links(layout.FEW)):
            self._launch(prepare_kernel, users, 1, *arguments, stage, stage + 1)
            results[:, links] = torch.fft.ifft(rows[:, links], norm="ortho")
        self._launch(prepare_kernel, users, 1, *arguments, STAGES.value - 1, STAGES.value)

    def _fit_cells(self, histories: Tensor) -> tuple[Tensor, Tensor]:
        layout, users = self._layout, len(histories)
        runs, tiles = _programs(layout.D, users), _programs(cdiv(layout.CELLS, ROWS.value), users)
        workspace = scratch(histories, users, layout.SIZE)
        desks = scratch(workspace, users, max(runs, tiles), layout.DESK)
        self._prepare(histories, workspace, desks)
        self._launch(grid_kernel, users, layout.LINKS, workspace, self._table)
        if self._table is None:
            _grid_by_fft(workspace, layout)

        floors = scratch(workspace, users, runs, layout.BINS + 1)
        measured, sharp, misfits, shapes = (
            scratch(workspace, users, tiles, layout.BEAMS, layout.BINS + 1) for _ in range(4)
        )
        first, second, *_ = self._weights
        self._launch(measure_kernel, users, runs, workspace, desks, floors)
        self._launch(trust_kernel, users, tiles, workspace, floors, runs, measured)
        self._launch(
            sharpen_kernel, users, tiles, workspace, desks, first, measured, sharp, misfits
        )
        self._launch(
            cell_filters_kernel, users, tiles, workspace, desks, second, sharp, misfits, shapes
        )
        return workspace, shapes

    def _instants(
        self, workspace: Tensor, parts: Tensor | None, ahead: Tensor
    ) -> tuple[Tensor, Tensor]:
        layout, (users, size), instants = self._layout, workspace.shape, ahead.shape[-1]
        tiles = _programs(layout.FILTERS // ROWS.value, users)
        desks = scratch(workspace, users, tiles, layout.DESK)
        futures = scratch(workspace, users, instants, layout.LINKS, layout.D, 2)
        clues = scratch(workspace, users, instants, 2, layout.FILTERS)
        self._launch(
            instants_kernel, users, tiles,
            workspace, size, desks, self._weights[2], desks if parts is None else parts,
            0 if parts is None else parts.shape[1], ahead, instants, (ahead.ndim - 1) * instants,
            futures, clues,
        )  # fmt: skip
        return futures, clues

    def _finish(
        self, workspace: Tensor, ahead: Tensor, futures: Tensor, clues: Tensor
    ) -> tuple[Tensor, Tensor]:
        layout, (users, size), instants = self._layout, workspace.shape, ahead.shape[-1]
        if self._table is None:
            futures = torch.view_as_real(
                torch.fft.fft(torch.view_as_complex(futures), norm="ortho")
            )
        channels, errors = self._results(workspace, instants)
        self._launch(
            finish_kernel, users, instants * (1 + cdiv(layout.A, ROWS.value)),
            workspace, size, self._weights[3], ahead, instants, (ahead.ndim - 1) * instants,
            futures, clues, self._table, torch.view_as_real(channels), errors,
        )  # fmt: skip
        return channels, errors


def _programs(tiles: int, users: int) -> int:
    """How many programs share each user's tiles."""
    return count_shares(min(tiles, _MOST_PARTS), users, FULL_GRID)


def _array(workspace: Tensor, start: int, *shape: int) -> Tensor:
    return workspace.view(torch.complex64)[:, start : start + math.prod(shape)].unflatten(1, shape)


def _grid_by_fft(workspace: Tensor, layout: Layout) -> None:
    band = _array(workspace, layout.band, layout.LINKS, layout.STEPS, layout.D)
    grid = _array(workspace, layout.grid, layout.D, layout.LINKS, layout.STEPS)
    grid.copy_(torch.fft.ifft(band, norm="ortho").permute(0, 3, 1, 2)).mul_(2**0.5)
    energy = torch.view_as_real(grid[:, :, layout.A :]).square().sum((-2, -1)).flatten(1)
    strength = workspace[:, layout.strength : layout.strength + layout.D * layout.R]
    strength.copy_(energy / workspace[:, layout.length, None])
