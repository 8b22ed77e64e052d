"""The element-wise Chebyshev KAN."""

from functools import partial

from torch import Tensor

from .. import reference
from ..core import limits
from ..core.errors import InputError
from .backends import choose, run_reference
from .registry import register_layer

_fused = register_layer("chebyshev_kan", partial(run_reference, reference.chebyshev_kan))


def chebyshev_kan(x: Tensor, coeffs: Tensor, *, backend: str = "auto") -> Tensor:
    """The sum over m of `coeffs[m] * T_m(tanh x)`, element by element.

    `x` is `[batch, *shape]` and `coeffs` is `[degree + 1, *shape]`. The result is like `x`.
    """
    if x.ndim == 0 or coeffs.ndim != x.ndim or coeffs.shape[1:] != x.shape[1:]:
        raise InputError(
            "x must be [batch, *shape] and coeffs [degree + 1, *shape], "
            f"not {tuple(x.shape)} and {tuple(coeffs.shape)}"
        )
    limits.check_terms(coeffs.shape[0])
    return _fused(x, coeffs, choose(backend, x, coeffs))
