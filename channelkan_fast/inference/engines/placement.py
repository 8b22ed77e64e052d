"""Bringing callers' arrays to a GPU and back, in stream order."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError


class Placed(NamedTuple):
    """A complex64 tensor on the engine's device. Work on it goes on torch's current stream.

    A CuPy array is served on CuPy's current stream instead, so that neither library can reuse its
    memory, or the result's, while the other still needs it.
    """

    tensor: Tensor
    stream: torch.cuda.Stream | None = None  # `cupy_stream`, as torch knows it
    cupy_stream: Any = None  # held, since dropping it would destroy `stream`
    made_on: torch.cuda.Stream | None = None  # of a window, which a later stream must wait for

    def current(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()


def place(array: Any, device: torch.device) -> Placed:
    if isinstance(array, Tensor):
        if array.dtype is not torch.complex64 or array.device != device:
            array = array.detach().to(device, torch.complex64)
        return Placed((array.detach() if array.requires_grad else array).resolve_conj())
    on_gpu = device.type == "cuda"  # not under the interpreter
    if isinstance(array, np.ndarray):
        # torch keeps a pinned block until the copy from it has run.
        staged = torch.empty(array.shape, dtype=torch.complex64, device="cpu", pin_memory=on_gpu)
        np.copyto(staged.numpy(), array)
        return Placed(staged.to(device, non_blocking=True))
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(array, cupy.ndarray):
        kind = f"{type(array).__module__}.{type(array).__name__}"
        raise InputError(f"a GPU predictor takes NumPy, torch and CuPy arrays, not {kind}")
    if not on_gpu or array.device.id != device.index:
        raise InputError(f"the array is on cuda:{array.device.id}, but the predictor on {device}")
    with array.device:
        theirs = cupy.cuda.get_current_stream()
        if theirs.ptr > 1:  # 0 and 1 both name the default stream
            stream = torch.cuda.get_stream_from_external(theirs.ptr, device)
        else:
            stream = torch.cuda.default_stream(device)
        # No copy, unless it has to be converted: torch can't take negative strides.
        array = cupy.ascontiguousarray(array, cupy.complex64)
        with torch.cuda.stream(stream):
            return Placed(torch.from_dlpack(array), stream, theirs)


def hand_back(future: Placed, like: Any) -> Any:
    """Only a result for the host waits for the GPU."""
    if future.made_on:
        future.made_on.synchronize()
    if isinstance(like, Tensor):
        tensor = future.tensor
        same = like.dtype is torch.complex64 and like.device == tensor.device
        return tensor if same else tensor.to(like.device, like.dtype)
    if isinstance(like, np.ndarray):
        staged = torch.empty_like(future.tensor, device="cpu", pin_memory=future.tensor.is_cuda)
        # The second copy keeps the results that callers hold out of pinned memory.
        return staged.copy_(future.tensor).numpy().astype(like.dtype.type)
    with like.device, future.current():
        # A bare capsule orders nothing, and needn't: both sides are on one stream.
        result = sys.modules["cupy"].from_dlpack(torch.to_dlpack(future.tensor))
        return result.astype(like.dtype, copy=False)
