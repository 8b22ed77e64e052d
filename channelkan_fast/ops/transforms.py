"""What the kernels leave to plain torch: `torch.func`, forward mode, higher derivatives, ONNX."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# torch has no public name for these, and its dispatcher triples the time of a small call.
_in_func_transform = torch._C._are_functorch_transforms_active
_is_batch_of_gradients = torch._C._functorch.is_legacy_batchedtensor


def flatten(values: Iterable[Any]) -> list[Any]:
    """An op's arguments, with each list replaced by its items."""
    flat: list[Any] = []
    for value in values:
        flat += value if type(value) is list else (value,)
    return flat


def _with_tensors(values: Iterable[Any], tensors: Iterator[Tensor]) -> list[Any]:
    def replaced(value: Any) -> Any:
        if type(value) is list:
            return _with_tensors(value, tensors)
        return next(tensors) if isinstance(value, Tensor) else value

    return [replaced(value) for value in values]


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed(flat: list[Any]) -> bool:
    """Whether the arguments may carry a tangent or a batch axis, which a kernel would drop."""
    return (
        _in_func_transform()
        or _is_batch_of_gradients(flat[0])  # from `is_grads_batched` and `vectorize`
        or (in_forward_mode() and any(map(_has_tangent, flat)))
    )


def _has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def is_exporting_onnx() -> bool:
    # Asking `torch.onnx` imports it, which only a tracer can afford.
    tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return tracing and torch.onnx.is_in_onnx_export()


def gradients(function: Callable[..., Tensor], grad: Tensor, *arguments: Any) -> list[Tensor]:
    """The gradient of each tensor in `function(*arguments)`, itself differentiable."""
    tensors = [value for value in flatten(arguments) if isinstance(value, Tensor)]

    def of_tensors(*given: Tensor) -> Tensor:
        return function(*_with_tensors(arguments, iter(given)))

    if _in_func_transform():
        return list(torch.func.vjp(of_tensors, *tensors)[1](grad))
    # `torch.func` refuses to run under saved-tensor hooks, which checkpointing sets.
    with torch.enable_grad():
        # A view takes only this call's share of the gradient, even if two arguments are related.
        inputs = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in tensors]
        output = of_tensors(*inputs)
    again = torch.is_grad_enabled()
    return [*torch.autograd.grad(output, inputs, grad, create_graph=again, materialize_grads=True)]
