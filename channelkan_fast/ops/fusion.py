"""The fusion of the branches into a prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import reference


def fusion(
    features: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    *,
    backend: str = "auto",
) -> Tensor:
    """Each branch's `[N, 2T, K]` to complex `[N, P, K]`, times `scale`; `tap` if `bias` is None."""
    with torch.autocast(scale.device.type, enabled=False):
        if bias is None:
            return reference.tap_fusion(features, weight.to(scale.dtype)) * scale
        return (
            reference.dense_fusion(features, weight.to(scale.dtype), bias.to(scale.dtype)) * scale
        )
