"""`make gpu-check`: the GPU tests, benchmarks and sweep, in one run with a time limit."""
