"""Registers kernel launchers as torch ops in the `channelkan` namespace."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .backends import kernels

_LIBRARY = torch.library.Library("channelkan", "DEF")
_PLAIN_TYPES = frozenset({Tensor, Parameter, type(None), bool, int, str, tuple})
# torch.compile's disk cache holds what it traced from the fake and backward functions, but its key
# is the forward graph alone. Every traced call names this digest, so an upgrade misses that cache.
_REVISION = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:16]


def _contiguous(value: Any) -> Any:
    if type(value) is list:
        return [item.contiguous() if isinstance(item, Tensor) else item for item in value]
    return value.contiguous().resolve_neg() if isinstance(value, Tensor) else value


def _flatten(values: Iterable[Any]) -> list[Any]:
    flat: list[Any] = []
    for value in values:
        flat += value if type(value) is list else (value,)
    return flat


def _is_observed(arguments: list[Any]) -> bool:
    """Whether a tracer, a transform or a tensor subclass needs to see the call."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or not _PLAIN_TYPES.issuperset(map(type, arguments))
    )


def _refuse_double_backward(ctx: Any, *grads: Tensor) -> None:
    raise RuntimeError("the fused ops have no second derivative: use backend='reference'")


def register(
    schema: str,
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] = _refuse_double_backward,
) -> Callable[..., Any]:
    """Defines an op that calls the launcher of the same name, with contiguous tensors.

    The schema's last argument names the back end; `fake` and the launcher don't receive it.
    The function returned skips torch's dispatcher where nothing would notice: its round trips
    through Python cost more than the kernels do on a small batch.
    """
    name = schema.partition("(")[0]

    def launch(*arguments: Any, revision: str = "") -> Any:
        return getattr(kernels(arguments[-1]), name)(*map(_contiguous, arguments[:-1]))

    def setup_context(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Any) -> None:
        if save:
            save(ctx, inputs, output)

    schema = schema.replace(") ->", ', *, str revision="") ->')
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, launch, "CompositeExplicitAutograd")
    op = getattr(torch.ops.channelkan, name).default
    torch.library.register_fake(op, lambda *arguments, **_: fake(*arguments[:-1]), lib=_LIBRARY)
    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_LIBRARY)

    class Fused(torch.autograd.Function):
        """Takes the flattened arguments, which autograd tracks, then the arguments as given."""

        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = launch(*inputs[-1])
            setup_context(ctx, inputs[-1], {}, output)
            return tuple(output) if type(output) is list else output

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            return (*_flatten(backward(ctx, *grads)), None)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or _is_observed(flat := _flatten(arguments)):
            return op(*arguments, revision=_REVISION)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*flat):
            return Fused.apply(*flat, arguments)
        return launch(*arguments)

    return call


def empty_like(*tensors: Tensor | None) -> tuple[Tensor, ...]:
    """Contiguous stand-ins for the gradients of those tensors that aren't None."""
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None)


def register_layer(name: str, options: str = "") -> Callable[..., Tensor]:
    """Defines `name(x, weight, *options, backend)`, shaped like x; its backward op recomputes."""
    arguments = f"Tensor x, Tensor weight, {options}str backend"
    backward_op = register(
        f"{name}_backward(Tensor grad, {arguments}) -> (Tensor, Tensor)",
        fake=lambda grad, x, weight, *_: empty_like(x, weight),
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.options = inputs[2:]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return backward_op(grad, *ctx.saved_tensors, *ctx.options) + (None,) * len(ctx.options)

    return register(
        f"{name}({arguments}) -> Tensor", lambda x, *_: x.new_empty(x.shape), save, backward
    )
