"""DopplerKAN in plain torch: the oracle for its kernels, and what training differentiates.

The networks never see the channel. They turn measured Doppler spectra into better ones, and
Wiener filters made from those predict. Axes: B users, A antennas, T snapshots, K subcarriers,
D = 2K taps, N cells, F Doppler bins, P instants. A cell is one beam's tap: a series of T values.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from ..core.doppler_config import WIDTH, DopplerConfig

Weights = Mapping[str, Tensor]

SILENCE = 1e-7  # a series with this share of the user's power counts as empty
RIDGE = 5e-5  # of a covariance's power, added to its diagonal so that fp32 can solve it
CELL_FLOOR, REST_FLOOR = 1e-6, 1e-4  # added to the spectra of unit-power series
PRIOR = 0.01  # the weight of the wider pool in each narrower one, which may be empty
TINY = 1e-20


def predict(history: Tensor, ahead: Tensor, weights: Weights, config: DopplerConfig) -> Tensor:
    """Complex `[B, A, P, K]` from `[B, A, T, K]`, at float64 `ahead` periods after its end."""
    held = history[:, :, -1:].repeat(1, 1, len(ahead), 1)
    if history.shape[2] == 1:
        return held
    # A few equal snapshots would leave the networks in doubt, since they expect some noise.
    is_still = (history == history[:, :, -1:]).flatten(1).all(1)[:, None, None, None]
    return torch.where(is_still, held, extrapolate(history, ahead, weights, config))


def extrapolate(history: Tensor, ahead: Tensor, weights: Weights, config: DopplerConfig) -> Tensor:
    antennas, steps, subcarriers = history.shape[1:]
    scale = root_mean_square(history)
    channel = history / scale
    beams = leading_beams(channel, min(config.beams, antennas), config.sweeps)
    taps = 2 * subcarriers
    grid = torch.fft.ifft(channel, taps).permute(0, 3, 1, 2) * (taps / math.sqrt(subcarriers))

    # Split the grid [B, D, A, T] into its strongest cells and, in each tap, the rest.
    all_cells = beams.mH[:, None] @ grid
    strength = power(all_cells).mean(-1)
    index, share = strongest(strength.flatten(1), config.cells * subcarriers)
    tap, beam = index // beams.shape[-1], index % beams.shape[-1]
    cells = pick(all_cells.flatten(1, 2), index)

    def on_antennas(values: Tensor) -> Tensor:
        spread = add_up(values * share[..., None], index, strength[0].numel())
        return beams[:, None] @ spread.unflatten(1, (taps, -1))

    rest = grid - on_antennas(cells)
    freedom = antennas - add_up((share * (2 - share))[..., None], tap, taps)

    # Scale each series to unit power, and measure its spectrum and the noise under it.
    fourier = Fourier(steps, ahead, history.dtype)
    cell_power = power(cells).mean(-1, keepdim=True) + SILENCE
    rest_power = power(rest).sum(-2).mean(-1, keepdim=True) / freedom.clamp(min=1) + SILENCE
    unit = cells / cell_power.sqrt()
    own = fourier.periodogram(unit) + CELL_FLOOR
    rest_own = fourier.periodogram(rest).sum(-2) / (rest_power * freedom.clamp(min=1)) + REST_FLOOR
    rest_count = freedom * (1 - SILENCE / rest_power) ** 3  # an empty rest says nothing of noise
    noise = noise_power(
        torch.cat([own, rest_own], 1),
        torch.cat([cell_power, rest_power], 1),
        torch.cat([share[..., None], rest_count], 1),
    )
    cell_noise, rest_noise = (noise / cell_power).clamp(max=4), (noise / rest_power).clamp(max=4)
    trust = share[..., None] / (1 + 4 * cell_noise)
    tap_trust = 1 + add_up(trust, tap, taps)
    tap_power = strength.sum(-1, keepdim=True) + SILENCE
    length = torch.full_like(noise, steps / 16)

    def cell_spectrum(network: str, own: Tensor, *earlier: Tensor) -> Tensor:
        in_tap, near_tap, overall = pools(own, trust, tap, taps)
        in_beam = mean_of(add_up(weighed(own, trust), beam, beams.shape[-1]), overall)
        spectra = [own, *earlier, pick(in_tap, tap), pick(near_tap, tap), pick(in_beam, beam)]
        constants = [cell_noise, cell_power / pick(tap_power, tap), pick(tap_trust, tap), length]
        return enhance([*spectra, overall], constants, weights, network)

    # The first filter sharpens each cell's spectrum, and the second predicts.
    spectrum = cell_spectrum("first", own)
    sharp, resolved = fourier.adaptive_periodogram(unit, spectrum, cell_noise)
    spectrum = cell_spectrum("second", sharp + CELL_FLOOR, spectrum + CELL_FLOOR, resolved)
    cell_future = (cells[..., None, :] @ fourier.wiener(spectrum, cell_noise))[..., 0, :]

    # Each tap's rest shares one filter, which takes its fine detail from the cells around it.
    shapes = spectrum / spectrum.mean(-1, keepdim=True) + CELL_FLOOR
    spectra = [rest_own, with_neighbours(rest_own) / 5, *pools(shapes, trust, tap, taps)]
    constants = [rest_noise, 1 + freedom, tap_trust, length]
    rest_future = rest @ fourier.wiener(enhance(spectra, constants, weights, "rest"), rest_noise)

    future = (rest_future + on_antennas(cell_future)).permute(0, 2, 3, 1)
    return torch.fft.fft(future)[..., :subcarriers] * (math.sqrt(subcarriers) / taps) * scale


def root_mean_square(history: Tensor) -> Tensor:
    """Each user's, in float64 so that no unit overflows; 1 for a user who is all zero."""
    rms = power(history.to(torch.complex128)).mean((1, 2, 3), keepdim=True).sqrt()
    return torch.where(rms < 1e-36, 1, rms).to(history.real.dtype)


