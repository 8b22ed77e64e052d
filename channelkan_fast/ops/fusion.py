"""The fusion of the branches into a prediction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from .backends import choose, without_autocast
from .registry import empty_like, register
from .transforms import gradients

_ARGUMENTS = "Tensor[] features, Tensor weight, Tensor? bias, Tensor scale, str backend"


def _in_torch(features: list[Tensor], weight: Tensor, bias: Tensor | None, scale: Tensor) -> Tensor:
    weight = weight.to(scale.dtype)
    with without_autocast(scale):
        if bias is None:
            return reference.tap_fusion(features, weight) * scale
        return reference.dense_fusion(features, weight, bias.to(scale.dtype)) * scale


def _plain(*arguments: Any) -> Tensor:
    return torch.view_as_real(_in_torch(*arguments))


def _fake(features: list[Tensor], weight: Tensor, bias: Tensor | None, scale: Tensor) -> Tensor:
    links, _, subcarriers = features[0].shape
    rows = weight.shape[1] if bias is None else weight.shape[0] // subcarriers
    return scale.new_empty((links, rows // 2, subcarriers, 2), dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, *others, ctx.backend = inputs
    ctx.save_for_backward(*features, *others)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    *features, weight, bias, scale = ctx.saved_tensors
    grads = list(_fused_backward(grad, features, weight, bias, scale, ctx.backend))
    dbias = None if bias is None else grads.pop()
    return grads[:-1], grads[-1], dbias, None, None


_fused_backward = register(
    f"fusion_backward(Tensor grad, {_ARGUMENTS}) -> Tensor[]",
    lambda *arguments: gradients(_plain, *arguments)[:-1],
    lambda grad, features, weight, bias, scale: list(empty_like(*features, weight, bias)),
)
_fused = register(
    f"fusion({_ARGUMENTS}) -> Tensor",
    _plain,
    _fake,
    _save,
    _backward,
    backward_serves=lambda arguments: not arguments[-2].requires_grad,  # the scale
)


def fusion(
    features: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    *,
    backend: str = "auto",
) -> Tensor:
    """Each branch's `[N, 2T, K]` to complex `[N, P, K]`, times `scale`; `tap` if `bias` is None.

    A scale that needs a gradient goes through torch, as do GPU tensors.
    """
    if choose(backend, features[0], weight) == "native":
        return torch.view_as_complex(_fused(list(features), weight, bias, scale, "native"))
    return _in_torch(list(features), weight, bias, scale)
