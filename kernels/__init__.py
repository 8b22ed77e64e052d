"""The fused kernels: `cpu` in C++ and `gpu` in Triton. Both offer the same launchers."""
