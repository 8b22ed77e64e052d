"""Choosing a back end for a call, and reaching its kernels."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..core.errors import BackendError, InputError
from .transforms import is_exporting_onnx

BACKENDS = ("auto", "native", "triton", "reference")
TRITON_INSTALLED = find_spec("triton") is not None
TRITON_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.complex64)
_LAUNCHERS = {"native": "cpu.launchers", "triton": "gpu"}


def checked_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise InputError(f"unknown back end {backend!r}: choose from {', '.join(BACKENDS)}")
    return backend


def checked_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"unknown device {name!r}: use 'cpu', 'cuda' or 'cuda:N'") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise BackendError(f"no device {device}: torch sees {torch.cuda.device_count()} GPUs")
    return device


def resolve(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    """The back end that serves such a tensor. One that is named and can't serve it raises."""
    kind = device.type
    if checked_backend(backend) == "auto":
        if dtype in _KERNEL_DTYPES and kind == "cpu":
            return "native"
        if dtype in _KERNEL_DTYPES and kind == "cuda" and TRITON_INSTALLED:
            return "triton"
        return "reference"
    if backend != "reference" and dtype not in _KERNEL_DTYPES:
        raise BackendError(f"the {backend} back end doesn't take {dtype}: use backend='reference'")
    if backend == "native" and kind != "cpu":
        raise BackendError(f"the native back end takes CPU tensors, not tensors on {device}")
    if backend == "triton" and not TRITON_INSTALLED:
        raise BackendError("the triton back end needs Triton, which isn't installed")
    if backend == "triton" and kind != "cuda" and not (kind == "cpu" and TRITON_INTERPRETED):
        raise BackendError(
            f"the triton back end takes CUDA tensors, not tensors on {device} "
            "(or CPU tensors, with TRITON_INTERPRET=1 set before the import)"
        )
    return backend


def choose(backend: str, x: Tensor, *weights: Tensor | None) -> str:
    """`resolve` for an op on real tensors, after checking that they can work together."""
    device = x.device
    for tensor in (x, *weights):
        if tensor is None:
            continue
        if not tensor.is_floating_point():
            raise InputError(f"expected a real floating-point tensor, not {tensor.dtype}")
        if tensor.device != device:
            raise InputError(f"the input is on {device}, but the weights are on {tensor.device}")
    return resolve(backend, device, x.dtype)


@functools.cache
def kernels(backend: str) -> Any:
    """The module with a back end's launchers, each named after its op."""
    return import_module(f"channelkan_fast.kernels.{_LAUNCHERS[backend]}")


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """A context in which work on `tensor`'s device keeps its dtypes."""
    # torch refuses it for the meta device, and the ONNX exporter would trace the region again.
    if tensor.is_meta or (
        is_exporting_onnx() and not torch.is_autocast_enabled(tensor.device.type)
    ):
        return nullcontext()
    return torch.autocast(tensor.device.type, enabled=False)


def run_reference(function: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    """Runs a reference function as the kernels run: in fp32 or better, returning `x`'s dtype."""
    dtype = torch.promote_types(x.dtype, torch.float32)

    def widen(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [widen(item) for item in value]
        return value.to(dtype) if isinstance(value, Tensor) else value

    with without_autocast(x):
        return function(widen(x), *widen(arguments)).to(x.dtype)
