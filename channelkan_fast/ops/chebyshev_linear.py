"""The dense Chebyshev layer."""

from typing import Any

from torch import Tensor

from .. import reference
from ..core import limits
from ..core.errors import InputError
from .backends import choose, run_reference
from .registry import empty_like, register
from .transforms import gradients


def _plain(x: Tensor, coeffs: Tensor) -> Tensor:
    return run_reference(reference.chebyshev_linear, x, coeffs)


def _plain_backward(grad: Tensor, x: Tensor, coeffs: Tensor, input_grad: bool) -> list[Tensor]:
    return gradients(_plain, grad, x, coeffs)[0 if input_grad else 1 :]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, coeffs, ctx.backend = inputs
    ctx.save_for_backward(x, coeffs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    input_grad = ctx.needs_input_grad[0]
    grads = _fused_backward(grad, *ctx.saved_tensors, input_grad, ctx.backend)
    return grads[0] if input_grad else None, grads[-1], None


# A network's first layer needs no gradient for x, which is a third of the work.
_fused_backward = register(
    "chebyshev_linear_backward(Tensor grad, Tensor x, Tensor coeffs, bool input_grad, str backend)"
    " -> Tensor[]",
    _plain_backward,
    lambda grad, x, coeffs, input_grad: list(empty_like(x if input_grad else None, coeffs)),
)
_fused = register(
    "chebyshev_linear(Tensor x, Tensor coeffs, str backend) -> Tensor",
    _plain,
    lambda x, coeffs: x.new_empty((*x.shape[:-1], coeffs.shape[1])),
    _save,
    _backward,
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
    return _fused(x, coeffs, choose(backend, x, coeffs))
