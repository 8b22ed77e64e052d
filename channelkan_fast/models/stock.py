"""Whether modules still compute what their classes do, so that a kernel or a file can stand in.

torch has no public way to list a module's hooks, so its private attributes are read here.
"""

import copy
import re
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..core.errors import InputError

# These hooks only recompute a weight from other tensors, which are named after it.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)
_SOURCE_OF_WEIGHT = re.compile(r"parametrizations\.(\w+)\..+|(\w+?)(?:_orig|_mask|_[guv])+$")


class Customised(InputError):
    """A model that its config and its checkpoint's weights don't describe."""


def _has_stock_geometry(conv: Any) -> bool:
    geometry = (conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
    return geometry == ((1,), (1,), (1,), 1, "zeros")


def fusable_convolutions(convs: Any) -> tuple[list[Tensor], list[Tensor]] | None:
    """Their weights and biases, or None if anything would notice that they weren't called."""
    if (
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    ):
        return None
    weights, biases = [], []
    for conv in convs:
        if (
            type(conv) is not nn.Conv1d
            or conv._forward_hooks
            or conv._forward_pre_hooks
            or conv._backward_hooks
            or conv._backward_pre_hooks
            or "forward" in conv.__dict__
            or not _has_stock_geometry(conv)
            or (bias := conv.bias) is None
        ):
            return None
        weights.append(conv.weight)
        biases.append(bias)
    return weights, biases  # type: ignore[return-value]


def inference_copy[Module: nn.Module](model: Module) -> Module:
    """A deep copy in eval mode. `copy.deepcopy` alone refuses a weight that a hook computed."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(model, computed).eval()
    except TypeError as error:
        raise InputError(f"the model can't be copied: {error}") from error


def _departure(module: nn.Module | None, plain: nn.Module) -> str:
    """Why `module` may not compute what `plain` does, given the same weights; empty if it does."""
    kind = type(plain)
    if not isinstance(module, kind):
        return f"isn't a {kind.__name__}"
    helpers = [name for name in vars(kind) if re.match("_[a-z]", name)]
    for method in ("__call__", "forward", *helpers):
        if method in vars(module) or getattr(type(module), method) is not getattr(kind, method):
            return f"has its own {method}"
    pre_hooks = module._forward_pre_hooks.values()
    if module._forward_hooks or not all(isinstance(hook, _WEIGHT_HOOKS) for hook in pre_hooks):
        return "has a forward hook"
    if kind is nn.Conv1d and not _has_stock_geometry(module):
        return "has another stride, padding, dilation or grouping"
    same = getattr(module, "config", None) == getattr(plain, "config", None)
    return "" if same else "has another config"


def _absent_parts(plain: nn.Module) -> list[str]:
    """The names at which a module would be called, if there were one."""
    if isinstance(plain, nn.ModuleList | nn.Sequential):
        return [str(len(plain))]
    return [name for name, value in vars(plain).items() if value is None]


def _with_current_weights(model: nn.Module) -> nn.Module:
    """A copy in which each computed weight is what a forward pass in eval mode would use."""
    model = inference_copy(model)
    for module in model.modules():
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, _WEIGHT_HOOKS):
                hook(module, ())
    return model


@torch.no_grad()
def stock_weights(model: nn.Module, plain: nn.Module) -> dict[str, Tensor]:
    """New fp32 tensors on the CPU, with which the stock model `plain` computes what `model` does.

    Pruning and parametrisations are folded into the weights; any other change raises `Customised`.
    """
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, part in plain.named_modules():
        if departure := _departure(modules.get(name), part):
            raise Customised(f"{name or 'the model'} {departure}")
        for absent in _absent_parts(part):
            if (extra := f"{name}.{absent}".lstrip(".")) in modules:
                raise Customised(f"{extra} isn't in the config")

    shapes = {name: tuple(weight.shape) for name, weight in plain.state_dict().items()}
    stored = model.state_dict().keys()
    for name in stored:
        if _SOURCE_OF_WEIGHT.sub(r"\1\2", name) not in shapes:
            raise Customised(f"{name} isn't in the config")
    if stored != shapes.keys():
        model = _with_current_weights(model)

    weights = {}
    for name, shape in shapes.items():
        weight = attrgetter(name)(model)
        ordinary = type(weight) in (Tensor, nn.Parameter) and weight.is_floating_point()
        if not ordinary or weight.shape != shape:
            raise Customised(f"{name} isn't a real tensor of the shape {shape}")
        if weight.is_meta:
            raise InputError(f"{name} is on the meta device, so it has no values")
        weights[name] = weight.to("cpu", torch.float32, copy=True).contiguous()
    return weights
