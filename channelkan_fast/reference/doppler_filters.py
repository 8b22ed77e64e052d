"""DopplerKAN's signal processing: between series, Doppler spectra and Wiener filters.

Axes: B users, N series, T snapshots, F Doppler bins, P instants. A frequency is in cycles a period.
"""

import math

import torch
from torch import Tensor

from . import soundings

RIDGE = 5e-5  # of a covariance's power, added to its diagonal so that fp32 can solve it
ZOOM = 0.85  # the most by which the bins at the centre narrow
FILL_ROUNDS, FILL_RIDGE = 4, 1e-4


def time_covariance(channel: Tensor) -> Tensor:
    """complex128 `[B, T, T]`: the mean of x x' over the series x of `[B, A, T, K]`."""
    rows = channel.detach().transpose(1, 2).flatten(2)
    return (rows @ rows.mH).to(torch.complex128) / rows.shape[-1]


def even_waves(steps: int, device: torch.device) -> Tensor:
    """`[T, F]`: the waves of evenly spaced bins."""
    time = torch.arange(steps, dtype=torch.float64, device=device)
    bins = 16 * math.ceil(max(steps, 16) / 4)
    return turn(time[:, None] * torch.arange(bins, device=device) / bins)


def gap_filter(channel: Tensor, present: Tensor) -> Tensor:
    """`[B, T, T]`: keeps the snapshots that are present, and interpolates those lost between them.

    Its spectrum climbs the likelihood of the present ones, from a start that favours slow users.
    """
    waves = even_waves(channel.shape[2], channel.device)
    identity = torch.eye(len(waves), device=channel.device)
    measured = time_covariance(channel) + FILL_RIDGE * identity
    spectrum = (0.1 / (1.005 - waves[1].real)).expand(len(channel), -1)
    for remaining in reversed(range(FILL_ROUNDS + 1)):
        model = (waves * spectrum[:, None]) @ waves.mH / waves.shape[1]
        inverse = torch.linalg.inv_ex(without(model + FILL_RIDGE * identity, present)).inverse
        inverse = inverse * present[:, None]
        if remaining:
            whitened = inverse @ waves
            found = (whitened.conj() * (measured @ whitened)).real.sum(1)
            spectrum = spectrum * found / (whitened.conj() * waves).real.sum(1)
    is_gap = soundings.span(present) & ~present
    return (identity * present[..., None] + is_gap[..., None] * model @ inverse).to(channel.dtype)


