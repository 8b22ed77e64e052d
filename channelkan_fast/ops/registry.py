"""Registers kernel launchers as torch ops in the `channelkan` namespace."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .backends import kernels
from .transforms import flatten, gradients, in_forward_mode, is_exporting_onnx, is_transformed

_LIBRARY = torch.library.Library("channelkan", "DEF")
_PLAIN_TYPES = frozenset({Tensor, Parameter, type(None), bool, int, str, tuple})
# torch.compile's disk cache holds what it traced from the fake and backward functions, but its key
# is the forward graph alone. Every traced call names this digest, so an upgrade misses that cache.
_SOURCES = [
    path
    for folder in ("ops", "reference")
    for path in sorted(Path(__file__).parents[1].glob(f"{folder}/*.py"))
]
_REVISION = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:16]


def _contiguous(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return list(map(_contiguous, value)) if type(value) is list else value
    # Asking costs less than `resolve_neg`, which goes through the dispatcher.
    return (value.resolve_neg() if value.is_neg() else value).contiguous()


def _is_observed(flat: list[Any]) -> bool:
    """Whether a tracer or a tensor subclass needs to see the call."""
    return bool(
        # Private. The public way, through the dispatcher, triples the time of a small call.
        torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or not _PLAIN_TYPES.issuperset(map(type, flat))
    )


def _needs_gradient(flat: list[Any]) -> bool:
    return torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in flat)


def register(
    schema: str,
    plain: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    backward_serves: Callable[[tuple[Any, ...]], bool] | None = None,
) -> Callable[..., Any]:
    """Defines an op that calls the launcher of the same name, with contiguous tensors.

    The schema's last argument names the back end; `plain`, `fake` and the launcher don't receive
    it. `plain` is the op in plain torch. It serves the reference back end, every transform, and a
    call that needs a gradient where there is no `backward`, or `backward_serves(arguments)` is
    false. A backward op has no `backward`, so its `plain` gives the higher derivatives.

    The function returned skips torch's dispatcher where nothing would notice: its round trips
    through Python cost more than the kernels do on a small batch.
    """
    name = schema.partition("(")[0]

    def launch(*arguments: Any, revision: str = "") -> Any:
        return getattr(kernels(arguments[-1]), name)(*map(_contiguous, arguments[:-1]))

    def kernels_serve(arguments: tuple[Any, ...]) -> bool:
        return backward is not None and (backward_serves is None or backward_serves(arguments))

    def setup_context(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Any) -> None:
        assert save is not None
        save(ctx, inputs, output)

    schema = schema.replace(") ->", ', *, str revision="") ->')
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, launch, "CompositeExplicitAutograd")
    op = getattr(torch.ops.channelkan, name).default
    torch.library.register_fake(op, lambda *arguments, **_: fake(*arguments[:-1]), lib=_LIBRARY)
    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_LIBRARY)  # type: ignore[arg-type]
    _divert_traced_calls(op, plain, kernels_serve)

    class Fused(torch.autograd.Function):
        """Takes the flattened arguments, which autograd tracks, then the arguments as given."""

        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = launch(*inputs[-1])
            setup_context(ctx, inputs[-1], {}, output)
            return output

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            assert backward is not None
            return (*flatten(backward(ctx, *grads)), None)

    def call(*arguments: Any) -> Any:
        if arguments[-1] == "reference":
            return plain(*arguments[:-1])
        if torch.compiler.is_compiling():
            if in_forward_mode():  # the compiler's later stages wouldn't see the tangents
                return plain(*arguments[:-1])
            return op(*arguments, revision=_REVISION)
        if is_transformed(flat := flatten(arguments)):
            return plain(*arguments[:-1])
        if _is_observed(flat):
            if is_exporting_onnx():
                return plain(*arguments[:-1])
            return op(*arguments, revision=_REVISION)
        if not _needs_gradient(flat):
            return launch(*arguments)
        return Fused.apply(*flat, arguments) if kernels_serve(arguments) else plain(*arguments[:-1])

    return call


def _divert_traced_calls(
    op: Any, plain: Callable[..., Any], kernels_serve: Callable[[tuple[Any, ...]], bool]
) -> None:
    """Gives `plain` its calls in the dispatcher too, where a graph that holds `op` makes them."""
    with_backward = torch.library.get_kernel(op, "AutogradCPU")  # one kernel serves every device

    def autograd(keys: Any, *arguments: Any, **revision: str) -> Any:
        flat = flatten(arguments)
        unserved = _needs_gradient(flat) and not kernels_serve(arguments)
        if unserved or is_transformed(flat) or is_exporting_onnx():
            return plain(*arguments[:-1])
        return with_backward.call_boxed(keys, *arguments, **revision)

    for key in ("AutogradCPU", "AutogradCUDA"):
        _LIBRARY.impl(op, autograd, key, with_keyset=True)
    _LIBRARY.impl(op, lambda *arguments, **_: plain(*arguments[:-1]), "FuncTorchBatched")


def empty_like(*tensors: Tensor | None) -> tuple[Tensor, ...]:
    """Contiguous stand-ins for the gradients of those tensors that aren't None."""
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None)


def register_layer(
    name: str, plain: Callable[..., Tensor], options: str = ""
) -> Callable[..., Tensor]:
    """Defines `name(x, weight, *options, backend)`, shaped like x; its backward op recomputes."""
    arguments = f"Tensor x, Tensor weight, {options}str backend"
    backward_op = register(
        f"{name}_backward(Tensor grad, {arguments}) -> (Tensor, Tensor)",
        lambda *arguments: tuple(gradients(plain, *arguments)),
        lambda grad, x, weight, *_: empty_like(x, weight),
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.options = inputs[2:]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return backward_op(grad, *ctx.saved_tensors, *ctx.options) + (None,) * len(ctx.options)

    return register(
        f"{name}({arguments}) -> Tensor", plain, lambda x, *_: x.new_empty(x.shape), save, backward
    )
