"""Plots of what a model has learned."""

import math

import torch
from torch import Tensor, nn

from ..core.console import printable
from ..core.errors import InputError
from ..core.paths import PathLike
from ..reference import chebyshev_basis
from .plots import figure_at

MOST_FUNCTIONS, MOST_LAYERS, COLUMNS = 12, 24, 4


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
