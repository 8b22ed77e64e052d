# mypy: disable-error-code="assignment, misc"
"""The element-wise Chebyshev KAN: tanh, the recurrence and the contraction in one pass."""

import math

import triton
import triton.language as tl
from torch import Tensor

from .chebyshev import advance, first_kind, second_kind, tanh
from .kinds import Pointer, Scalar, Tile
from .launch import await_inputs, block_for, cdiv, launch, scratch, tuned
from .partial_sums import count_shares, sum_partials
from .replay import replayed


@triton.jit
def chebyshev_series(
    x: Tile, coeffs: Pointer, stride: Scalar, live: Tile, TERMS: tl.constexpr
) -> Tile:
    """The sum of c_m T_m(tanh x). `coeffs` points at each c_0; terms lie `stride` apart."""
    t, _ = tanh(x)
    term, previous = first_kind(t)
    total = tl.load(coeffs, live, 0.0).to(tl.float32) * term
    for _m in tl.static_range(1, TERMS):
        coeffs += stride
        term, previous = advance(t, term, previous)
        total += tl.load(coeffs, live, 0.0).to(tl.float32) * term
    return total


@triton.jit
def _columns(tile: Scalar, BLOCK: tl.constexpr) -> Tile:
    """Four columns to a thread whatever the dtypes, so that no tile changes its layout."""
    column = tile.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.max_contiguous(column, 4 if BLOCK > 4 else BLOCK)[None, :]


@triton.jit(do_not_specialize=["batch"])
def _kan_kernel(
    x: Pointer, coeffs: Pointer, y: Pointer, batch: Scalar, width: Scalar, TERMS: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    across = tl.cdiv(width, BLOCK)
    row = ((tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = _columns(tl.program_id(0) % across, BLOCK)
    at, live = row * width + column, (row < batch) & (column < width)
    values = tl.load(x + at, live, 0.0).to(tl.float32)
    tl.store(y + at, chebyshev_series(values, coeffs + column, width, column < width, TERMS), live)


@triton.jit(do_not_specialize=["batch"])
def _kan_backward_kernel(
    grad: Pointer, x: Pointer, coeffs: Pointer, x_grad: Pointer, partials: Pointer, batch: Scalar,
    width: Scalar, TERMS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    column = _columns(tl.program_id(0), BLOCK)
    share = tl.program_id(1)
    sums, slopes = (), ()
    coeffs += column
    for m in tl.static_range(TERMS):
        sums += (tl.zeros((1, BLOCK), tl.float32),)
        slopes += (m * tl.load(coeffs, column < width, 0.0).to(tl.float32),)
        coeffs += width

    for tile in range(share, tl.cdiv(batch, ROWS), tl.num_programs(1)):
        row = (tl.cast(tile, tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
        at, live = row * width + column, (row < batch) & (column < width)
        g = tl.load(grad + at, live, 0.0).to(tl.float32)
        t, tanh_slope = tanh(tl.load(x + at, live, 0.0).to(tl.float32))
        term, previous = first_kind(t)
        u, u_previous = second_kind(t)
        slope = tl.zeros((ROWS, BLOCK), tl.float32)
        updated = (sums[0] + tl.sum(g, 0, keep_dims=True),)
        for m in tl.static_range(1, TERMS):
            term, previous = advance(t, term, previous)
            updated += (sums[m] + tl.sum(g * term, 0, keep_dims=True),)
            slope += slopes[m] * u
            u, u_previous = advance(t, u, u_previous)
        sums = updated
        tl.store(x_grad + at, g * slope * tanh_slope, live)

    for m in tl.static_range(TERMS):
        at_share = (share.to(tl.int64) * TERMS + m) * width + column
        tl.store(partials + at_share, sums[m], column < width)


def _tile(name: str, x: Tensor, terms: int) -> tuple[int, int, int, dict[str, int]]:
    """The width, then a tile's rows and columns. A thread keeps its columns' coefficients."""
    size, options = tuned(name)
    width = math.prod(x.shape[1:])
    block = block_for(width, most=32 * options["num_warps"] * (4 if terms <= 9 else 1))
    return width, size // block, block, options


@replayed
def chebyshev_kan(x: Tensor, coeffs: Tensor) -> Tensor:
    y = scratch(x, *x.shape, dtype=x.dtype)
    width, rows, block, options = _tile("chebyshev_kan", x, len(coeffs))
    grid = (cdiv(len(x), rows) * cdiv(width, block),)
    launch(_kan_kernel, grid, x, coeffs, y, len(x), width, len(coeffs), rows, block, **options)
    return y


def kan_gradients(grad: Tensor, x: Tensor, coeffs: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and partial sums for that of `coeffs`."""
    width, rows, block, options = _tile("chebyshev_kan_backward", x, len(coeffs))
    shares = count_shares(cdiv(len(x), 4 * rows), cdiv(width, block))
    x_grad, partials = scratch(x, *x.shape, dtype=x.dtype), scratch(x, shares, *coeffs.shape)
    launch(
        _kan_backward_kernel, (cdiv(width, block), shares),
        grad, x, coeffs, x_grad, partials, len(x), width, len(coeffs), rows, block, **options,
    )  # fmt: skip
    return x_grad, partials


@replayed
def chebyshev_kan_backward(grad: Tensor, x: Tensor, coeffs: Tensor) -> tuple[Tensor, Tensor]:
    x_grad, partials = kan_gradients(grad, x, coeffs)
    return x_grad, sum_partials([partials], [coeffs])[0]
