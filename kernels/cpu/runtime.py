"""Loading the native modules, one for each instruction set, on the OpenMP runtime of torch."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .. import BackendError

_chosen: str | None = os.environ.get("CHANNELKAN_ISA") or None


def _share_openmp() -> None:
    """Loads the runtime that torch ships, so that the modules and a later torch bind to one."""
    if (torch := find_spec("torch")) and torch.origin:
        for library in Path(torch.origin).parent.glob("lib/libgomp.so*"):
            ctypes.CDLL(str(library))


def threads() -> int:
    """Torch's thread count; in a process without torch, OpenMP's default."""
    if "torch" not in sys.modules:
        return native().default_threads()
    import torch  # waits, if another thread is still importing it

    return torch.get_num_threads()


def _is_built(name: str) -> bool:
    return find_spec(f"._{name}", __package__) is not None


@functools.cache
def available_isas() -> tuple[str, ...]:
    """The instruction sets that were built and that this CPU runs, fastest first."""
    _share_openmp()
    try:
        baseline = import_module("._baseline", __package__)
    except ImportError as error:
        raise BackendError(f"the native kernels don't load ({error}): reinstall") from error
    return tuple(filter(_is_built, (*baseline.supported_isas(), "emulated")))


def isa() -> str:
    """The instruction set in use: the fastest, unless `CHANNELKAN_ISA` or `use_isa` names one."""
    return _chosen or available_isas()[0]


@contextmanager
def use_isa(name: str) -> Iterator[None]:
    """Switches the process to an instruction set. A predictor keeps the one it was made on."""
    global _chosen
    _load(name)
    before, _chosen = _chosen, name
    try:
        yield
    finally:
        _chosen = before


def native() -> Any:
    """The module of the instruction set in use."""
    return _load(isa())


@functools.cache
def _load(name: str) -> Any:
    if name not in available_isas():
        raise BackendError(f"can't use {name!r} here: choose from {', '.join(available_isas())}")
    return import_module(f"._{name}", __package__)
