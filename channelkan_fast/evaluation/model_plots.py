"""Plots of what a model has learned."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.checkpoint import DEFAULT_MODEL
from ..core.console import printable
from ..core.errors import InputError
from ..core.paths import PathLike
from ..core.shapes import check_history
from ..models.doppler import DopplerKAN
from ..reference import chebyshev_basis
from .plots import figure_at

MOST_FUNCTIONS, MOST_LAYERS, COLUMNS = 12, 24, 4
SPAN_DB = 60


def kan_functions(model: nn.Module, x: Tensor, count: int = MOST_FUNCTIONS) -> dict[str, Tensor]:
    """For each KAN layer in `model`, by name, the `count` functions that bend most, at `x`.

    A layer is any module with `series()`, which gives coefficients `[functions, degree + 1]`.
    """
    functions = {}
    for name, layer in model.named_modules():
        series = getattr(layer, "series", None)
        if not callable(series) or (coeffs := series()) is None:
            continue
        coeffs = coeffs.detach().cpu().double()
        order = coeffs[:, 2:].square().sum(1).argsort(descending=True, stable=True)
        basis = torch.stack(chebyshev_basis(x.double(), coeffs.shape[1] - 1))
        functions[name or type(layer).__name__] = coeffs[order[:count]] @ basis
    if not functions:
        raise InputError(f"this {type(model).__name__} has no KAN layer")
    return functions


def plot_kan(model: nn.Module, path: PathLike) -> None:
    """A panel for each KAN layer in `model`, with the twelve of its functions that bend most."""
    x = torch.linspace(-3, 3, 201)
    layers = kan_functions(model, x)
    if len(layers) > MOST_LAYERS:
        raise InputError(f"one plot holds {MOST_LAYERS} layers, not {len(layers)}: pass a part")
    columns, rows = min(len(layers), COLUMNS), math.ceil(len(layers) / COLUMNS)
    with figure_at(path, 4 * columns, 3.2 * rows) as figure:
        for place, (name, functions) in enumerate(layers.items(), start=1):
            axes = figure.add_subplot(rows, columns, place)
            axes.plot(x, functions.T, linewidth=1)
            axes.set(title=printable(name), xlabel="Input", ylabel="Output")


@torch.no_grad()
def plot_doppler(
    history: Any, path: PathLike, model: DopplerKAN | None = None, period_ms: float | None = None
) -> None:
    """The spectrum that DopplerKAN infers from one user's `[A, T, K]`, beside the periodogram.

    Given the time between snapshots, the axis is in Hz.
    """
    check_history(history)
    if history.ndim != 3:
        raise InputError(f"the plot takes one user's [A, T, K], not {tuple(history.shape)}")
    if period_ms is not None and not 0 < period_ms < math.inf:
        raise InputError(f"period_ms must be above zero, not {period_ms}")
    model = model or DopplerKAN.load(DEFAULT_MODEL)
    if not isinstance(history, Tensor):
        history = torch.from_numpy(np.array(history, np.complex128))
    history = history.to(next(model.parameters()).device, torch.complex128)
    frequency, inferred = (values.cpu() for values in model.spectrum(history))
    curves = {"Periodogram": _periodogram(history.cpu(), frequency), "DopplerKAN": inferred}
    unit, factor = ("Hz", 1e3 / period_ms) if period_ms else ("cycles a period", 1)
    with figure_at(path, 7, 3.8) as figure:
        axes = figure.add_subplot()
        for name, power in curves.items():
            axes.plot(factor * frequency, 10 * (power / power.max()).log10(), label=name)
        axes.set(xlabel=f"Doppler shift ({unit})", ylabel="Power over the peak's (dB)")
        axes.set_ylim(-SPAN_DB, 3)
        axes.legend()


def _periodogram(history: Tensor, frequency: Tensor) -> Tensor:
    """Under a Hann window, summed over the antennas and subcarriers. Lost values count as zero."""
    steps = history.shape[1]
    window = torch.hann_window(steps + 2, periodic=False, dtype=torch.float64)[1:-1]
    waves = window * torch.exp(-2j * math.pi * frequency[:, None] * torch.arange(steps))
    series = history.nan_to_num(0, 0, 0).movedim(1, 0).flatten(1)
    return ((waves @ (series @ series.mH)) * waves.conj()).sum(1).real
