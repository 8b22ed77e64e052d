"""Bringing callers' arrays to a GPU and back, in stream order."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError


class Placed(NamedTuple):
    """A tensor on the engine's device. Work on it goes on torch's current stream.

    A CuPy array is served on CuPy's current stream instead, so that neither library can reuse its
    memory, or the result's, while the other still needs it.
    """

    tensor: Tensor
    stream: torch.cuda.Stream | None = None  # `cupy_stream`, as torch knows it
    cupy_stream: Any = None  # held, since dropping it would destroy `stream`
    made_on: torch.cuda.Stream | None = None  # which another stream must wait for

    def current(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()


def _cupys_stream(device: torch.device) -> tuple[torch.cuda.Stream, Any]:
    cuda = sys.modules["cupy"].cuda
    with cuda.Device(device.index):
        theirs = cuda.get_current_stream()
    if theirs.ptr > 1:  # 0 and 1 both name the default stream
        return torch.cuda.get_stream_from_external(theirs.ptr, device), theirs
    return torch.cuda.default_stream(device), theirs


@contextmanager
def using(parts: Sequence[Placed], for_cupy: bool) -> Iterator[Callable[[Tensor], Placed]]:
    """Orders torch's or CuPy's current stream after `parts`. Yields what marks a new tensor."""
    device = parts[0].tensor.device
    if device.type != "cuda":  # under the interpreter
        yield Placed
        return
    here = Placed(parts[0].tensor, *(_cupys_stream(device) if for_cupy else ()))
    with here.current():
        stream = torch.cuda.current_stream(device)
        foreign = [part for part in parts if part.made_on and part.made_on != stream]
        for other in {part.made_on or stream for part in foreign}:
            stream.wait_stream(other)
        for part in foreign:
            part.tensor.record_stream(stream)
        yield lambda tensor: here._replace(tensor=tensor, made_on=stream)


def upload(array: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Doesn't wait: torch keeps a pinned block until the copy from it has run."""
    staged = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    np.copyto(staged.numpy(), array)
    return staged.to(device, non_blocking=True)


def place(array: Any, device: torch.device) -> Placed:
    if isinstance(array, Tensor):
        if array.dtype is not torch.complex64 or array.device != device:
            array = array.detach().to(device, torch.complex64)
        return Placed((array.detach() if array.requires_grad else array).resolve_conj())
    if isinstance(array, np.ndarray):
        return Placed(upload(array, torch.complex64, device))
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(array, cupy.ndarray):
        kind = f"{type(array).__module__}.{type(array).__name__}"
        raise InputError(f"a GPU predictor takes NumPy, torch and CuPy arrays, not {kind}")
    if device.type != "cuda" or array.device.id != device.index:
        raise InputError(f"the array is on cuda:{array.device.id}, but the predictor on {device}")
    stream, theirs = _cupys_stream(device)
    with array.device, torch.cuda.stream(stream):
        # No copy, unless it has to be converted: torch can't take negative strides.
        array = cupy.ascontiguousarray(array, cupy.complex64)
        return Placed(torch.from_dlpack(array), stream, theirs)


def hand_back(result: Placed, like: Any) -> Any:
    """As `like`'s kind of array and, if complex, its dtype. Only one for the host waits."""
    if result.made_on:
        with using([result], not isinstance(like, Tensor | np.ndarray)) as made:
            return hand_back(made(result.tensor)._replace(made_on=None), like)
    tensor = result.tensor
    if isinstance(like, Tensor):
        dtype = like.dtype if tensor.is_complex() else tensor.dtype
        same = dtype is tensor.dtype and like.device == tensor.device
        return tensor if same else tensor.to(like.device, dtype)
    kind = like.dtype.type if tensor.is_complex() else np.float32
    if isinstance(like, np.ndarray):
        staged = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
        # The second copy keeps the results that callers hold out of pinned memory.
        return staged.copy_(tensor).numpy().astype(kind)
    with like.device, result.current():
        # A bare capsule orders nothing, and needn't: both sides are on one stream.
        return sys.modules["cupy"].from_dlpack(torch.to_dlpack(tensor)).astype(kind, copy=False)


class DeviceEngine:
    """What the Triton engines share. Their own kind of array is `Placed`."""

    def __init__(self, config: Any, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.config, self.device = config, device

    def settle(self) -> None:
        """Waits for the constants that were just made, since any stream may read them next."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def adopt(self, array: Any) -> Placed:
        return place(array, self.device)

    def slide(self, window: Placed | None, snapshot: Placed) -> Placed:
        newest = snapshot.tensor.unsqueeze(-2)
        with using([window or snapshot], snapshot.stream is not None) as made:
            earlier = (
                [window.tensor[..., 1:, :]] if window else [newest] * (self.config.history - 1)
            )
            return made(torch.cat([*earlier, newest], dim=-2))

    def hand_back(self, future: Placed, like: Any) -> Any:
        return hand_back(future, like)
