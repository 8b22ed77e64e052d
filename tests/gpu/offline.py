"""Compiles the kernels that some code would launch, for a chosen GPU, on a machine without one."""

import functools
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.gpu import sass

# The most shared memory that one block may use, in KiB, by compute capability.
SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227, 120: 99}


@dataclass
class Binary:
    name: str
    registers: int
    stack_bytes: int
    shared_bytes: int
    tensor_memory_columns: int
    ptx: str
    cubin: bytes

    def spills(self):
        """A call reserves a frame, and may store nothing in it."""
        return self.stack_bytes and any(each.opcode.startswith("STL") for each in self.code())

    def code(self):
        return sass.instructions(_cuobjdump(self.cubin, "-sass"))


@functools.cache
def _cuobjdump(cubin, flag):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, flag, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _describe(kernel):
    usage = re.search(r"REG:(\d+) STACK:(\d+)", _cuobjdump(kernel.asm["cubin"], "-res-usage"))
    return Binary(
        kernel.name,
        *map(int, usage.groups()),
        kernel.metadata.shared,
        kernel.metadata.tmem_size or 0,
        kernel.asm["ptx"],
        kernel.asm["cubin"],
    )


@contextmanager
def compiling_for(capability):
    """Yields a list that gains each `Binary` launched. Nothing runs, so outputs are garbage."""
    binaries, run = [], JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # Triton keeps a cache for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )

    def compile_instead(function, *args, grid, warmup, **options):
        assert all(size <= 65_535 for size in grid[1:])
        kernel = run(function, *args, grid=grid, warmup=True, **options)
        if all(binary.cubin != kernel.asm["cubin"] for binary in binaries):
            binaries.append(_describe(kernel))

    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(JITFunction, "run", compile_instead),
    ):
        yield binaries
