"""`chebyshev_kan`'s forward pass as one CuPy kernel: one more peer."""

import dataclasses

import torch
from torch import Tensor

from channelkan_fast import Config, reference
from channelkan_fast.checks.verification import relative_error

from .. import cases

NAME = "CuPy"
THREADS, ROWS = 128, 8
# A thread keeps four columns' coefficients in registers, and sums by Clenshaw's recurrence.
SOURCE = """
__device__ float series(float x, const float (&c)[TERMS]) {
    float t = tanhf(x), next = 0, later = 0;
#pragma unroll
    for (int m = TERMS - 1; m > 0; --m) {
        float now = c[m] + 2 * t * next - later;
        later = next;
        next = now;
    }
    return c[0] + t * next - later;
}

extern "C" __global__ void kan(const float4* __restrict__ x, const float4* __restrict__ coeffs,
                               float4* __restrict__ y, long long batch, long long quads) {
    long long quad = blockIdx.y * blockDim.x + threadIdx.x, first = (long long)blockIdx.x * ROWS;
    if (quad >= quads) return;
    float c[4][TERMS];
    float4 v[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) v[r] = x[min(first + r, batch - 1) * quads + quad];
#pragma unroll
    for (int m = 0; m < TERMS; ++m) {
        float4 four = coeffs[m * quads + quad];
        c[0][m] = four.x, c[1][m] = four.y, c[2][m] = four.z, c[3][m] = four.w;
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
        if (first + r < batch)
            y[(first + r) * quads + quad] = make_float4(series(v[r].x, c[0]), series(v[r].y, c[1]),
                                                        series(v[r].z, c[2]), series(v[r].w, c[3]));
}
"""


def chebyshev_kan(config: Config, links: int, setting: cases.Setting) -> cases.Contest:
    """The forward contest of `cases.chebyshev_kan`, which CuPy joins on a GPU."""
    contest = cases.chebyshev_kan(config, links, setting, backward=False)
    if setting.device == "cpu":
        return contest
    import cupy

    terms, width = config.degree + 1, 2 * config.history * config.subcarriers
    assert width % 4 == 0
    kernel = cupy.RawKernel(SOURCE, "kan", options=(f"-DTERMS={terms}", f"-DROWS={ROWS}"))
    coeffs = torch.randn(terms, width, device=setting.device)
    inputs = [torch.randn(links, width, device=setting.device) for _ in range(cases.INPUTS)]
    their_coeffs, *their_inputs = map(cupy.from_dlpack, (coeffs, *inputs))
    grid = (-(-links // ROWS), -(-width // (4 * THREADS)))
    sizes = cupy.int64(links), cupy.int64(width // 4)

    def run(call: int) -> Tensor:
        x = their_inputs[call % cases.INPUTS]
        y = cupy.empty_like(x)
        kernel(grid, (THREADS,), (x, their_coeffs, y, *sizes))
        return y

    def error(name: str) -> float:
        if name != NAME:
            return contest.error(name)
        expected = reference.chebyshev_kan(inputs[0].double(), coeffs.double())
        return relative_error(torch.from_dlpack(run(0)), expected)

    return dataclasses.replace(contest, runs=contest.runs | {NAME: run}, error=error)
