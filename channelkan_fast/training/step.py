"""One training step: the loss, its gradients and Adam, with no host synchronisation."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adam import adam

from ..core.errors import InputError
from ..models.base import Model, ParameterGroup
from .eigenbasis import DECAY, STEPS_BETWEEN_TURNS, Eigenbasis
from .processes import Processes
from .recipe import Recipe

# The `db` loss stops caring at -60 dB.
NMSE_FLOOR = 1e-6
ADAM_SETTINGS: dict[str, dict[str, Any]] = {
    "adam": {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8},
    "soap": {"beta1": 0.95, "beta2": DECAY, "eps": 1e-12},
}


def loss_of(prediction: Tensor, target: Tensor, kind: str) -> Tensor:
    """The mean NMSE, linear or in dB, of samples whose users have unit power."""
    parts = torch.view_as_real(prediction), torch.view_as_real(target)
    if kind == "nmse":
        return 2 * F.mse_loss(*parts)
    nmse = 2 * F.mse_loss(*parts, reduction="none").flatten(1).mean(1)
    return 10 * (nmse + NMSE_FLOOR).log10().mean()


def _real(tensor: Tensor) -> Tensor:
    """Fused Adam takes no complex numbers."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Step:
    """Updates a model's weights on a batch, and returns the loss. Call `prepare` before each.

    It calls torch's fused Adam directly, which clips the gradients in the same pass and spares
    the seconds that `torch.optim.Adam` spends on importing the compiler.
    """

    def __init__(self, model: nn.Module, recipe: Recipe, processes: Processes) -> None:
        self.recipe, self.processes, self.forward = recipe, processes, processes.parallel(model)
        self.weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        if not self.weights:
            raise InputError("there is nothing to train: no weight of the model needs a gradient")
        self.rate = torch.zeros((), device=processes.device)
        groups = model.parameter_groups() if isinstance(model, Model) else []
        group_of = {id(weight): group for group in groups for weight in group.weights}
        self.bases: dict[str, Eigenbasis] = {}
        self.groups: dict[float, list[str]] = {}
        for name, weight in self.weights.items():
            group = group_of.get(id(weight), ParameterGroup([weight]))
            self.groups.setdefault(group.rate, []).append(name)
            view = group.as_matrices
            if recipe.optimiser == "soap" and view and Eigenbasis.serves(weight, view):
                self.bases[name] = Eigenbasis(name, weight, view)
        # What Adam updates: each weight, or else its change in its eigenbasis.
        self.updated = {name: _real(w.detach()) for name, w in self.weights.items()} | {
            name: basis.change for name, basis in self.bases.items()
        }
        self.means = {name: torch.zeros_like(w) for name, w in self.updated.items()}
        self.squares = {name: torch.zeros_like(w) for name, w in self.updated.items()}
        self.counts = {name: torch.zeros_like(self.rate) for name in self.weights}

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, by name. They are the live ones, not copies."""
        parts: dict[str, Mapping[str, Tensor]] = {
            "weights": self.weights,
            "means": self.means,
            "squares": self.squares,
            "counts": self.counts,
        }
        state = {
            f"{part}/{name}": tensor.detach()
            for part, tensors in parts.items()
            for name, tensor in tensors.items()
        }
        for basis in self.bases.values():
            state |= basis.state()
        return state

    def prepare(self, index: int) -> None:
        """The work before step `index` that a CUDA graph can't hold."""
        self.rate.fill_(self.recipe.rate_at(index))
        if 0 < index < STEPS_BETWEEN_TURNS or index % STEPS_BETWEEN_TURNS == 0:
            for name, basis in self.bases.items():
                basis.turn(self.means[name], self.processes)

    def gradients(self, history: Tensor, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss on this process's share, and the gradients averaged over all processes."""
        for weight in self.weights.values():
            weight.grad = None
        loss = loss_of(self.forward(history), target, self.recipe.loss)
        loss.backward()
        return loss.detach(), {
            name: torch.zeros_like(w) if w.grad is None else w.grad
            for name, w in self.weights.items()
        }

    def __call__(self, history: Tensor, target: Tensor) -> Tensor:
        loss, gradients = self.gradients(history, target)
        with torch.no_grad():
            norm = nn.utils.get_total_norm(gradients.values(), foreach=True)
            excess = (norm / self.recipe.clip).clamp_(min=1)
            for name, basis in self.bases.items():
                gradients[name] = basis.rotate(gradients[name], excess)
            gradients = {name: _real(gradient) for name, gradient in gradients.items()}
            for factor, names in self.groups.items():
                weights, grads, means, squares, counts = (
                    [tensors[name] for name in names]
                    for tensors in (self.updated, gradients, self.means, self.squares, self.counts)
                )
                adam(
                    weights, grads, means, squares, [], counts,
                    fused=True, capturable=True, grad_scale=excess, lr=self.rate * factor,
                    weight_decay=0, amsgrad=False, maximize=False,
                    **ADAM_SETTINGS[self.recipe.optimiser],
                )  # fmt: skip
            for basis in self.bases.values():
                basis.apply_change()
        return loss
