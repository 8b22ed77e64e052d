"""Repeating a launcher's launches on other tensors, without running its Python or Triton's again.

This does a CUDA graph's job for a few launches. It needs no capture, which would disturb other
threads, and no copies in and out of fixed buffers.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from .launch import JOURNAL, Journal, cdiv

MOST_RECORDINGS = 256
_ALIGNMENT = 256  # bytes


class _Address(NamedTuple):
    """A place in one of the tensors that change from call to call."""

    tensor: int
    offset: int


class _Arguments:
    """A kernel's arguments, or a tuple among them, with addresses to fill in."""

    def __init__(self, values: Sequence[Any], locate: Callable[[Tensor], _Address | int]) -> None:
        self.values = list(values)
        self.addresses: list[tuple[int, _Address]] = []
        self.tuples: list[tuple[int, _Arguments]] = []
        for position, value in enumerate(values):
            if isinstance(value, Tensor):
                self.values[position] = place = locate(value)
                if isinstance(place, _Address):
                    self.addresses.append((position, place))
            elif isinstance(value, tuple):
                inner = _Arguments(value, locate)
                self.values[position] = tuple(inner.values)
                if inner.addresses or inner.tuples:
                    self.tuples.append((position, inner))

    def at(self, starts: list[int]) -> list[Any]:
        values = self.values.copy()
        for position, (tensor, offset) in self.addresses:
            values[position] = starts[tensor] + offset
        for position, inner in self.tuples:
            values[position] = tuple(inner.at(starts))
        return values


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _extent(tensor: Tensor) -> range:
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def _current_stream(device: int) -> int:
    return triton.runtime.driver.active.get_current_stream(device)


class _Recording:
    """Each result gets its own memory at a replay, and all other buffers share one workspace."""

    def __init__(
        self, journal: Journal, inputs: list[Tensor], result: Any, constants: list[Tensor]
    ) -> None:
        outputs = list(_tensors(result))
        self._pack = type(result) if isinstance(result, list | tuple) else None
        self._outputs = [(output.shape, output.dtype) for output in outputs]
        self._device, self._floats = inputs[0].device, 0
        places = {_extent(t): _Address(i, 0) for i, t in enumerate(inputs + outputs)}
        workspace = len(inputs) + len(outputs)
        for buffer in journal.buffers:
            if _extent(buffer) not in places:
                places[_extent(buffer)] = _Address(workspace, 4 * self._floats)
                self._floats += cdiv(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT // 4
        whole = {_extent(buffer) for buffer in journal.buffers}
        assert all(t.is_contiguous() and _extent(t) in whole for t in outputs), "not from `scratch`"

        def locate(tensor: Tensor) -> _Address | int:
            start = tensor.data_ptr()
            for extent, (index, offset) in places.items():
                if start in extent:
                    return _Address(index, offset + start - extent.start)
            known = not tensor.numel() or any(start in _extent(t) for t in constants)
            assert known, "a replayed launcher may only take views and call `scratch`"
            return start

        self._launches = [
            (kernel, (*grid, 1, 1)[:3], _Arguments(arguments, locate))
            for kernel, grid, arguments in journal.launches
        ]

    def __call__(self, starts: list[int]) -> Any:
        device = self._device
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self._outputs]
        starts += map(Tensor.data_ptr, outputs)
        if self._floats:
            workspace = torch.empty(self._floats, dtype=torch.float32, device=device)
            starts.append(workspace.data_ptr())
        stream = _current_stream(device.index)
        for kernel, grid, arguments in self._launches:
            kernel.run(
                *grid, stream, kernel.function, kernel.packed_metadata, None, None, None,
                *arguments.at(starts),
            )  # fmt: skip
        return self._pack(outputs) if self._pack else outputs[0]


def _signature(values: Sequence[Any], starts: list[int]) -> tuple[Any, ...]:
    """All that a launcher or Triton may depend on. Appends each tensor's address to `starts`."""
    signature: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            starts.append(start := value.data_ptr())
            signature += value.shape, value.dtype, start % 16
        else:
            signature.append(_signature(value, starts) if type(value) in (list, tuple) else value)
    return tuple(signature)


def _overlap(tensors: list[Tensor]) -> bool:
    extents = sorted(filter(None, map(_extent, tensors)), key=lambda extent: extent.start)
    return any(first.stop > second.start for first, second in pairwise(extents))


def replayed[Launcher: Callable[..., Any]](launcher: Launcher, constants: Any = ()) -> Launcher:
    """Records `launcher` on the first call with each signature, and replays it from then on.

    It must do nothing but take views, call `scratch` and launch. Its tensors are contiguous, and
    the first comes first. `constants` holds any other tensors that its kernels read.
    """
    recordings: dict[tuple[Any, ...], _Recording] = {}

    @functools.wraps(launcher)
    def call(*arguments: Any) -> Any:
        if JOURNAL.get():  # part of a larger recording
            return launcher(*arguments)
        starts: list[int] = []
        device = arguments[0].get_device()
        key = device, _signature(arguments, starts)
        if recording := recordings.get(key):
            if device < 0 or device == torch.cuda.current_device():
                return recording(starts)
            with torch.cuda.device(device):
                return recording(starts)

        token = JOURNAL.set(journal := Journal())
        try:
            result = launcher(*arguments)
        finally:
            JOURNAL.reset(token)
        inputs = list(_tensors(arguments))
        # The interpreter compiles nothing, and inputs that overlap can't be told apart.
        if all(kernel for kernel, _, _ in journal.launches) and not _overlap(inputs):
            if len(recordings) >= MOST_RECORDINGS:
                recordings.clear()
            recordings[key] = _Recording(journal, inputs, result, list(_tensors(constants)))
        return result

    return call  # type: ignore[return-value]
