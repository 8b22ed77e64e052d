"""Bringing callers' arrays to a GPU and back, in stream order."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError


class Placed(NamedTuple):
    """A complex64 tensor on the engine's device, and the stream that orders the work on it.

    A CuPy array is served on CuPy's current stream, so that neither library can reuse its memory,
    or the result's, while the other still needs it. There is no stream under the interpreter.
    """

    tensor: Tensor
    stream: torch.cuda.Stream | None = None
    cupy_stream: Any = None  # held, since dropping it would destroy `stream`

    def current(self) -> AbstractContextManager[Any]:
        """Makes `stream` and its device the current ones."""
        if self.cupy_stream is not None:
            return torch.cuda.stream(self.stream)
        return torch.cuda.device_of(self.tensor) if self.stream is not None else nullcontext()


def place(array: Any, device: torch.device) -> Placed:
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    if isinstance(array, Tensor):
        return Placed(array.detach().to(device, torch.complex64).resolve_conj(), stream)
    if isinstance(array, np.ndarray):
        # torch keeps a pinned block until the copy from it has run.
        pinned = stream is not None
        staged = torch.empty(array.shape, dtype=torch.complex64, device="cpu", pin_memory=pinned)
        np.copyto(staged.numpy(), array)
        return Placed(staged.to(device, non_blocking=True), stream)
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(array, cupy.ndarray):
        kind = f"{type(array).__module__}.{type(array).__name__}"
        raise InputError(f"a GPU predictor takes NumPy, torch and CuPy arrays, not {kind}")
    if stream is None or array.device.id != device.index:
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
    if isinstance(like, Tensor):
        return future.tensor.to(like.device, like.dtype)
    if isinstance(like, np.ndarray):
        pinned = future.stream is not None
        staged = torch.empty_like(future.tensor, device="cpu", pin_memory=pinned)
        # The second copy keeps the results that callers hold out of pinned memory.
        return staged.copy_(future.tensor).numpy().astype(like.dtype.type)
    with like.device, future.current():
        # A bare capsule orders nothing, and needn't: both sides are on one stream.
        result = sys.modules["cupy"].from_dlpack(torch.to_dlpack(future.tensor))
        return result.astype(like.dtype, copy=False)
