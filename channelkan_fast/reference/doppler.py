"""DopplerKAN in plain torch: the oracle for its kernels, and what training differentiates.

The networks never see the channel. They turn measured Doppler spectra into better ones, and
Wiener filters made from those predict. Axes: B users, A antennas, T snapshots, K subcarriers,
D = 2K taps, N cells, F Doppler bins, P instants. A cell is one beam's tap: a series of T values.
"""

import math

import torch
from torch import Tensor

from ..core.doppler_config import DopplerConfig
from . import alignment, soundings
from .doppler_filters import DopplerAxis, gap_filter, power
from .doppler_grid import (
    CELL_FLOOR,
    SILENCE,
    Grid,
    add_up,
    pick,
    root_mean_square,
    soften_edges,
    with_neighbours,
)
from .doppler_network import Weights, enhance, expected_error

REST_FLOOR, MISFIT_FLOOR, CLUE_FLOOR = 1e-4, 1e-3, 1e-5  # keep the networks' logs finite
TINY = 1e-20


def forecast(
    history: Tensor, ahead: Tensor, weights: Weights, config: DopplerConfig
) -> tuple[Tensor, Tensor]:
    """Complex `[B, A, P, K]` from `[B, A, T, K]`, and its expected NMSE `[B, P]`.

    `ahead` is float64, in periods after the history's last row.
    """
    present = soundings.present(history)
    count, is_present = present.sum(1, keepdim=True), present[:, None, :, None]
    heard = torch.where(is_present, history, 0)
    newest = (heard * soundings.last(present)[:, None, :, None]).sum(2, keepdim=True)
    is_spoilt = (count == 0) & history.ne(0).flatten(1).any(1, keepdim=True)
    held = torch.where(is_spoilt[..., None, None], math.nan, newest).repeat(1, 1, len(ahead), 1)
    held_error = (count < 2).to(history.real.dtype).repeat(1, len(ahead))
    if history.shape[2] == 1:
        return held, held_error
    future, clues = Fit(heard, weights, config).extrapolate(ahead)
    error = expected_error(clues.detach(), weights)
    # A few equal snapshots would leave the networks in doubt, since they expect some noise.
    is_still = ((heard == newest) | ~is_present).flatten(1).all(1, keepdim=True)
    future = torch.where(is_still[..., None, None], held, future)
    return future, torch.where(is_still, held_error, error)