def leading_beams(channel: Tensor, count: int, sweeps: int) -> Tensor:
    """Orthonormal `[B, A, count]`, near the leading eigenvectors of the antennas' covariance."""
    samples = channel.detach().flatten(2)  # any beams are valid, and QR's gradient is unstable
    antennas = samples.shape[1]
    port = torch.arange(antennas, dtype=torch.float64, device=channel.device)[:, None]
    covariance = samples @ samples.mH / (antennas * samples.shape[2])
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


def noise_power(spectra: Tensor, powers: Tensor, counts: Tensor) -> Tensor:
    """The lowest bin of a mean spectrum that favours weak series, whose signal leaks least."""
    total = (counts * spectra).sum(1, keepdim=True).amin(-1, keepdim=True)
    return total / ((counts / powers).sum(1, keepdim=True) + TINY) + TINY


def pools(spectra: Tensor, trust: Tensor, tap: Tensor, taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """The cells' mean spectrum in each tap, around each tap, and overall."""
    sums = add_up(weighed(spectra, trust), tap, taps)
    overall = mean_of(sums.sum(1, keepdim=True), CELL_FLOOR)
    near = mean_of(with_neighbours(sums), overall)
    return mean_of(sums, near), near, overall


def enhance(spectra: list[Tensor], constants: list[Tensor], weights: Weights, name: str) -> Tensor:
    """A CNN and a Chebyshev KAN along the bins: a spectrum `[B, N, F]` from the inputs' logs."""
    logs = torch.stack(torch.broadcast_tensors(*(each.log() / 4 for each in spectra)))
    levels = [each.log() / 4 for each in constants]
    levels = torch.broadcast_tensors(*levels, torch.ones_like(levels[0]))
    first = convolve(logs, weights[f"{name}.spectra"], 1)
    first = first + torch.tensordot(weights[f"{name}.constants"], torch.stack(levels), 1)
    hidden, skip = first.split(WIDTH)
    hidden = hidden.relu()
    second = convolve(hidden, weights[f"{name}.hidden"], 2)
    t = (hidden + second + weights[f"{name}.bias"][:, None, None, None]).tanh()
    total, previous, current = skip[0], torch.ones_like(t), t
    for degree, coefficients in enumerate(weights[f"{name}.chebyshev"]):
        if degree:
            previous, current = current, 2 * t * current - previous
        total = total + torch.tensordot(coefficients, current, 1)
    return (4 * total).clamp(-24, 12).exp()


def convolve(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """A circular convolution of `[channels, ..., F]`, three bins wide."""
    shifted = torch.cat([x.roll(dilation, -1), x, x.roll(-dilation, -1)])
    return torch.tensordot(weight.mT.flatten(1), shifted, 1)


class Fourier:
    """Between series of T snapshots, spectra of F bins and the filters that those imply."""

    def __init__(self, steps: int, ahead: Tensor, dtype: torch.dtype) -> None:
        self.steps, self.bins = steps, 16 * math.ceil(max(steps, 16) / 4)
        time = torch.arange(steps, dtype=torch.float64, device=ahead.device)
        frequency = torch.fft.fftfreq(self.bins, dtype=torch.float64, device=ahead.device)
        window = torch.sin(math.pi * (time + 1) / (steps + 1))
        self.window = (window / window.norm()).to(dtype)
        self.slope = (steps - 2 * time).to(dtype)
        self.analysis = turn(-time[:, None] * frequency).to(dtype)
        # R's lags, then those from each snapshot to each instant.
        lags = torch.cat([time, (steps - 1 - time[:, None] + ahead).flatten()])
        waves = turn(frequency[:, None] * lags) / self.bins
        waves[self.bins // 2].imag.zero_()  # this bin is as much +1/2 as -1/2
        self.synthesis = torch.view_as_real(waves.to(dtype)).flatten(1)

    def periodogram(self, series: Tensor) -> Tensor:
        return power(series @ (self.window[:, None] * self.analysis))

    def covariances(self, spectrum: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """R, of the noisy snapshots `[T, T]`, and that of the instants with them `[T, P]`."""
        lags = torch.view_as_complex((spectrum @ self.synthesis).unflatten(-1, (-1, 2)))
        zero, positive, cross = lags.tensor_split([1, self.steps], -1)
        diagonal = zero * (1 + RIDGE) + noise
        both_ways = torch.cat([positive.flip(-1).conj(), diagonal, positive], -1)
        return both_ways.unfold(-1, self.steps, 1).flip(-1), cross.unflatten(-1, (self.steps, -1))

    def wiener(self, spectrum: Tensor, noise: Tensor) -> Tensor:
        """The filter `[T, P]` with the least error on a series of that spectrum and noise."""
        covariance, cross = self.covariances(spectrum, noise)
        return torch.linalg.solve_ex(covariance.mT, cross).result

    def adaptive_periodogram(
        self, series: Tensor, spectrum: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """T |q|^2 / s^2 and T / s, where q = a' R^-1 x and s = a' R^-1 a for each bin's wave a."""
        covariance, _ = self.covariances(spectrum, noise)
        impulse = torch.zeros_like(series)
        impulse[..., 0] = 1
        solved = torch.linalg.solve_ex(covariance, torch.stack([series, impulse], -1)).result
        whitened, column = solved.unbind(-1)
        # R is Toeplitz, so its inverse's first column gives s (Musicus, 1985).
        products = (column @ self.analysis).conj() * ((column * self.slope) @ self.analysis)
        s = (products.real / column[..., :1].real).clamp(min=1e-6)
        return self.steps * power(whitened @ self.analysis) / s**2, self.steps / s


def power(values: Tensor) -> Tensor:
    return values.real.square() + values.imag.square()


def turn(cycles: Tensor) -> Tensor:
    return torch.exp(2j * math.pi * cycles)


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
