"""Checking newly compiled GPU code against the reference, before a caller gets a result from it.

Triton and its assembler have miscompiled valid kernels for some chips.
"""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from ...checks.verification import relative_error
from ...core.errors import BackendError
from ...kernels.gpu.launch import JOURNAL, Journal

# The compute capabilities and Triton versions on which `make gpu-check` has passed.
VERIFIED: frozenset[tuple[tuple[int, int], str]] = frozenset()
# Over the tests' tolerances. A miscompiled kernel is far out, and a false alarm stops a program.
MARGIN = 5

# From the arguments of a call: one user's history, its true result, and which links to compare.
Probe = Callable[..., tuple[Tensor, Tensor, Tensor]]


def needs_check(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return (torch.cuda.get_device_capability(device), metadata.version("triton")) not in VERIFIED


class CheckedAtFirstUse:
    """Calls `run` on contiguous histories `[..., A, T, K]`, and on a probe if it compiles anew.

    The caller's own history won't do as the probe: it may be all zero, or not finite.
    """

    def __init__(self, run: Callable[..., Any], probe: Probe, tolerance: float) -> None:
        self._run, self._probe, self._tolerance = run, probe, MARGIN * tolerance
        self._shapes: set[tuple[Any, ...]] = set()
        self._binaries: set[str] = set()

    def __call__(self, history: Tensor, *others: Tensor) -> Any:
        shape = history.shape, history.data_ptr() % 16, *(other.shape for other in others)
        if shape in self._shapes:
            return self._run(history, *others)
        token = JOURNAL.set(journal := Journal())
        try:
            result = self._run(history, *others)
        finally:
            JOURNAL.reset(token)
        binaries = {kernel.hash for kernel, _, _ in journal.launches}
        del journal  # it holds every buffer
        if history.numel() and not binaries <= self._binaries:
            self._check(history, others)
            self._binaries |= binaries
        self._shapes.add(shape)
        return result

    def _check(self, like: Tensor, others: tuple[Tensor, ...]) -> None:
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            raise BackendError("call the predictor once on this shape before you capture a graph")
        user, expected, links = self._probe(like, *others)
        # Triton compiles anew for another alignment, so the probe takes the history's.
        offset = like.data_ptr() % 16 // like.itemsize
        batch = like.new_empty(offset + like.numel())[offset:].view(like.shape).copy_(user)
        result = self._run(batch, *others)
        futures = (result if isinstance(result, Tensor) else result[0]).view(-1, *expected.shape)
        error = max(relative_error(futures[end][links], expected[links]) for end in (0, -1))
        if error > self._tolerance:
            raise BackendError(
                f"the kernels that Triton {metadata.version('triton')} compiled for {like.device}"
                f" and the shape {tuple(like.shape)} differ from the reference by {error:.2g}:"
                " use backend='reference', or another version of Triton"
            )
