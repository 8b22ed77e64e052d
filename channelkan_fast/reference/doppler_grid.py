"""DopplerKAN's view of a channel: by delay tap and beam, with its strongest cells set apart.

Axes: B users, A antennas, T snapshots, K subcarriers, D = 2K taps, N cells.
A cell is one beam's tap: a series of T values.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..core.doppler_config import DopplerConfig
from .doppler_filters import RIDGE, power, turn

SILENCE = 1e-7  # a series with this share of the user's power counts as empty
EDGE_TAPER = (0.75, 0.5, 0.25)
PRIOR = 0.01  # the weight of the wider pool in each narrower one, which may be empty
CELL_FLOOR = 1e-6  # added to the spectrum of a cell, at unit power


class Grid:
    """Splits a channel of unit power into `cells` `[B, N, T]` and a `rest` `[B, D, A, T]`.

    `band` is the channel with its edges softened, and `length` the snapshots in its span.
    """

    def __init__(
        self, channel: Tensor, band: Tensor, length: Tensor, config: DopplerConfig
    ) -> None:
        self.antennas, _, self.subcarriers = channel.shape[1:]
        self.taps, self.beam_count = band.shape[-1], min(config.beams, self.antennas)
        self.beams = leading_beams(channel, length, self.beam_count, config.sweeps)[:, None]
        grid = torch.fft.ifft(band).permute(0, 3, 1, 2) * (self.taps / math.sqrt(self.subcarriers))
        all_cells = self.beams.mH @ grid
        strength = power(all_cells).sum(-1) / length
        self.tap_power = strength.sum(-1, keepdim=True) + SILENCE
        self.index, share = strongest(strength.flatten(1), config.cells * self.subcarriers)
        self.tap, self.beam = self.index // self.beam_count, self.index % self.beam_count
        self.share = share = share[..., None]
        self.cells = pick(all_cells.flatten(1, 2), self.index)
        self.rest = grid - self.on_antennas(self.cells)
        # How many antennas' worth of series each tap's rest holds.
        self.freedom = self.antennas - add_up(share * (2 - share), self.tap, self.taps)

    def on_antennas(self, cells: Tensor) -> Tensor:
        spread = add_up(cells * self.share, self.index, self.taps * self.beam_count)
        return self.beams @ spread.unflatten(1, (self.taps, -1))

    def join(self, cells: Tensor, rest: Tensor) -> Tensor:
        """The channel `[B, A, P, K]` that has those cells and that rest."""
        band = torch.fft.fft((rest + self.on_antennas(cells)).permute(0, 2, 3, 1))
        return band[..., : self.subcarriers] * (math.sqrt(self.subcarriers) / self.taps)

    def pools(self, spectra: Tensor, trust: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cells' mean spectrum in each tap, around each tap, and overall."""
        sums = add_up(weighed(spectra, trust), self.tap, self.taps)
        overall = mean_of(sums.sum(1, keepdim=True), CELL_FLOOR)
        near = mean_of(with_neighbours(sums), overall)
        return mean_of(sums, near), near, overall

    def beam_pools(self, spectra: Tensor, trust: Tensor, overall: Tensor) -> Tensor:
        return mean_of(add_up(weighed(spectra, trust), self.beam, self.beam_count), overall)


def root_mean_square(history: Tensor, count: Tensor) -> Tensor:
    """Of each user's `count` snapshots, in float64 so that no unit overflows; 1 if all zero."""
    rms = (power(history.to(torch.complex128)).mean((1, 3), keepdim=True).sum(2) / count).sqrt()
    return torch.where(rms < 1e-36, 1, rms).to(history.real.dtype)[..., None]


def soften_edges(channel: Tensor, live: Tensor, slope: Tensor) -> Tensor:
    """Pads the band to 2K, and continues it a little way into the padding and into any nulls.

    A hard edge would smear each path over all taps. `slope` predicts a subcarrier from the last.
    """
    band, live = (functional.pad(each, (0, channel.shape[-1])) for each in (channel, live))
    added, total = torch.zeros_like(band), torch.zeros_like(live, dtype=slope.real.dtype)
    for side, step in [(1, slope), (-1, slope.conj())]:
        empty, gain = ~live, torch.ones_like(step)
        for distance, taper in enumerate(EDGE_TAPER, start=1):
            is_nearest = empty & live.roll(side * distance, -1)
            empty, gain = empty & ~is_nearest, gain * step
            added = added + is_nearest * gain * taper * band.roll(side * distance, -1)
            total = total + is_nearest * taper
    return band + added / total.clamp(min=1)


def leading_beams(channel: Tensor, length: Tensor, count: int, sweeps: int) -> Tensor:
    """Orthonormal `[B, A, count]`, near the leading eigenvectors of the antennas' covariance."""
    samples = channel.detach().flatten(2)  # any beams are valid, and QR's gradient is unstable
    antennas = samples.shape[1]
    port = torch.arange(antennas, dtype=torch.float64, device=channel.device)[:, None]
    covariance = samples @ samples.mH / (antennas * length * channel.shape[3])
    covariance.diagonal(dim1=1, dim2=2).add_(RIDGE)
    # The chirp keeps the start from being orthogonal to any plane wave.
    beams = turn(port * port.T[:, :count] / antennas + port**2 * (math.sqrt(5) - 1) / 2)
    for _ in range(sweeps):
        beams = torch.linalg.qr(covariance @ beams.to(channel.dtype)).Q
    return beams


def strongest(strength: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The indices of the `count` strongest cells, and the share of each that leaves the rest.

    The share falls to zero at the first cell left out, so a near-tie can't change the result.
    """
    count = min(count, strength.shape[-1])
    top, index = functional.pad(strength, (0, 1)).topk(count + 1)
    share = (4 * (top[:, :-1] / (top[:, -1:] + SILENCE) - 1)).clamp(0, 1)
    return index[:, :-1].clamp(max=strength.shape[-1] - 1), share


def pick(table: Tensor, index: Tensor) -> Tensor:
    """`[B, N, X]`: the rows of `table` that `index` names."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[-1]))


def add_up(rows: Tensor, index: Tensor, size: int) -> Tensor:
    """`[B, size, X]`: the sum of the rows that have each index."""
    table = rows.new_zeros(len(rows), size, rows.shape[-1])
    return table.scatter_add(1, index[..., None].expand_as(rows), rows)


def with_neighbours(by_tap: Tensor) -> Tensor:
    return torch.stack([by_tap.roll(shift, 1) for shift in range(-2, 3)]).sum(0)


def weighed(spectra: Tensor, trust: Tensor) -> Tensor:
    """Weighted spectra with the weight as one more bin, so that one sum serves `mean_of`."""
    return torch.cat([spectra * trust, trust], -1)


def mean_of(sums: Tensor, wider: Tensor | float) -> Tensor:
    return (sums[..., :-1] + PRIOR * wider) / (sums[..., -1:] + PRIOR)
