"""Takes each sounding's own gain, phase and timing out of a history: the oracle for the kernels.

These are shared by the ports and taps, while each path has its own Doppler. So they are found as
the corrections under which the strongest cells are likeliest, given each cell's Doppler spectrum.
Axes: B users, A antennas, T snapshots, K subcarriers, N cells, F Doppler bins. A cell is one
beam's tap. `offsets` `[B, 3, T]` correct the log gain, the phase and the delay in taps.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from . import soundings
from .doppler_filters import power, turn
from .doppler_grid import SILENCE, leading_beams, pick, root_mean_square, strongest

BEAMS, SWEEPS, BEAM_SAMPLES = 8, 2, 128
CELLS = 64
OWN, NEAR, OVERALL = 0.29, 0.7, 0.01  # a cell's spectrum is this mix of its own and its pools'
RIDGE = 2e-6  # times max(T, 16), on a unit-power covariance's diagonal, so that fp32 can invert it

# What marks a user as suspect. A clean user's jitter is near 2, and its drift under 1.
JITTER, DRIFT = 3.8, 3.5
SHORT_JITTER = 40.0  # a few snapshots fit a spectrum so loosely that their ends look too loud
TIMING_SHARE, PHASE_SHARE, SURPRISE = 0.17, 0.25, 0.05
PROFILE_WEIGHT = 0.8
GAIN_JUMP = 0.5  # nepers between two soundings that a fade is unlikely to explain

ROUNDS, MOMENTUM, DAMPING, LONGEST_STEP = 10, 0.6, 1e-4, 0.5
PRIOR, PRIOR_FLOOR = 4.0, 0.04  # the floor keeps the prior within fp32's reach of the curvature
# By how much the surprise must fall. An unpredictable channel gains more by chance alone.
WORTHWHILE, BY_CHANCE, HARMLESS = 1.2, 20.0, 0.9
WORTHWHILE_WITH_GAPS = 0.8  # they blur the spectra, and so the surprise
# In taps a period. Fading mimics less of it in a user whose changes are mostly of timing.
LEAST_DRIFT, LEAST_RETIMED_DRIFT = 0.012, 0.004
TINY = 1e-20


def align(history: Tensor, present: Tensor) -> Tensor:
    """Complex `[B, A, T, K]` in the frame of the last snapshot that is `present` `[B, T]`.

    Lost snapshots must be zero. A user who needs no alignment comes back bit for bit.
    """
    with torch.no_grad():
        beams = in_beams(history, present)
        suspect, retimed, before, offsets = diagnose(beams, present)
        if not suspect.any():
            return history
        offsets, after = refine(beams, present, offsets)
        offsets = offsets - (offsets * soundings.last(present)[:, None]).sum(-1, keepdim=True)
        # A few paths' fading can fail the tests too, but then the offsets achieve little.
        span, bar = soundings.span(present), WORTHWHILE + (BY_CHANCE * after).clamp(max=1)
        helps = before > after * bar.where((span == present).all(1), WORTHWHILE_WITH_GAPS)
        # A drift is easy to predict, and only leaves the frame. The delays alone undo it.
        travel = (offsets[:, 2] * (span & (span.cumsum(1) == 1))).sum(1).abs()
        least = torch.where(retimed, LEAST_RETIMED_DRIFT, LEAST_DRIFT) * (span.sum(1) - 1)
        drifts = (travel > least) & (before > HARMLESS * after)
        offsets[:, :2] *= helps[:, None, None]
        impaired = suspect & (helps | drifts)
    return torch.where(impaired[:, None, None, None], corrected(history, offsets), history)


def in_beams(history: Tensor, present: Tensor) -> Tensor:
    """Each user at unit power, in a few strong beams. No correction changes those."""
    antennas, steps, subcarriers = history.shape[1:]
    count = present.sum(1).clamp(min=1)[:, None, None]
    samples = (history / root_mean_square(history, count)).flatten(2)
    some = samples[:, :, None, :: steps * subcarriers // BEAM_SAMPLES | 1]
    beams = leading_beams(some, torch.ones_like(count), min(BEAMS, antennas), SWEEPS)
    return (beams.mH @ samples).unflatten(2, (steps, subcarriers))


def corrected(channel: Tensor, offsets: Tensor) -> Tensor:
    gain, phase, delay = offsets[:, :, None, :, None].unbind(1)
    return channel * torch.exp(torch.complex(gain, phase + delay * ramp(channel)))


def ramp(channel: Tensor) -> Tensor:
    """Each subcarrier's radians for one tap of delay, about the middle of the band."""
    count = channel.shape[-1]
    tones = torch.arange(count, dtype=channel.real.dtype, device=channel.device)
    return (tones - (count - 1) / 2) * (2 * math.pi / count)