class Fit:
    """The spectra of each user's cells and rests, from which any instant follows."""

    def __init__(
        self, history: Tensor, weights: Weights, config: DopplerConfig, align: bool = True
    ) -> None:
        present = soundings.present(history)
        history = torch.where(present[:, None, :, None], history, 0)
        history = alignment.align(history, present) if align else history
        present = present | (present.sum(1, keepdim=True) < 2)  # finite, though it means nothing
        self.weights, count = weights, present.sum(1)[:, None, None]
        self.scale = root_mean_square(history, count)
        self.live = history.ne(0).any(2, keepdim=True).any(1, keepdim=True)
        channel = history / self.scale
        slope = (channel[..., 1:] * channel[..., :-1].conj()).sum((1, 2, 3), keepdim=True)
        slope = slope / (history[0, :, 0].numel() * count[..., None])
        # Filled snapshots serve to measure spectra. The filters that predict leave them out.
        filling = None if present.equal(soundings.span(present)) else gap_filter(channel, present)
        channel = channel if filling is None else filling[:, None] @ channel
        self.axis = DopplerAxis(channel, present)
        # Interpolation colours the noise, and leaves almost none in some bins.
        self.noise_shape = 1 if filling is None else self.axis.periodogram(filling.mT[:, None])
        length = self.axis.length[..., None].to(self.scale.dtype)
        self.grid = Grid(channel, soften_edges(channel, self.live, slope), length, config)
        self.sampling = [length / 16, count / length]
        self.bins = [self.axis.width, self.axis.offset]
        self._infer_spectra(*self._measure_spectra(length))

    def _measure_spectra(self, length: Tensor) -> tuple[Tensor, Tensor]:
        """The periodograms of the cells and the rests, each at unit power; and the noise."""
        grid, self.members = self.grid, self.grid.freedom.clamp(min=1)
        self.cell_power = power(grid.cells).sum(-1, keepdim=True) / length + SILENCE
        rest_energy = power(grid.rest).sum((-2, -1))[..., None]
        self.rest_power = rest_energy / (length * self.members) + SILENCE
        own = self.axis.periodogram(grid.cells) / self.cell_power + CELL_FLOOR
        rest_own = self.axis.periodogram(grid.rest) / (self.rest_power * self.members) + REST_FLOOR
        # The noise is the lowest bin of a mean that favours weak series, whose signal leaks least.
        audible = (1 - SILENCE / self.rest_power) ** 3  # an empty rest says nothing of it
        counts = torch.cat([grid.share, grid.freedom * audible], 1)
        precision = (counts / torch.cat([self.cell_power, self.rest_power], 1)).sum(1, keepdim=True)
        total = (counts * torch.cat([own, rest_own], 1)).sum(1, keepdim=True)
        self.noise = (total / self.noise_shape).amin(-1, keepdim=True) / (precision + TINY) + TINY
        self.cell_noise = (self.noise / self.cell_power).clamp(max=4)
        self.rest_noise = (self.noise / self.rest_power).clamp(max=4)
        self.trust = grid.share / (1 + 4 * self.cell_noise)
        self.tap_trust = 1 + add_up(self.trust, grid.tap, grid.taps)
        return own, rest_own

    def _infer_spectra(self, own: Tensor, rest_own: Tensor) -> None:
        grid, axis = self.grid, self.axis
        # A filter from the first network's spectrum measures a sharper one for the second.
        first = self._enhance_cells("first", [own], [])
        unit = grid.cells / self.cell_power.sqrt()
        misfit, resolved = axis.adaptive_periodogram(unit, first, self.cell_noise)
        _, near, overall = grid.pools(misfit + MISFIT_FLOOR, self.trust)
        sharp = [misfit * resolved + CELL_FLOOR, first + CELL_FLOOR, resolved]
        self.cell_spectra = self._enhance_cells("second", sharp, [pick(near, grid.tap), overall])
        # Each tap's rest shares one spectrum, which takes its fine detail from the cells around it.
        shapes = self.cell_spectra / axis.total(self.cell_spectra) + CELL_FLOOR
        pooled = grid.pools(shapes, self.trust)
        spectra = [rest_own, with_neighbours(rest_own) / 5, *pooled, *self.bins]
        constants = [self.rest_noise, 1 + grid.freedom, self.tap_trust, *self.sampling]
        self.rest_spectra = enhance(spectra, constants, self.weights, "rest")

    def _enhance_cells(self, network: str, own: list[Tensor], misfits: list[Tensor]) -> Tensor:
        grid, tap = self.grid, self.grid.tap
        in_tap, near_tap, overall = grid.pools(own[0], self.trust)
        in_beam = grid.beam_pools(own[0], self.trust, overall)
        pooled = [pick(in_tap, tap), pick(near_tap, tap), pick(in_beam, grid.beam), overall]
        standing = [self.cell_power / pick(grid.tap_power, tap), pick(self.tap_trust, tap)]
        constants = [self.cell_noise, *standing, *self.sampling]
        return enhance([*own, *pooled, *self.bins, *misfits], constants, self.weights, network)

    def extrapolate(self, ahead: Tensor) -> tuple[Tensor, Tensor]:
        """The channel at those instants, and the clues to its error `[B, P, CLUES]`."""
        grid, axis, waves = self.grid, self.axis, self.axis.waves(ahead)
        filters, cell_error = axis.wiener(self.cell_spectra, self.cell_noise, waves)
        cells = (grid.cells[..., None] * filters).sum(-2)
        filters, rest_error = axis.wiener(self.rest_spectra, self.rest_noise, waves)
        future = grid.join(cells, grid.rest @ filters) * (self.scale * self.live)

        def mean(values: Tensor) -> Tensor:
            return values.sum(1, keepdim=True) / (grid.taps * grid.antennas) + CLUE_FLOOR

        surprise, doubt = axis.innovation(grid.cells, self.cell_spectra, self.cell_noise)
        in_cells, in_rest = grid.share * self.cell_power, self.members * self.rest_power
        whole = mean(in_cells * axis.total(self.cell_spectra))
        clues = [
            whole + mean(in_rest * axis.total(self.rest_spectra)),
            mean(in_cells * cell_error),
            mean(in_rest * rest_error),
            mean(grid.share * power(cells)),
            (1 + axis.distance(ahead)[:, None]).clamp(max=16).to(self.noise.dtype),
            self.noise + SILENCE,
            mean(in_rest),
            mean(grid.share * surprise),
            mean(in_cells * doubt),
            *self.sampling,
            *(torch.full_like(self.noise, size / 16) for size in (grid.antennas, grid.subcarriers)),
        ]
        return future, torch.cat(torch.broadcast_tensors(*clues), 1).mT

    def spectrum(self) -> tuple[Tensor, Tensor]:
        """Each user's frequencies `[B, F]`, ascending, and the density of its power at them."""
        cells = (self.grid.share * self.cell_power * self.cell_spectra).sum(1)
        rests = (self.grid.freedom * self.rest_power * self.rest_spectra).sum(1)
        frequency, order = self.axis.frequency.to(cells.dtype).sort()
        return frequency, (cells + rests).gather(1, order) / (self.grid.taps * self.grid.antennas)
