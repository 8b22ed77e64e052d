"""`Model`, the interface of a model family. Training, evaluation and inference know only this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..core import checkpoint
from ..core.errors import InputError
from ..core.paths import PathLike
from . import stock


def one_matrix(weight: Tensor) -> Tensor:
    return weight[None]


@dataclass(frozen=True)
class ParameterGroup:
    """Weights that the optimiser treats apart: `rate` multiplies the recipe's.

    `as_matrices` views one as `[count, outputs, *inputs]`, or is None if they aren't linear maps.
    """

    weights: Iterable[Tensor | None]
    rate: float = 1
    as_matrices: Callable[[Tensor], Tensor] | None = one_matrix


class Model(nn.Module):
    """A family has a name, a constructor that takes its `ModelConfig`, and a `forward`.

    `forward` maps complex `[..., A, T, K]` to `[..., A, P, K]`. The rest has defaults.
    """

    architecture: ClassVar[str]
    capturable: ClassVar[bool] = False  # whether a CUDA graph can hold a training step
    closed_form: ClassVar[bool] = False  # whether `fit` stands in for gradient descent
    config: Any
    # Whether it was trained on targets in another band (FDD); None if that isn't known.
    other_band: bool | None = None

    @classmethod
    def build(cls, config: Any, backend: str = "auto") -> Self:
        """An untrained model. `backend` is for the families that are composed from ops."""
        return cls(config)

    @property
    def whole_users(self) -> bool:
        """Whether a training batch must hold all of a user's links."""
        return self.config.extrapolates

    def parameter_groups(self) -> list[ParameterGroup]:
        """A weight in none of these gets `ParameterGroup`'s defaults."""
        return []

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        raise NotImplementedError

    def stock_weights(self) -> dict[str, Tensor]:
        """A checkpoint's weights, with which the family's own class computes what this model does.

        Pruning and parametrisations are folded in. A model that no such weights describe, such as
        one with hooks, more weights or a `forward` of its own, raises `stock.Customised`.
        """
        family: Any = next(k for k in reversed(type(self).__mro__) if "architecture" in vars(k))
        with torch.device("meta"):
            plain = family(self.config)
        return stock.stock_weights(self, plain)

    def checkpoint_weights(self) -> dict[str, Tensor]:
        """What `save` writes. It refuses a model that wouldn't load back as the same function."""
        try:
            weights = self.stock_weights()
        except stock.Customised as error:
            raise InputError(
                f"a checkpoint holds only a config and its weights, and {error}: "
                "undo that change, or save the model's state_dict() with torch.save"
            ) from error
        for name, weight in weights.items():
            if not weight.isfinite().all():
                raise InputError(f"{name} holds NaN or Inf in fp32, so the file wouldn't load")
        return weights

    def save(self, path: PathLike) -> None:
        """Writes the config and the weights to one safetensors file, atomically."""
        weights = self.checkpoint_weights()
        checkpoint.write(path, self.architecture, self.config, weights, self.other_band)

    @classmethod
    def load(cls, path: PathLike, backend: str = "auto") -> Self:
        """Reads what `save` wrote, or the shipped weights that `doppler` or `uma-array` names."""
        return cls.restore(checkpoint.read(path), backend)

    @classmethod
    def restore(cls, stored: checkpoint.Checkpoint, backend: str = "auto") -> Self:
        if stored.architecture != cls.architecture:
            raise InputError(
                f"{stored.path} holds a {stored.architecture} model, not a {cls.__name__}"
            )
        with torch.device("meta"):  # so that a false config allocates nothing
            model = cls.build(stored.config, backend)
        stored.check_shapes({name: tuple(t.shape) for name, t in model.state_dict().items()})
        # A copy is aligned and resizable, as torch's own tensors are.
        tensors = {name: torch.from_numpy(array).clone() for name, array in stored.weights.items()}
        model.load_state_dict(tensors, assign=True)
        model.other_band = stored.other_band
        return model