class Cells:
    """The strongest cells of a 2x oversampled grid of taps, each scaled to unit power."""

    def __init__(self, beams: Tensor, present: Tensor) -> None:
        grid = self.grid(beams)
        strength = power(grid).sum(-1) / present.sum(1, keepdim=True).clamp(min=1)
        self.index, share = strongest(strength, CELLS)
        self.share = share[..., None]
        self.power = pick(strength[..., None], self.index) + SILENCE
        self.series = pick(grid, self.index) / self.power.sqrt()

        taps, tap = 2 * beams.shape[-1], self.index // beams.shape[1]
        weight = (self.share * self.power).mT + TINY
        near = weight * ((tap[:, :, None] - tap[:, None] + 1) % taps <= 2)
        own = torch.eye(tap.shape[1], device=tap.device)
        pools = NEAR * near / near.sum(-1, keepdim=True) + OVERALL * weight / weight.sum(-1, True)
        self.mix = OWN * own + pools

    @staticmethod
    def grid(beams: Tensor) -> Tensor:
        subcarriers = beams.shape[-1]
        taps = torch.fft.ifft(beams, 2 * subcarriers, norm="forward") / math.sqrt(subcarriers)
        return taps.permute(0, 3, 1, 2).flatten(1, 2)

    def of(self, beams: Tensor) -> Tensor:
        """The same cells `[B, N, T]` of another channel."""
        return pick(self.grid(beams), self.index) / self.power.sqrt()


class Spectra:
    """Each cell's Doppler spectrum, and the inverse of its covariance over the present rows."""

    def __init__(self, cells: Cells, series: Tensor, present: Tensor) -> None:
        steps, self.count = present.shape[1], present.sum(1, keepdim=True)
        self.cells, self.pairs = cells, present[:, None, :, None] & present[:, None, None]
        time = torch.arange(steps, device=series.device)
        bins = 16 * math.ceil(max(steps, 16) / 4)
        frequency = torch.arange(bins, dtype=torch.float64, device=series.device) / bins
        self.analysis = turn(-time[:, None] * frequency).to(series.dtype)
        self.lag = (time[:, None] - time) % bins
        window = torch.sin(math.pi * (time + 1).to(series.real.dtype) / (steps + 1)) * present
        window = window / (window.norm(dim=1, keepdim=True) + TINY)
        self.set(power((series * window[:, None]) @ self.analysis))
        self.fit(series)

    def set(self, spectra: Tensor) -> None:
        self.spectra = self.cells.mix @ spectra
        identity = torch.eye(len(self.lag), device=spectra.device)
        ridge = RIDGE * max(len(identity), 16)
        covariance = torch.fft.ifft(self.spectra)[..., self.lag] + ridge * identity
        inverse = torch.linalg.inv_ex(torch.where(self.pairs, covariance, identity)).inverse
        self.inverse = inverse * self.pairs

    def whitened(self, series: Tensor) -> Tensor:
        return (self.inverse @ series[..., None])[..., 0]

    def surprise(self) -> Tensor:
        """`[B]`: the mean power of a sounding's error when all the others predict it."""
        weight = (self.cells.share * self.cells.power)[..., 0]
        trace = self.inverse.diagonal(dim1=2, dim2=3).real.sum(-1)
        return (weight * self.count / (trace + TINY)).sum(1) / (weight.sum(1) + TINY)

    def fit(self, series: Tensor) -> None:
        """A step up the likelihood: S times |a' R^-1 x|^2 / a' R^-1 a, for each bin's wave a."""
        by_lag = self.spectra.new_zeros(self.spectra.shape, dtype=series.dtype)
        by_lag.index_add_(-1, self.lag.flatten(), self.inverse.flatten(2))
        expected = torch.fft.fft(by_lag).real.clamp(min=1e-6)
        self.set(self.spectra * power(self.whitened(series) @ self.analysis) / expected)


