"""Allocates each kernel's outputs and passes tensors to it as NumPy views."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, get_num_threads

from .runtime import native


def floats(tensor: Tensor | None) -> Any:
    """A tensor as a float32 array, which shares its memory if it is float32 already."""
    if tensor is None:
        return None
    return (tensor if tensor.dtype is torch.float32 else tensor.float()).numpy()


_FLOAT = torch.empty(0, dtype=torch.float32, device="cpu")
_empty = _FLOAT.new_empty  # whatever torch's default dtype and device are


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor) if tensor.dtype is torch.float32 else _empty(tensor.shape)


def _as(dtype: torch.dtype, result: Tensor) -> Tensor:
    return result if dtype is torch.float32 else result.to(dtype)


def _gradients(tensors: Sequence[Tensor], fill: Callable[..., None], work: int) -> list[Tensor]:
    """A gradient for each tensor, written by `fill(*arrays)`; zeros if there is no work."""
    if not work:
        return [torch.zeros_like(tensor) for tensor in tensors]
    grads = [_empty_like(tensor) for tensor in tensors]
    fill(*(grad.numpy() for grad in grads))
    return [_as(tensor.dtype, grad) for tensor, grad in zip(tensors, grads, strict=True)]


def _by_first_axis(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)


def _by_last_axes(array: np.ndarray, count: int) -> np.ndarray:
    return array.reshape(-1, *array.shape[-count:])


def chebyshev_kan(x: Tensor, coeffs: Tensor) -> Tensor:
    y = _empty_like(x)
    if x.numel():
        arrays = (floats(x), floats(coeffs), y.numpy())
        native().chebyshev_kan(*map(_by_first_axis, arrays), get_num_threads())
    return _as(x.dtype, y)


def chebyshev_kan_backward(grad: Tensor, x: Tensor, coeffs: Tensor) -> tuple[Tensor, ...]:
    def fill(dx: np.ndarray, dcoeffs: np.ndarray) -> None:
        arrays = (floats(grad), floats(x), floats(coeffs), dx, dcoeffs)
        native().chebyshev_kan_backward(*map(_by_first_axis, arrays), get_num_threads())

    return tuple(_gradients((x, coeffs), fill, x.numel()))


def chebyshev_linear(x: Tensor, coeffs: Tensor) -> Tensor:
    y = _empty((*x.shape[:-1], coeffs.shape[1]))
    if not (x.numel() and y.numel()):
        return _as(x.dtype, y.zero_())
    rows, out = _by_last_axes(floats(x), 1), _by_last_axes(y.numpy(), 1)
    native().chebyshev_linear(rows, floats(coeffs), out, get_num_threads())
    return _as(x.dtype, y)


def chebyshev_linear_backward(
    grad: Tensor, x: Tensor, coeffs: Tensor, input_grad: bool
) -> list[Tensor]:
    def fill(*grads: np.ndarray) -> None:
        inputs = (_by_last_axes(floats(grad), 1), _by_last_axes(floats(x), 1), floats(coeffs))
        dx = _by_last_axes(grads[0], 1) if input_grad else None
        native().chebyshev_linear_backward(*inputs, dx, grads[-1], get_num_threads())

    return _gradients([x, coeffs] if input_grad else [coeffs], fill, x.numel() * grad.numel())


def spectral_topk(x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
    z = _empty_like(x)
    if x.numel():
        slices, out = _by_last_axes(floats(x), 2), _by_last_axes(z.numpy(), 2)
        native().spectral_topk(slices, floats(mix), keep, out, get_num_threads())
    return _as(x.dtype, z)


def spectral_topk_backward(
    grad: Tensor, x: Tensor, mix: Tensor, keep: Sequence[int]
) -> tuple[Tensor, ...]:
    def fill(dx: np.ndarray, dmix: np.ndarray) -> None:
        g, slices, dx = (_by_last_axes(array, 2) for array in (floats(grad), floats(x), dx))
        native().spectral_topk_backward(g, slices, floats(mix), keep, dx, dmix, get_num_threads())

    return tuple(_gradients((x, mix), fill, x.numel()))


def _branch_arrays(
    mix: Tensor | None, weights: Sequence[Tensor], biases: Sequence[Tensor], coeffs: Tensor | None
) -> tuple[Any, ...]:
    return floats(mix), list(map(floats, weights)), list(map(floats, biases)), floats(coeffs)


def branch(
    x: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    training: bool,
) -> tuple[Tensor, Tensor]:
    links, _, subcarriers = x.shape
    saved_rows = sum(len(bias) for bias in biases) if training else 0
    features, saved = _empty_like(x), _empty((links, saved_rows * subcarriers))
    if links:
        arrays = _branch_arrays(mix, weights, biases, coeffs)
        kept = saved.numpy() if training else None
        native().branch(floats(x), arrays, keep, features.numpy(), kept, get_num_threads())
    return _as(x.dtype, features), saved


def branch_backward(
    grad: Tensor,
    x: Tensor,
    saved: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    input_grad: bool,
) -> list[Tensor]:
    wanted = [x if input_grad else None, mix, *weights, *biases, coeffs]

    def fill(*arrays: np.ndarray) -> None:
        remaining = iter(arrays)
        dx, dmix, *dconvs, dcoeffs = (None if t is None else next(remaining) for t in wanted)
        grads = (dmix, dconvs[: len(weights)], dconvs[len(weights) :], dcoeffs)
        inputs = (floats(grad), floats(x), floats(saved))
        parameters = _branch_arrays(mix, weights, biases, coeffs)
        native().branch_backward(*inputs, parameters, keep, dx, grads, get_num_threads())

    return _gradients([tensor for tensor in wanted if tensor is not None], fill, x.numel())


@functools.lru_cache(maxsize=16)
def _forecaster(module: Any, *sizes: int) -> Callable[..., None]:
    return module.make_engine(*sizes, [], [], False, None, None, False)


def ar_forecast(pairs: Tensor, horizon: int, order: int) -> Tensor:
    *users, steps, subcarriers, _ = pairs.shape
    future = _empty((*users, horizon, subcarriers, 2))
    if pairs.numel():
        predict = _forecaster(native(), steps, horizon, subcarriers, order)
        arrays = (array.view(np.complex64)[..., 0] for array in (floats(pairs), future.numpy()))
        history, out = (_by_last_axes(array, 3) for array in arrays)
        predict(history, 0, out, get_num_threads())
    return future


def dual_domain(pairs: Tensor) -> tuple[Tensor, ...]:
    links, steps, subcarriers, _ = pairs.shape
    rows = (links, 2 * steps, subcarriers)
    results = (_empty(rows), _empty(rows), _empty((links, 1, 1)))
    if links:
        native().dual_domain(floats(pairs), *map(floats, results), get_num_threads())
    return results


def fusion(
    features: Sequence[Tensor], weight: Tensor, bias: Tensor | None, scale: Tensor
) -> Tensor:
    links, _, subcarriers = features[0].shape
    rows = weight.shape[1] if bias is None else weight.shape[0] // subcarriers
    future = _empty((links, rows // 2, subcarriers, 2))
    if links:
        inputs = (list(map(floats, features)), *map(floats, (weight, bias, scale)))
        native().fusion(*inputs, future.numpy(), get_num_threads())
    return future


def fusion_backward(
    grad: Tensor, features: Sequence[Tensor], weight: Tensor, bias: Tensor | None, scale: Tensor
) -> list[Tensor]:
    def fill(*grads: np.ndarray) -> None:
        inputs = (floats(grad), list(map(floats, features)), *map(floats, (weight, bias, scale)))
        dfeatures, dweight = grads[: len(features)], grads[len(features)]
        dbias = None if bias is None else grads[-1]
        native().fusion_backward(*inputs, dfeatures, dweight, dbias, get_num_threads())

    wanted = [*features, weight] if bias is None else [*features, weight, bias]
    return _gradients(wanted, fill, grad.numel())
