"""The ops as modules, for use in other networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import limits, ops
from .config import checked_keep
from .ops.backends import checked_backend


def identity_series(shape: Sequence[int], degree: int) -> nn.Parameter:
    """Coefficients `[degree + 1, *shape]` with which `chebyshev_kan` is tanh."""
    coeffs = torch.zeros(limits.checked_size("degree", degree, limits.MAX_DEGREE) + 1, *shape)
    coeffs[1] = 1
    return nn.Parameter(coeffs)


def identity_mix(steps: int, scales: int) -> nn.Parameter:
    """A `mix` with which `spectral_topk` passes its last scale alone."""
    mix = torch.zeros(scales, limits.checked_size("steps", steps, limits.MAX_HISTORY), steps)
    mix[-1] = torch.eye(steps)
    return nn.Parameter(mix)


class ChebyKANLinear(nn.Module):
    """The dense Chebyshev layer, from `[..., in_features]` to `[..., out_features]`.

    Its one parameter is `cheby_coeffs`, `[in, out, degree + 1]`, as in the usual ChebyKAN layer,
    whose `state_dict` loads as it is.

    >>> ChebyKANLinear(8, 3, degree=4)(torch.randn(5, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self, in_features: int, out_features: int, degree: int, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.in_features = limits.checked_size("in_features", in_features, limits.MAX_PARAMETERS)
        self.out_features = limits.checked_size("out_features", out_features, limits.MAX_PARAMETERS)
        self.degree = limits.checked_size("degree", degree, limits.MAX_DEGREE, least=0)
        self.backend = checked_backend(backend)
        self.cheby_coeffs = nn.Parameter(torch.empty(in_features, out_features, degree + 1))
        nn.init.normal_(self.cheby_coeffs, std=1 / (in_features * (degree + 1)))
        self.register_load_state_dict_pre_hook(_drop_degree_buffer)

    def forward(self, x: Tensor) -> Tensor:
        return ops.chebyshev_linear(x, self.cheby_coeffs, backend=self.backend)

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

    def __init__(self, shape: int | Sequence[int], degree: int, backend: str = "auto") -> None:
        super().__init__()
        self.coeffs = identity_series((shape,) if isinstance(shape, int) else shape, degree)
        self.backend = checked_backend(backend)

    def forward(self, x: Tensor) -> Tensor:
        return ops.chebyshev_kan(x, self.coeffs, backend=self.backend)


class SpectralTopK(nn.Module):
    """A learned mix of each column of `[..., steps, columns]` cut to its strongest DFT bins.

    >>> SpectralTopK(16, keep=(2, 4, 9))(torch.randn(5, 16, 48)).shape
    torch.Size([5, 16, 48])
    """

    def __init__(self, steps: int, keep: Sequence[int], backend: str = "auto") -> None:
        super().__init__()
        self.keep = checked_keep(keep)
        self.mix = identity_mix(steps, len(self.keep))
        self.backend = checked_backend(backend)

    def forward(self, x: Tensor) -> Tensor:
        return ops.spectral_topk(x, self.mix, self.keep, backend=self.backend)
