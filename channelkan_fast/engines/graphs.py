"""Replaying a few launches as one CUDA graph."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MOST_GRAPHS = 16
_CAPTURE_LOCK = threading.Lock()  # torch allows one capture at a time in a process


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input: Tensor
    output: Tensor


class GraphCache:
    """Calls `function(tensor)`, which must only launch kernels, through a graph for each shape.

    Each stream has its own graphs, since their buffers are only safe in stream order. The first
    `MOST_GRAPHS` are kept for good, and later shapes launch directly: a dropped graph's memory
    wouldn't be reused, and ever-changing shapes would pay for a capture at every call.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, int], _Captured] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._graphs)

    def __call__(self, tensor: Tensor, stream: torch.cuda.Stream) -> Tensor:
        """`stream` is the current one, on the current device."""
        if torch.cuda.is_current_stream_capturing():  # the launches join the caller's own graph
            return self._function(tensor)
        key = (tensor.shape, stream.cuda_stream)
        with self._lock:
            if captured := self._graphs.get(key):
                captured.input.copy_(tensor)
                captured.graph.replay()
                return captured.output.clone()
            if len(self._graphs) < MOST_GRAPHS:
                result, self._graphs[key] = self._capture(tensor)
                return result
        return self._function(tensor)

    @torch.inference_mode(False)  # or the buffers couldn't be written outside that mode
    def _capture(self, tensor: Tensor) -> tuple[Tensor, _Captured]:
        held = tensor.clone(memory_format=torch.contiguous_format)
        result = self._function(held)  # compiles and loads the kernels, which a capture can't
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the whole device first.
        with _CAPTURE_LOCK, torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                output = self._function(held)
            finally:
                graph.capture_end()
        return result, _Captured(graph, held, output)