def slopes(
    beams: Tensor, series: Tensor, spectra: Spectra, present: Tensor
) -> tuple[Tensor, Tensor]:
    """Half the gradient `[B, 3, T]` and curvature `[B, 3, T, T]` of the sum of x' R^-1 x."""
    cells, present = spectra.cells, present[:, None]
    by_delay = cells.of(beams * (1j * ramp(beams)))
    whitened = spectra.whitened(series) * cells.share
    common, delay = ((each.conj() * whitened).sum(1) for each in (series, by_delay))
    gradient = torch.stack([common.real, common.imag, delay.real], 1)
    # What all soundings share is no impairment, and the gains must not all shrink.
    relative = centred(gradient, present) * present
    phase, delay = (
        ((each.conj() * cells.share)[..., None] * spectra.inverse * each[:, :, None]).real.sum(1)
        for each in (series, by_delay)
    )
    gain = phase + (gradient - relative)[:, 0].diag_embed()
    return relative, torch.stack([gain, phase, delay], 1)


def diagnose(beams: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Whether each user is suspect, and retimed; its surprise; and the offsets to start from."""
    previous, gap = neighbours(present)
    count = present.sum(1)
    cells = Cells(beams, present)
    spectra = Spectra(cells, cells.series, present)
    gradient, curvature = slopes(beams, cells.series, spectra, present)

    # Two score tests: of each sounding on its own, and of a steady drift in timing.
    diagonal = curvature.diagonal(dim1=2, dim2=3)
    freedom = (count - 1).clamp(min=1)
    jitter = (gradient.square() / (diagonal + 1e-3)).sum(
        (1, 2)
    ) / freedom - SHORT_JITTER / freedom**2
    time = centred(torch.arange(present.shape[1]).to(gradient), present) * present
    stiffness = (time[:, None] @ curvature[:, 2] @ time[..., None])[:, 0, 0]
    drift = (gradient[:, 2] * time).sum(1).square() / (stiffness + 1e-3)

    # Random phases can pass for a wide spectrum. A smooth fade is told apart by being predictable.
    delay, retimed = coarse_delays(beams, previous, gap)
    if retimed.any():
        cells = Cells(corrected(beams, functional.pad(delay[:, None], (0, 0, 2, 0))), present)
    phase, rephased = coarse_phases(cells, previous, gap)
    surprise = spectra.surprise()
    suspect = retimed | (rephased & (surprise > SURPRISE)) | (jitter > JITTER) | (drift > DRIFT)

    level = (power(beams).mean((1, 3)) + TINY).log() / 2
    jump = level - level.gather(1, previous)
    gain = centred(-(jump * (jump.abs() > GAIN_JUMP)).cumsum(1), present)
    return suspect & (count > 1), retimed, surprise, torch.stack([gain, phase, delay], 1)


def centred(values: Tensor, present: Tensor) -> Tensor:
    """Less their mean over the present snapshots."""
    return values - (values * present).sum(-1, True) / present.sum(-1, True).clamp(min=1)


def neighbours(present: Tensor) -> tuple[Tensor, Tensor]:
    """The present snapshot before each, and the periods since: 0 for the first and the lost."""
    time = torch.arange(present.shape[1], device=present.device)
    latest = torch.where(present, time, -1).cummax(1).values.roll(1, 1)
    previous = torch.where(present & (latest >= 0) & (time > 0), latest, time)
    return previous, time - previous


def lag_products(series: Tensor, previous: Tensor, gap: Tensor) -> Tensor:
    """Each snapshot of `[B, T, X]` times the conjugate of the one before."""
    return series * pick(series, previous).conj() * (gap > 0)[..., None]


def coarse_delays(beams: Tensor, previous: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
    """The delays that best match each snapshot to the one before, if they explain enough."""
    size = 4 * beams.shape[-1]
    products = lag_products(beams.transpose(1, 2).flatten(2), previous, gap)
    products = products.unflatten(2, (beams.shape[1], -1)).sum(2)
    coherent = torch.fft.ifft(products, size, norm="forward").abs()
    # At a high Doppler the snapshots hardly correlate, but their delay profiles still do.
    profile = power(torch.fft.ifft(beams, size // 2, norm="ortho")).sum(1).sqrt()
    products = lag_products(torch.fft.fft(profile, norm="ortho")[..., : size // 4], previous, gap)
    match = coherent.lerp(torch.fft.irfft(products, size, norm="forward"), PROFILE_WEIGHT)
    peak = match.argmax(-1, keepdim=True)
    left, top, right = (match.gather(-1, (peak + i) % size)[..., 0] for i in (-1, 0, 1))
    fraction = (right - left) / (2 * (2 * top - left - right) + 1e-4 * top + TINY)
    steps = ((peak[..., 0] + size // 2) % size - size // 2 + fraction) / 4 * (gap > 0)

    energy = power(beams).sum((1, 3))
    most = ((energy * energy.gather(1, previous)).sqrt() * (gap > 0)).sum(1)
    before, after = match[..., 0].sum(1), (top + fraction * (right - left) / 4).sum(1)
    pays = after - before > TIMING_SHARE * (most - before) + 1e-5 * most
    return steps.cumsum(1) * pays[:, None], pays


def coarse_phases(cells: Cells, previous: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
    """The phases that leave each cell turning most steadily, if they explain enough."""
    products = lag_products(cells.series.mT, previous, gap) * (cells.share * cells.power.sqrt()).mT
    shortest = torch.where(gap > 0, gap, gap.shape[1]).amin(1, keepdim=True)

    def unexplained(step: Tensor) -> Tensor:
        """Each snapshot's turn, less each cell's steady one over the shortest gaps."""
        angle = (products * (step.conj() * (gap == shortest))[..., None]).sum(1, True).angle()
        periods = gap.to(angle.dtype) / shortest
        return (products * torch.exp(-1j * angle * periods[..., None])).sum(-1)

    turns = products.sum(-1)
    for _ in range(3):
        turns = unexplained(turns.sgn())
    most = products.abs().sum((1, 2))
    before, after = unexplained(torch.ones_like(turns)).real.sum(1), turns.abs().sum(1)
    pays = after - before > PHASE_SHARE * (most - before) + 1e-5 * most
    return -(turns.angle() * (gap > 0)).cumsum(1) * pays[:, None], pays


def refine(beams: Tensor, present: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Fits the spectra and the offsets in turn, with momentum. Returns the surprise left too."""
    cells = Cells(corrected(beams, offsets), present)
    spectra = Spectra(cells, cells.series, present)
    identity = torch.eye(present.shape[1], dtype=offsets.dtype, device=offsets.device)
    changes = identity.diff(dim=0)
    changes = changes - changes.mean(0)  # a steady rate costs nothing
    last = offsets
    for done in range(ROUNDS):
        channel = corrected(beams, offsets)
        series = cells.of(channel)
        if done:
            spectra.fit(series)
        gradient, curvature = slopes(channel, series, spectra, present)
        size = curvature.diagonal(dim1=2, dim2=3).mean(-1)[..., None, None] + 1e-3
        curvature = curvature + size * (spectra.pairs + DAMPING * identity)
        if done >= 2:
            # Slow changes are hard to tell from the channel's own. Expect of each kind changes
            # as large as those found so far, so that a kind that is absent stays so.
            squares = (offsets @ changes.T).square()
            variance = (squares + squares.mean(-1, keepdim=True)) / 2 + PRIOR_FLOOR / size[..., 0]
            prior = changes.T @ (changes * (PRIOR / variance)[..., None])
            curvature, gradient = curvature + prior, gradient + (prior @ offsets[..., None])[..., 0]
        step = torch.linalg.solve_ex(curvature, gradient).result
        found = offsets - step.clamp(-LONGEST_STEP, LONGEST_STEP)
        offsets, last = found + (MOMENTUM * (found - last) if done >= 2 else 0), found
    return last, Spectra(cells, cells.of(corrected(beams, last)), present).surprise()
