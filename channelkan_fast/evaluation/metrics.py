"""Measures of a prediction against the true channel, both complex `[..., A, P, K]`."""

import math

import torch
from torch import Tensor

PANEL_PORTS = 32
# The link of `spectral_efficiency`: 10 dB at each of 16 antennas, so 160 after ideal precoding.
SE_SNR = 160.0
# The SNR after ideal precoding for `bit_error_rate`, 10 dB. At 160 there would be no errors.
BER_SNR = 10.0


def decibels(ratio: float) -> float:
    return -math.inf if ratio == 0 else 10 * math.log10(ratio)


def energy(channel: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The sum of squared magnitudes over `axes`, which are negative."""
    return (channel.real.square() + channel.imag.square()).sum(axes)


def nmse(prediction: Tensor, target: Tensor) -> Tensor:
    """Eq. 8 for each user `[...]`: the error's energy over the target's."""
    return energy(prediction - target, (-3, -2, -1)) / energy(target, (-3, -2, -1))


def nmse_by_step(prediction: Tensor, target: Tensor) -> Tensor:
    """`[..., P]`: each step's error over the target's mean energy in a step. Its mean is `nmse`."""
    per_step = energy(target, (-3, -1)).mean(-1, keepdim=True)
    return energy(prediction - target, (-3, -1)) / per_step


def sgcs(prediction: Tensor, target: Tensor) -> Tensor:
    """The squared generalised cosine similarity over the antennas, `[..., P, K]`.

    A prediction of zero scores 0. Where the target is zero there is nothing to match: that is NaN.
    """
    predicted = energy(prediction, (-3,))
    inner = (prediction.conj() * target).sum(-3).abs().square()
    return inner / predicted.masked_fill(predicted == 0, 1) / energy(target, (-3,))


def precoded_sgcs(prediction: Tensor, target: Tensor) -> Tensor:
    """The SGCS of each set of antennas that is precoded together, `[..., sets, P, K]`.

    32 ports are the paper's panel, where two polarisations of 16 antennas alternate. Any other
    array is one set.
    """
    sets = 2 if target.shape[-3] == PANEL_PORTS else 1
    return sgcs(*(h.unflatten(-3, (-1, sets)).transpose(-4, -3) for h in (prediction, target)))


def spectral_efficiency(similarity: Tensor) -> Tensor:
    """Bits/s/Hz under matched-filter precoding, from the SGCS: log2(1 + 160 SGCS)."""
    return torch.log2(1 + SE_SNR * similarity)


def bit_error_rate(similarity: Tensor) -> Tensor:
    """The exact error rate of Gray-coded 4-QAM under the same precoder: Q(sqrt(10 SGCS)).

    The receiver knows the precoded channel, as it would from a demodulation pilot.
    """
    return 0.5 * torch.erfc((BER_SNR / 2 * similarity).sqrt())
