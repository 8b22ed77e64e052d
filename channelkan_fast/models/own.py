"""A user's own module or function, behind the interface of a model family."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ..core import checkpoint
from ..core.config import Config
from ..core.errors import InputError
from ..reference import normalise
from .base import Model, ParameterGroup


class OwnModel(Model):
    """Hands `function` whole users `[N, A, T, K]` at unit power, and restores their units.

    Only the config's sizes matter. A checkpoint holds the module's `state_dict`, as it is.
    """

    architecture = checkpoint.OWN
    whole_users = True
    config: Config

    def __init__(self, function: Callable[[Tensor], Any], config: Config, name: str = "") -> None:
        super().__init__()
        if not callable(function) or isinstance(function, type):
            raise InputError(f"a model must map a history to a future, and {function!r} doesn't")
        self.function, self.config = function, config
        self.name = name or getattr(function, "__name__", type(function).__name__)

    def forward(self, history: Tensor) -> Tensor:
        unit, scale = normalise(history, axes=3)
        future = self.function(unit)
        if isinstance(future, np.ndarray):
            future = torch.tensor(future.copy(), device=history.device)
        wanted = (*history.shape[:-2], self.config.horizon, history.shape[-1])
        if not (isinstance(future, Tensor) and future.is_complex() and future.shape == wanted):
            got = type(future).__name__
            if isinstance(future, Tensor):
                got = f"{future.dtype} {tuple(future.shape)}"
            raise InputError(
                f"{self.name} must map complex {tuple(history.shape)}, which is [user, antenna, "
                f"time, subcarrier], to complex {wanted}, and it gave {got}"
            )
        return future.to(history.dtype) * scale

    @torch.no_grad()
    def predict(self, history: Any) -> Any:
        """In eval mode, where the weights are. An array or a tensor gives the same kind."""
        tensor, modes = torch.as_tensor(history), {part: part.training for part in self.modules()}
        try:
            future = self.eval()(tensor.to(next(self.parameters(), tensor).device))
        finally:
            for part, mode in modes.items():
                part.training = mode
        return future.to(tensor.device) if isinstance(history, Tensor) else future.cpu().numpy()

    def parameter_groups(self) -> list[ParameterGroup]:
        return self.function.parameter_groups() if isinstance(self.function, Model) else []

    def checkpoint_weights(self) -> dict[str, Tensor]:
        # Copies, since a safetensors file can't hold tied weights.
        return {name: tensor.clone() for name, tensor in self._module().state_dict().items()}

    def load_weights(self, stored: checkpoint.Checkpoint) -> None:
        try:
            self._module().load_state_dict(safetensors.torch.load(stored.path.read_bytes()))
        except RuntimeError as error:
            raise InputError(f"{stored.path} doesn't fit the factory's model. {error}") from error
        self.other_band = stored.other_band

    def _module(self) -> nn.Module:
        if not isinstance(self.function, nn.Module):
            raise InputError(f"{self.name} has no weights: it isn't an nn.Module")
        return self.function
