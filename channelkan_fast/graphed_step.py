"""Replaying a whole training step as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class GraphedStep:
    """Wraps `step(*tensors) -> Tensor`, which runs the forward, the backward and the optimiser.

    Every call is exactly one step. The first few run as they are, which compiles the kernels and
    creates the optimiser's state; the next is captured, and the rest replay it on copies of their
    arguments. A call with other shapes, or on the CPU, just runs `step`.

    `step` must begin with `zero_grad(set_to_none=True)` and never wait for the GPU. Whatever
    changes between steps must be an argument or a CUDA tensor that is updated in place: the
    optimiser needs `capturable=True` and its rate as such a tensor.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._calls = 0
        self._stream: torch.cuda.Stream | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, *tensors: Tensor) -> Tensor:
        if not tensors[0].is_cuda:
            return self._step(*tensors).detach()
        with torch.cuda.device(tensors[0].device):
            self._calls += 1
            if self._calls <= WARM_UP_STEPS:
                return self._run_aside(tensors)
            if self._graph is None:
                self._graph = self._capture(tensors)
            if [(t.shape, t.dtype) for t in tensors] != [(t.shape, t.dtype) for t in self._inputs]:
                return self._run_aside(tensors)
            for held, tensor in zip(self._inputs, tensors, strict=True):
                held.copy_(tensor)
            self._graph.replay()
            return self._output.clone()

    def _run_aside(self, tensors: tuple[Tensor, ...]) -> Tensor:
        """Runs on the capture's stream, since autograd ties each parameter to its first stream."""
        current = torch.cuda.current_stream()
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            output = self._step(*tensors).detach()
        current.wait_stream(self._stream)
        return output.clone()

    def _capture(self, tensors: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._inputs = [tensor.clone() for tensor in tensors]
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as one that loads the next batch, may go on using CUDA.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._output = self._step(*self._inputs).detach()
        return graph
