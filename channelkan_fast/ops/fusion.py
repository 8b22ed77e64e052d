"""The fusion of the branches into a prediction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from .backends import choose
from .registry import empty_like, register


def _fake(features: list[Tensor], weight: Tensor) -> Tensor:
    links, _, subcarriers = features[0].shape
    return features[0].new_empty((links, weight.shape[1] // 2, subcarriers, 2), dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[list[Tensor], Tensor, str], output: Tensor) -> None:
    features, weight, ctx.backend = inputs
    ctx.save_for_backward(*features, weight)


def _backward(ctx: Any, grad: Tensor) -> tuple[list[Tensor], Tensor, None]:
    *features, weight = ctx.saved_tensors
    *dfeatures, dweight = _tap_backward(grad, features, weight, ctx.backend)
    return dfeatures, dweight, None


_tap_backward = register(
    "tap_fusion_backward(Tensor grad, Tensor[] features, Tensor weight, str backend) -> Tensor[]",
    lambda grad, features, weight: list(empty_like(*features, weight)),
)
_tap = register(
    "tap_fusion(Tensor[] features, Tensor weight, str backend) -> Tensor", _fake, _save, _backward
)


def fusion(
    features: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    *,
    backend: str = "auto",
) -> Tensor:
    """Each branch's `[N, 2T, K]` to complex `[N, P, K]`, times `scale`; `tap` if `bias` is None."""
    if bias is None and choose(backend, features[0], weight) == "native":
        return torch.view_as_complex(_tap(list(features), weight, "native") * scale.unsqueeze(-1))
    weight = weight.to(scale.dtype)
    with torch.autocast(scale.device.type, enabled=False):
        if bias is None:
            return reference.tap_fusion(features, weight) * scale
        return reference.dense_fusion(features, weight, bias.to(scale.dtype)) * scale
