"""Spectral masking without complex numbers or sorting, for ONNX and compilers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class SpectralTopk(nn.Module):
    """`ops.spectral_topk`, with the inverse DFT folded into `mix` beforehand."""

    analysis: Tensor
    synthesis: Tensor
    tie_bias: Tensor

    def __init__(self, steps: int, keep: Sequence[int]) -> None:
        super().__init__()
        self.bins = bins = steps // 2 + 1
        self.cuts = [count for count in keep if count < bins]
        self.masked = [q for q, count in enumerate(keep) if count < bins]
        self.whole = [q for q, count in enumerate(keep) if count >= bins]
        # By NumPy, so that a tracer records the tables and not the FFTs that make them.
        spectrum = np.fft.rfft(np.eye(steps), axis=0)
        analysis = np.concatenate([spectrum.real, spectrum.imag])
        synthesis = np.fft.irfft(np.hstack([np.eye(bins), 1j * np.eye(bins)]), n=steps, axis=0)
        self.register_buffer("analysis", torch.tensor(analysis, dtype=torch.float32))
        self.register_buffer("synthesis", torch.tensor(synthesis, dtype=torch.float32))
        # A lower bin counts as stronger even at a difference of 0.
        self.register_buffer("tie_bias", -1e-37 * torch.ones(bins, bins).triu(1).unsqueeze(-1))

    def fold(self, mix: Tensor) -> Tensor:
        """One matrix for the masked spectra, then for `x` itself if some scale keeps every bin."""
        parts = [mix[q] @ self.synthesis for q in self.masked]
        return torch.cat(parts + ([mix[self.whole].sum(0)] if self.whole else []), dim=1)

    def forward(self, x: Tensor, folded: Tensor) -> Tensor:
        parts = []
        if self.cuts:
            spectrum = (self.analysis @ x).view(*x.shape[:-2], 2, self.bins, x.shape[-1])
            re, im = spectrum.detach().split(1, dim=-3)
            power = re * re + im * im
            rank = (power.transpose(-3, -2) - power > self.tie_bias).float().sum(-3, keepdim=True)
            parts = [(spectrum * (rank < cut).float()).flatten(-3, -2) for cut in self.cuts]
        return folded @ torch.cat(parts + ([x] if self.whole else []), dim=-2)
