"""The dense Chebyshev layer."""

from torch import Tensor

from .. import limits, reference
from ..errors import InputError
from .backends import choose, run_reference
from .registry import register_layer

_fused = register_layer(
    "chebyshev_linear", fake=lambda x, coeffs: x.new_empty((*x.shape[:-1], coeffs.shape[1]))
)


def chebyshev_linear(x: Tensor, coeffs: Tensor, *, backend: str = "auto") -> Tensor:
    """y[o] is the sum over i and m of `coeffs[i, o, m] * T_m(tanh x[i])`.

    `x` is `[..., in]` and `coeffs` is `[in, out, degree + 1]`. The result is `[..., out]`.
    """
    if x.ndim == 0 or coeffs.ndim != 3 or coeffs.shape[0] != x.shape[-1]:
        raise InputError(
            "x must be [..., in] and coeffs [in, out, degree + 1], "
            f"not {tuple(x.shape)} and {tuple(coeffs.shape)}"
        )
    limits.check_terms(coeffs.shape[2])
    backend = choose(backend, x, coeffs)
    if backend == "reference":
        return run_reference(reference.chebyshev_linear, x, coeffs)
    return _fused(x, coeffs, backend)
