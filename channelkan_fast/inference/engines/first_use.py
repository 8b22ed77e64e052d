"""Checking newly compiled GPU code against the reference, before a caller gets a result from it.

Triton and its assembler have miscompiled valid kernels for some chips.
"""

from collections.abc import Callable, Sequence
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

# From a history of the same shape: one user's history, its true result, and which links to compare.
Probe = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def needs_check(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return (torch.cuda.get_device_capability(device), metadata.version("triton")) not in VERIFIED


def refuse_capture(device: torch.device) -> None:
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise BackendError("call the predictor once on this shape before you capture a graph")


def compare(result: Tensor, expected: Tensor, tolerance: float, shape: Sequence[int]) -> None:
    if (error := relative_error(result, expected)) > MARGIN * tolerance:
        raise BackendError(
            f"the kernels that Triton {metadata.version('triton')} compiled for {result.device}"
            f" and the shape {tuple(shape)} differ from the reference by {error:.2g}:"
            " use backend='reference', or another version of Triton"
        )


class CheckedAtFirstUse:
    """Calls `run` on contiguous histories `[..., A, T, K]`, and on a probe if it compiles anew.

    The caller's own history won't do as the probe: it may be all zero, or not finite.
    """

    def __init__(self, run: Callable[[Tensor], Tensor], probe: Probe, tolerance: float) -> None:
        self._run, self._probe, self._tolerance = run, probe, tolerance
        self._shapes: set[tuple[Any, ...]] = set()
        self._binaries: set[str] = set()

    def __call__(self, history: Tensor) -> Tensor:
        shape = history.shape, history.data_ptr() % 16
        if shape in self._shapes:
            return self._run(history)
        token = JOURNAL.set(journal := Journal())
        try:
            result = self._run(history)
        finally:
            JOURNAL.reset(token)
        binaries = {kernel.hash for kernel, _, _ in journal.launches}
        del journal  # it holds every buffer
        if history.numel() and not binaries <= self._binaries:
            self._check(history)
            self._binaries |= binaries
        self._shapes.add(shape)
        return result

    def _check(self, like: Tensor) -> None:
        refuse_capture(like.device)
        user, expected, links = self._probe(like)
        # Triton compiles anew for another alignment, so the probe takes the history's.
        offset = like.data_ptr() % 16 // like.itemsize
        batch = like.new_empty(offset + like.numel())[offset:].view(like.shape).copy_(user)
        futures = self._run(batch).view(-1, *expected.shape)
        for future in (futures[0], futures[-1]):
            compare(future[links], expected[links], self._tolerance, like.shape)
