"""The fused kernels: `cpu` in C++ and `gpu` in Triton. A launcher has the name of its op."""


class BackendError(RuntimeError):
    """A back end or device that was asked for can't run here. The message says why."""