class DopplerAxis:
    """Each user's Doppler bins. One lies on the main shift, and they crowd round a narrow peak.

    A slow user's whole spectrum is far narrower than an even bin.
    """

    def __init__(self, channel: Tensor, present: Tensor) -> None:
        self.steps, self.dtype, real = channel.shape[2], channel.dtype, channel.real.dtype
        self.time = torch.arange(self.steps, dtype=torch.float64, device=channel.device)
        self.present, self.spanned = present, soundings.span(present)
        self.length = self.spanned.sum(1, keepdim=True).double()
        self.place = self.spanned.cumsum(1) - 1  # in the span
        window = self.spanned * torch.sin((self.place + 1) / (self.length + 1) * math.pi)
        window = window / window.norm(dim=1, keepdim=True)

        even = even_waves(self.steps, channel.device)
        probes, circle = window[..., None] * even, even[1]
        overall = (probes.conj() * (time_covariance(channel) @ probes)).real.sum(1)
        # The spectrum wraps where it is empty: at half a cycle, unless a carrier offset moved it.
        seam = ((overall + 0.01) * (3 + 2 * circle.real)).argmin(1, keepdim=True)
        self.middle = seam.double() / len(circle) - 0.5
        overall = overall - overall.amin(1, keepdim=True) + 1e-4
        # The small pull towards zero settles a spectrum that has no one peak.
        centre = (overall**4 * (circle + 1e-3)).sum(1, keepdim=True).angle()
        purity = overall.amax(1) / overall.mean(1) / window.sum(1).square()  # 1 for a pure tone
        zoom = ZOOM * purity[:, None].clamp(max=1) ** 4
        frequency = (centre + circle.angle() - zoom * circle.imag) / (2 * math.pi)
        self.frequency = frequency - (frequency - self.middle).round()
        self.width = (1 - zoom * circle.real).to(real)[:, None]  # in even bins
        self.offset = (1.001 - circle.real).to(real).expand_as(self.width)  # from the centre

        self.window = window.to(real)[..., None]
        self.analysis = turn(-self.time[:, None] * self.frequency[:, None]).to(self.dtype)

    def periodogram(self, series: Tensor) -> Tensor:
        """The windowed periodogram of `[B, N, T]`, or the sum of those of `[B, N, A, T]`."""
        each = power(series.flatten(1, -2) @ (self.window * self.analysis))
        return each.view(*series.shape[:2], -1, each.shape[-1]).sum(2)

    def total(self, spectrum: Tensor) -> Tensor:
        return (spectrum * self.width).mean(-1, keepdim=True)

    def synthesise(self, spectrum: Tensor, waves: Tensor) -> Tensor:
        """The `total` of `waves` `[B, F, X]` times the spectrum."""
        waves = torch.view_as_real(waves.to(self.dtype).resolve_conj()).flatten(2)
        sums = spectrum @ (waves * self.width.mT / waves.shape[1])
        return torch.view_as_complex(sums.unflatten(-1, (-1, 2)))

    def covariance(self, spectrum: Tensor, noise: Tensor) -> Tensor:
        """R, of the noisy snapshots: Toeplitz `[B, N, T, T]`."""
        zero, positive = self.synthesise(spectrum, self.analysis.mH).tensor_split([1], -1)
        both_ways = torch.cat([positive.flip(-1).conj(), zero * (1 + RIDGE) + noise, positive], -1)
        return both_ways.unfold(-1, self.steps, 1).flip(-1)

    def distance(self, ahead: Tensor) -> Tensor:
        """`[B, P]`: the periods from each instant to the nearest snapshot that is present."""
        gaps = (self.steps - 1 + ahead - self.time[:, None]).abs()
        return torch.where(self.present[..., None], gaps, math.inf).amin(1)

    def waves(self, ahead: Tensor) -> Tensor:
        """`[B, F, P]`: each bin's wave at the instants."""
        frequency, instant = self.frequency[..., None], self.steps - 1 + ahead
        # Near the seam, a shift is as likely to be its alias. They differ between periods.
        side = frequency - self.middle[..., None]
        doubt = (0.5 - 16 * (0.5 - side.abs())).clamp(min=0)
        waves = turn(frequency * instant) * (1 + doubt * (turn(-side.sign() * instant) - 1))
        # Each bin stands for a band, whose waves drift apart far from the snapshots.
        beyond = (self.distance(ahead) - 4).clamp(min=0)[:, None]
        fade = (-(2 * self.width.mT / waves.shape[1] * beyond).square()).exp()
        return (waves * fade).to(self.dtype)

    def wiener(self, spectrum: Tensor, noise: Tensor, waves: Tensor) -> tuple[Tensor, Tensor]:
        """The best filter `[T, P]` for a series of that spectrum and noise, and its error `[P]`."""
        lagged = self.analysis.mT[..., None] * waves[:, :, None]
        cross = self.synthesise(spectrum, lagged.flatten(2)).unflatten(-1, (self.steps, -1))
        filters = solve(self.covariance(spectrum, noise).mT, cross, self.present)
        return filters, (self.total(spectrum) - (filters.conj() * cross).real.sum(-2)).clamp(min=0)

    def innovation(self, series: Tensor, spectrum: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The squared error when the others predict the last snapshot: found, and expected."""
        last = soundings.last(self.present)[:, None].to(self.dtype).expand_as(series)
        column = solve(self.covariance(spectrum, noise), last[..., None], self.present)[..., 0]
        precision = (column * last).real.sum(-1, keepdim=True)
        return power((column.conj() * series).sum(-1, keepdim=True) / precision), 1 / precision

    def adaptive_periodogram(
        self, series: Tensor, spectrum: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """|q|^2 / s and L / s, where q = a' R^-1 x and s = a' R^-1 a for each bin's wave a.

        L is the span's length. The first is near 1 wherever the spectrum is right.
        """
        first = (self.place == 0)[:, None].to(self.dtype).expand_as(series)
        solved = solve(
            self.covariance(spectrum, noise), torch.stack([series, first], -1), self.spanned
        )
        whitened, column = solved.unbind(-1)
        # R is Toeplitz, so its inverse's first column gives s (Musicus, 1985).
        slope = (self.length - 2 * self.place)[:, None].to(self.dtype)
        products = (column @ self.analysis).conj() * ((column * slope) @ self.analysis)
        s = (products.real / (column * first).real.sum(-1, keepdim=True)).clamp(min=1e-6)
        return power(whitened @ self.analysis) / s, self.length[:, None].to(s.dtype) / s


def without(matrix: Tensor, kept: Tensor) -> Tensor:
    """Puts the identity's rows and columns in place of those that aren't kept."""
    identity = torch.eye(kept.shape[-1], device=kept.device)
    return torch.where(kept[..., None] & kept[..., None, :], matrix, identity)


def solve(matrices: Tensor, columns: Tensor, kept: Tensor) -> Tensor:
    """Solves `[B, N, T, T]` in the rows that are kept `[B, T]`. The others give zero."""
    if not kept.all():
        matrices, columns = without(matrices, kept[:, None]), columns * kept[:, None, :, None]
    return torch.linalg.solve_ex(matrices, columns).result


def power(values: Tensor) -> Tensor:
    return values.real.square() + values.imag.square()


def turn(cycles: Tensor) -> Tensor:
    return torch.exp(2j * math.pi * cycles)
