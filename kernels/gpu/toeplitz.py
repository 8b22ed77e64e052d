# mypy: disable-error-code="assignment"
"""Solving positive definite Toeplitz systems, with any rows and columns left out.

A matrix R becomes its *whitener* W, the triangle for which W'W is R's inverse. The inverse itself
would lose twice as many digits. The systems lie side by side, in the last axis of every array.
"""

import triton
import triton.language as tl

from .complex_tiles import along, conjugate, minus, only, plus, read, scaled, times, total, write
from .kinds import Complex, Pointer
from .launch import subroutine


@subroutine
def store_whiteners(
    lags: Pointer, kept_rows: Pointer, whiteners: Pointer, SIDE: tl.constexpr, SYSTEMS: tl.constexpr
) -> None:
    """From first columns `[SIDE, SYSTEMS]` to `[SIDE, SIDE, SYSTEMS]`. Rows left out get zero."""
    AT_ONCE: tl.constexpr = min(SYSTEMS, 8192 // SIDE**2, 16)
    index = tl.arange(0, SIDE)[:, None]
    i, j = tl.arange(0, SIDE)[:, None, None], tl.arange(0, SIDE)[None, :, None]
    tl.debug_barrier()
    for first in tl.range(0, SYSTEMS, AT_ONCE, num_stages=1):
        system = first + tl.arange(0, AT_ONCE)[None, None, :]
        is_kept = (tl.load(kept_rows + i) > 0) & (tl.load(kept_rows + j) > 0)
        # Only the upper triangle is read. The inverse of Cholesky's factor grows in the lower one.
        matrix = conjugate(read(lags + tl.abs(j - i) * SYSTEMS + system, is_kept))
        pivots = tl.zeros((SIDE, AT_ONCE), tl.float32)
        for step in range(SIDE):
            row = total(only(i == step, matrix), 0)
            pivot = tl.sum(tl.where(index == step, row[0], 0.0), 0, keep_dims=True)
            inverse = tl.where(pivot > 0, 1 / pivot, 0.0)
            pivots = tl.where(index == step, inverse, pivots)
            factors = only(index > step, scaled(conjugate(row), inverse))
            row = tl.where(index == step, 1.0, row[0]), tl.where(index == step, 0.0, row[1])
            matrix = minus(only(j != step, matrix), times(along(factors, 1), along(row, 0)))
        real, imag = only(j < i, matrix)
        whitener = scaled((tl.where(i == j, 1.0, real), imag), tl.sqrt(pivots)[:, None, :])
        write(whiteners + (i * SIDE + j) * SYSTEMS + system, whitener)
    tl.debug_barrier()


@triton.jit
def solve(whiteners: Pointer, series: Complex) -> Complex:
    """The solution of each system for its own row of `series` `[SYSTEMS, T]`."""
    SYSTEMS: tl.constexpr = series[0].shape[0]
    SIDE: tl.constexpr = series[0].shape[1]
    system, j = tl.arange(0, SYSTEMS)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    solved = tl.zeros((SYSTEMS, SIDE), tl.float32), tl.zeros((SYSTEMS, SIDE), tl.float32)
    for first in tl.range(0, SIDE, 8, num_stages=1):
        i = first + tl.arange(0, 8)[:, None, None]
        rows = read(whiteners + (i * SIDE + j) * SYSTEMS + system)
        whitened = total(times(rows, along(series, 0)), 2)
        solved = plus(solved, total(times(conjugate(rows), along(whitened, 2)), 0))
    return solved
