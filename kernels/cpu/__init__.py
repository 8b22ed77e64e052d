"""The native kernels. `launchers` serves the torch ops; the names here don't need torch."""

from .runtime import available_isas, isa, native, threads, use_isa

__all__ = ["available_isas", "isa", "native", "threads", "use_isa"]
