"""DopplerKAN's learnt parts: the networks that enhance spectra, and the one for the error."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..core.doppler_config import WIDTH

Weights = Mapping[str, Tensor]


def enhance(spectra: list[Tensor], constants: list[Tensor], weights: Weights, name: str) -> Tensor:
    """A CNN and a Chebyshev KAN along the bins: a spectrum `[B, N, F]` from the inputs' logs."""
    levels = [each.log() / 4 for each in constants]
    levels = torch.broadcast_tensors(*levels, torch.ones_like(levels[0]))
    first = torch.tensordot(weights[f"{name}.constants"], torch.stack(levels), 1)
    for is_shared in (True, False):  # what all the series share is convolved once
        chosen = [i for i, each in enumerate(spectra) if (each.shape[1] == 1) == is_shared]
        if not chosen:
            continue
        logs = torch.stack([spectra[i] for i in chosen]).log()
        first = first + convolve(logs, weights[f"{name}.spectra"][:, chosen] / 4, 1)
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


def expected_error(clues: Tensor, weights: Weights) -> Tensor:
    """The filters' own estimate of the NMSE, with its odds corrected by a small network."""
    whole, missed = clues[..., 0], clues[..., 1] + clues[..., 2]
    hidden = (clues.log() / 4 @ weights["error.hidden"].T + weights["error.bias"]).tanh()
    odds = missed / (whole - missed).clamp(min=1e-7)
    return (odds.log() + hidden @ weights["error.output"]).sigmoid()
