"""Trains a small model of your own on your own data, and scores it beside ours.

python examples/own_model.py [FOLDER]
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import channelkan_fast as ck
from channelkan_fast.data.simulate import Scenario, simulate
from channelkan_fast.evaluation import evaluate, print_results, write_report
from channelkan_fast.evaluation.model_plots import plot_doppler, plot_kan
from channelkan_fast.evaluation.plots import plot_results
from channelkan_fast.training import Recipe, train

ANTENNAS, HISTORY, HORIZON, SUBCARRIERS = 8, 16, 4, 24


class TapFilter(nn.Module):
    """A KAN turns each delay tap's autocorrelation into a filter that predicts that tap."""

    def __init__(self, horizon: int = HORIZON, lags: int = 6) -> None:
        super().__init__()
        self.lags = lags
        self.kan = nn.Sequential(
            ck.ChebyKANLinear(2 * lags, 48, degree=3),
            ck.ChebyKANLinear(48, 2 * horizon * lags, degree=3),
        )

    def forward(self, history: Tensor) -> Tensor:  # complex [N, A, T, K] to [N, A, P, K]
        taps = torch.fft.ifft(history, norm="ortho").permute(0, 3, 1, 2)  # [N, K, A, T]
        products = taps.mH @ taps
        lags = torch.stack([products.diagonal(i, 2, 3).mean(-1) for i in range(self.lags + 1)], -1)
        correlation = lags[..., 1:] / (lags[..., :1].real + 1e-6)
        weights = self.kan(torch.view_as_real(correlation).flatten(-2))
        filters = torch.view_as_complex(weights.unflatten(-1, (self.lags, -1, 2)))
        future = taps[..., -self.lags :] @ filters
        return torch.fft.fft(future.permute(0, 2, 3, 1), norm="ortho")


class Paths(torch.utils.data.Dataset):
    """A toy simulator: twelve paths, each with its own Doppler shift, delay and antenna gains."""

    def __init__(self, seeds: range) -> None:
        self.seeds = seeds

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(self.seeds[index])
        speed, angle, delay = torch.rand(3, 12, 1, generator=generator)
        gains = torch.randn(12, ANTENNAS, dtype=torch.complex64, generator=generator)
        doppler = 0.7 * speed[0] * torch.cos(torch.pi * angle)
        in_time = torch.exp(1j * doppler * torch.arange(HISTORY + HORIZON))
        in_frequency = torch.exp(-1.5j * delay**2 * torch.arange(SUBCARRIERS))
        channel = torch.einsum("pa,pt,pk->atk", gains, in_time, in_frequency)
        return channel[:, :HISTORY], channel[:, HISTORY:]


def main(folder: Path, steps: int = 2000, users: int = 200) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model, recipe = TapFilter(), Recipe(steps=steps, optimiser="soap")
    train(model, Paths(range(users, 11 * users)), recipe, folder / "tap-filter.safetensors")

    cell = Scenario(rows=2, columns=2, subcarriers=SUBCARRIERS)
    simulated = simulate(users, cell, seed=0)
    data = {"toy paths": Paths(range(users)), "3GPP UMa": simulated}
    models = {"TapFilter": model, "DopplerKAN": ck.Predictor(), "ar": "ar", "hold": "hold"}
    results = evaluate(data, models, snrs=[18])
    print_results(results)

    for name in ("scores.json", "scores.csv", "scores.tex"):
        write_report(results, folder / name)
    plot_results(results, folder / "nmse.png")
    plot_kan(model, folder / "kan.png")
    plot_doppler(simulated[0][0], folder / "doppler.png", period_ms=cell.period_ms)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "own-model"))
