"""The ops as modules, for use in other networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.types import Device

from .. import ops
from ..core import limits
from ..core.config import checked_keep
from ..core.errors import InputError
from ..ops.backends import checked_backend


def empty_weight(shape: Sequence[int], device: Device, dtype: torch.dtype | None) -> nn.Parameter:
    if dtype is not None and not dtype.is_floating_point:
        raise InputError(f"the weights are real: dtype must be a floating-point type, not {dtype}")
    return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))


@torch.no_grad()
def start_as_tanh(coeffs: Tensor) -> None:
    """Sets the coefficients `[degree + 1, *shape]` with which `chebyshev_kan` is tanh."""
    coeffs.zero_()[1].fill_(1)


@torch.no_grad()
def start_as_last_scale(mix: Tensor) -> None:
    """Sets the `mix` with which `spectral_topk` passes its last scale alone."""
    mix.zero_()[-1].diagonal().fill_(1)


class ChebyKANLinear(nn.Module):
    """The dense Chebyshev layer, from `[..., in_features]` to `[..., out_features]`.

    Its one parameter is `cheby_coeffs`, `[in, out, degree + 1]`, as in the usual ChebyKAN layer,
    whose `state_dict` loads as it is.

    >>> ChebyKANLinear(8, 3, degree=4)(torch.randn(5, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int,
        backend: str = "auto",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = limits.checked_size("in_features", in_features, limits.MAX_PARAMETERS)
        self.out_features = limits.checked_size("out_features", out_features, limits.MAX_PARAMETERS)
        self.degree = limits.checked_size("degree", degree, limits.MAX_DEGREE, least=0)
        self.backend = checked_backend(backend)
        self.cheby_coeffs = empty_weight((in_features, out_features, degree + 1), device, dtype)
        self.reset_parameters()
        self.register_load_state_dict_pre_hook(_drop_degree_buffer)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.cheby_coeffs, std=1 / (self.in_features * (self.degree + 1)))

    def forward(self, x: Tensor) -> Tensor:
        return ops.chebyshev_linear(x, self.cheby_coeffs, backend=self.backend)

    def series(self) -> Tensor:
        """The Chebyshev coefficients of each learned function, `[functions, degree + 1]`."""
        return self.cheby_coeffs.flatten(0, 1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, degree={self.degree}"


def _drop_degree_buffer(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    # The cos/acos layer stores 0..degree beside its weights; the recurrence has no use for it.
    state.pop(f"{prefix}arange", None)


class ChebyKAN(nn.Module):
    """A learned Chebyshev series of tanh for each element of `[batch, *shape]`; tanh at the start.

    >>> ChebyKAN((4, 6), degree=3)(torch.randn(5, 4, 6)).shape
    torch.Size([5, 4, 6])
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        degree: int,
        backend: str = "auto",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        terms = limits.checked_size("degree", degree, limits.MAX_DEGREE) + 1
        sizes = (shape,) if isinstance(shape, int) else shape
        self.coeffs = empty_weight((terms, *sizes), device, dtype)
        self.backend = checked_backend(backend)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        start_as_tanh(self.coeffs)

    def forward(self, x: Tensor) -> Tensor:
        return ops.chebyshev_kan(x, self.coeffs, backend=self.backend)

    def series(self) -> Tensor:
        return self.coeffs.flatten(1).T


class SpectralTopK(nn.Module):
    """A learned mix of each column of `[..., steps, columns]` cut to its strongest DFT bins.

    >>> SpectralTopK(16, keep=(2, 4, 9))(torch.randn(5, 16, 48)).shape
    torch.Size([5, 16, 48])
    """

    def __init__(
        self,
        steps: int,
        keep: Sequence[int],
        backend: str = "auto",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.keep = checked_keep(keep)
        steps = limits.checked_size("steps", steps, limits.MAX_HISTORY)
        self.mix = empty_weight((len(self.keep), steps, steps), device, dtype)
        self.backend = checked_backend(backend)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        start_as_last_scale(self.mix)

    def forward(self, x: Tensor) -> Tensor:
        return ops.spectral_topk(x, self.mix, self.keep, backend=self.backend)
