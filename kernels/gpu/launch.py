"""Launching a kernel, and the table of launch configurations."""

import functools
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED: bool = triton.knobs.runtime.interpret
_INTERPRETED = tl.constexpr(INTERPRETED)
HOPPER, WITH_TENSOR_MEMORY = 9, (10, 11)  # generations

# Autotuning needs a driver and reruns kernels, so the choices are fixed here, for Hopper.
# `python -m bench.gpu` times others. Upper-case entries are tile sizes; the rest, Triton's options.
TUNING: dict[str, dict[str, int]] = {
    "chebyshev_kan": {"TILE": 4096, "num_warps": 4},
    "chebyshev_kan_backward": {"TILE": 2048, "num_warps": 4},
    "chebyshev_linear": {"DEPTH": 32, "num_warps": 4, "num_stages": 2},
    "spectral_topk": {"ROWS": 64, "num_warps": 4, "num_stages": 1},
    "branch": {"HELD_KIB": 72, "PROGRAMS": 396, "num_warps": 4, "num_stages": 1},
    "conv_layer": {"LENGTH": 64, "num_warps": 4, "num_stages": 2},
    "conv_gradients": {"LENGTH": 32, "num_warps": 4, "num_stages": 2, "maxnreg": 255},
    "subcarrier_dft": {"ROWS": 16, "num_warps": 4, "num_stages": 2},
    "ar_forecast": {"ANTENNAS": 32, "num_warps": 1, "num_stages": 1},
    "dense_fusion": {"BLOCK": 128, "num_warps": 8, "num_stages": 3},
}

# Enough programs to fill an H100 four times over.
FULL_GRID = 4 * 132

# The interpreter keeps the running program's index in a global.
_INTERPRETER_LOCK = threading.Lock()

# Triton 3.6's assembler for Hopper leaves tensor-core descriptors unwritten in some kernels. Its
# assembler for Blackwell serves Hopper too. Triton has no such setting for one kernel alone.
if not INTERPRETED and triton.knobs.nvidia.ptxas.version == "12.8":
    triton.knobs.nvidia.ptxas = triton.knobs.nvidia.ptxas_blackwell.path


@dataclass
class Journal:
    """What a launcher did: each compiled kernel with its grid and arguments, and its buffers."""

    launches: list[tuple[Any, tuple[int, ...], tuple[Any, ...]]] = field(default_factory=list)
    buffers: list[Tensor] = field(default_factory=list)


JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


@functools.cache
def _generation(device: Any) -> int:
    return triton.runtime.driver.active.get_current_target().arch // 10


def generation() -> int:
    """The major compute capability of the current device. The interpreter counts as Hopper."""
    return HOPPER if INTERPRETED else _generation(triton.runtime.driver.active.get_current_device())


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *args: Any, **options: Any) -> None:
    """Runs `kernel` on the current stream of `first`'s device. Only `grid[0]` may pass 65,535."""
    if 0 in grid:
        return
    with _INTERPRETER_LOCK if INTERPRETED else torch.cuda.device_of(first):
        if (chip := generation()) != HOPPER:
            options["maxnreg"] = 255  # or ptxas spills a little to reach the next step of occupancy
        else:
            options["launch_pdl"] = True  # see `await_inputs`
        if chip in WITH_TENSOR_MEMORY:
            options["num_stages"] = 1  # prefetching chains of products fills that memory
        compiled = kernel[grid](first, *args, enable_fp_fusion=True, **options)
    if journal := JOURNAL.get():
        journal.launches.append((compiled, grid, (first, *args)))


# For a device function that works from memory to memory. Triton's time grows with the square of a
# function's size, and a call also keeps its registers apart from the caller's.
subroutine = triton.jit(noinline=True)


@triton.constexpr_function
def on_hopper() -> bool:
    """`generation() == HOPPER`, for a kernel as it compiles. The interpreter gets False."""
    at_least = tl.target_info.cuda_capability_geq
    return not _INTERPRETED and at_least(9) and not at_least(10)


@triton.jit
def await_inputs() -> None:
    """Every kernel calls this before it writes, or reads what another kernel may have written.

    On Hopper a kernel starts while the one before it still runs, which hides its launch.
    """
    if on_hopper():
        tl.extra.cuda.gdc_launch_dependents()
        tl.extra.cuda.gdc_wait()


def tuned(name: str) -> tuple[int, dict[str, int]]:
    """A kernel's tile size, which comes first in its entry, and its launch options."""
    (_, size), *options = TUNING[name].items()
    return size, dict(options)


def scratch(like: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An uninitialised tensor on `like`'s device, whatever torch's default dtype is."""
    buffer = torch.empty(shape, dtype=dtype, device=like.device)
    if journal := JOURNAL.get():
        journal.buffers.append(buffer)
    return buffer


# Triton's own versions of these two cost microseconds a call.
def cdiv(count: int, block: int) -> int:
    return -(-count // block)


def block_for(count: int, least: int = 1, most: int = 2**30) -> int:
    """The power of two that covers `count`, kept from `least` to `most`."""
    return min(max(1 << (count - 1).bit_length(), least), most)
