"""A whole branch in one op: spectral masking, the CNN and the Chebyshev KAN."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..core import limits
from ..core.errors import InputError
from .backends import choose, run_reference
from .registry import empty_like, register
from .spectral_topk import checked_scales
from .transforms import gradients

_WEIGHTS = "Tensor? mix, int[] keep, Tensor[] weights, Tensor[] biases, Tensor? coeffs"


def _features(x: Tensor, *weights: Any) -> Tensor:
    return run_reference(reference.branch, x, *weights)


def _plain(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *weights, _ = arguments
    return _features(x, *weights), x.new_empty((x.shape[0], 0), dtype=torch.float32)


def _plain_backward(grad: Tensor, x: Tensor, saved: Tensor, *arguments: Any) -> list[Tensor]:
    *weights, input_grad = arguments
    return gradients(_features, grad, x, *weights)[0 if input_grad else 1 :]


def _fake(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    _, _, weights, _, _, training = arguments
    rows = sum(weight.shape[0] for weight in weights) if training else 0
    return x.new_empty(x.shape), x.new_empty((x.shape[0], rows * x.shape[2]), dtype=torch.float32)


def _fake_backward(grad: Tensor, x: Tensor, saved: Tensor, *arguments: Any) -> list[Tensor]:
    mix, _, weights, biases, coeffs, input_grad = arguments
    return list(empty_like(x if input_grad else None, mix, *weights, *biases, coeffs))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, mix, ctx.keep, weights, biases, coeffs, _, ctx.backend = inputs
    ctx.save_for_backward(x, output[1], mix, coeffs, *weights, *biases)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Any, ...]:
    x, saved, mix, coeffs, *convs = ctx.saved_tensors
    if grad is None:  # `_save` has turned off autograd's zeros, to spare those of `saved`
        grad = torch.zeros_like(x)
    layers, input_grad = len(convs) // 2, ctx.needs_input_grad[0]
    arguments = (mix, ctx.keep, convs[:layers], convs[layers:], coeffs, input_grad, ctx.backend)
    grads = iter(_fused_backward(grad, x, saved, *arguments))
    return (
        next(grads) if input_grad else None,
        None if mix is None else next(grads),
        None,
        [next(grads) for _ in range(layers)],
        [next(grads) for _ in range(layers)],
        None if coeffs is None else next(grads),
        None,
        None,
    )


# Returns the gradients of x (if asked for), mix, weights, biases and coeffs, less any that is None.
_fused_backward = register(
    f"branch_backward(Tensor grad, Tensor x, Tensor saved, {_WEIGHTS}, bool input_grad, "
    "str backend) -> Tensor[]",
    _plain_backward,
    _fake_backward,
)
# Returns the features and, if training, each convolution's output in the back end's own layout.
_fused = register(
    f"branch(Tensor x, {_WEIGHTS}, bool training, str backend) -> (Tensor, Tensor)",
    _plain,
    _fake,
    _save,
    _backward,
    backward_serves=lambda arguments: arguments[-2],  # training
)


def _check_convolutions(rows: int, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
    if not 1 <= len(weights) == len(biases) <= limits.MAX_LAYERS + 1:
        raise InputError(f"a branch takes 1 to {limits.MAX_LAYERS + 1} weights, and as many biases")
    inputs = rows
    for weight, bias in zip(weights, biases, strict=True):
        if weight.shape[1:] != (inputs, 3) or bias.shape != weight.shape[:1] or not weight.numel():
            raise InputError(
                f"expected a weight [out, {inputs}, 3] and a bias [out], "
                f"not {tuple(weight.shape)} and {tuple(bias.shape)}"
            )
        inputs = weight.shape[0]
    if inputs != rows:
        raise InputError(f"the last convolution must give back {rows} rows, not {inputs}")


def branch(
    x: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    *,
    backend: str = "auto",
) -> Tensor:
    """`spectral_topk`, a residual CNN along K and `chebyshev_kan`, on rows `[N, 2T, K]`.

    `weights` and `biases` are `Conv1d`'s, with kernel 3. A `mix` or `coeffs` of None leaves that
    step out. The result is like `x`.
    """
    if x.ndim != 3 or x.shape[2] == 0 or (mix is not None and x.shape[1] % 2):
        raise InputError(f"x must be [N, 2T, K], not {tuple(x.shape)}")
    keep = (1,) if mix is None else checked_scales(x.shape[1] // 2, mix, keep)
    _check_convolutions(x.shape[1], weights, biases)
    if coeffs is not None:
        if coeffs.shape[1:] != x.shape[1:]:
            raise InputError(f"coeffs must be [degree + 1, 2T, K], not {tuple(coeffs.shape)}")
        limits.check_terms(coeffs.shape[0])
    tensors = [tensor for tensor in (x, mix, coeffs, *weights, *biases) if tensor is not None]
    backend = choose(backend, *tensors)
    training = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _fused(x, mix, keep, list(weights), list(biases), coeffs, training, backend)[0]
