"""The dense Chebyshev layer: the basis is made in registers and contracted on the tensor cores."""

import math

import triton
import triton.language as tl
from torch import Tensor

from .chebyshev import advance, first_kind, tanh
from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import HOPPER, await_inputs, cdiv, generation, launch, scratch, tuned
from .partial_sums import count_shares, sum_partials
from .pieces import PIECES_OF, load_pieces, multiply, pack, split, transposed
from .replay import replayed

# The side of a tile, and the multiple to which the packed operands are padded.
_SIDE = tl.constexpr(64)


@triton.jit
def _padded(size: Scalar) -> Scalar:
    return tl.cdiv(tl.cast(size, tl.int64), _SIDE) * _SIDE


@triton.jit
def _span(tile: Scalar, SIZE: tl.constexpr) -> Tile:
    return tl.cast(tile, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _packed_tile(
    packed: Pointer, plane: Scalar, row: Tile, column: Tile, rows: Scalar, columns: Scalar,
    PIECES: tl.constexpr,
) -> Tiles:  # fmt: skip
    size = _padded(rows) * _padded(columns)
    at = plane * PIECES * size + row[:, None] * _padded(columns) + column[None, :]
    return load_pieces(packed + at, size, None, PIECES)


@triton.jit(do_not_specialize=["batch"])
def _linear_kernel(
    x: Pointer, weights: Pointer, y: Pointer, batch: Scalar, inputs: Scalar, outputs: Scalar,
    terms: Scalar, BASIS: tl.constexpr, WEIGHT: tl.constexpr, WIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    across = tl.cdiv(outputs, WIDE)
    row, output = _span(tl.program_id(0) // across, _SIDE), _span(tl.program_id(0) % across, WIDE)
    row_live = (row < batch)[:, None]
    total = tl.zeros((_SIDE, WIDE), tl.float32)
    for tile in range(tl.cdiv(inputs, DEPTH)):
        inner = _span(tile, DEPTH)
        at = row[:, None] * inputs + inner[None, :]
        t, _ = tanh(tl.load(x + at, row_live & (inner < inputs)[None, :], 0.0).to(tl.float32))
        term, previous = first_kind(t)
        for m in range(terms):
            weight = _packed_tile(weights, m, inner, output, inputs, outputs, WEIGHT)
            total += multiply(split(term, BASIS), weight)
            term, previous = advance(t, term, previous)
    at_output = row[:, None] * outputs + output[None, :]
    tl.store(y + at_output, total, row_live & (output < outputs)[None, :])


@triton.jit(do_not_specialize=["batch"])
def _linear_input_gradient_kernel(
    x: Pointer, grad: Pointer, weights: Pointer, x_grad: Pointer, batch: Scalar, inputs: Scalar,
    outputs: Scalar, terms: Scalar, GRAD: tl.constexpr, WEIGHT: tl.constexpr, WIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    across = tl.cdiv(inputs, WIDE)
    row, inner = _span(tl.program_id(0) // across, _SIDE), _span(tl.program_id(0) % across, WIDE)
    at = row[:, None] * inputs + inner[None, :]
    live = (row < batch)[:, None] & (inner < inputs)[None, :]
    t, _ = tanh(tl.load(x + at, live, 0.0).to(tl.float32))
    # Clenshaw's backward recurrence for the sum of m U_(m-1) a_m needs no tile for the basis.
    slope, later = tl.zeros(t.shape, tl.float32), tl.zeros(t.shape, tl.float32)
    for done in range(terms - 1):
        m = terms - 1 - done
        slope, later = advance(t, slope, later)
        for tile in range(tl.cdiv(outputs, DEPTH)):
            output = _span(tile, DEPTH)
            g = _packed_tile(grad, 0, row, output, batch, outputs, GRAD)
            weight = _packed_tile(weights, m, inner, output, inputs, outputs, WEIGHT)
            slope += m * multiply(g, transposed(weight))
    # Loading x again frees a tile's worth of registers during the loop.
    _, tanh_slope = tanh(tl.load(x + at, live, 0.0, eviction_policy="evict_first").to(tl.float32))
    tl.store(x_grad + at, slope * tanh_slope, live)


@triton.jit(do_not_specialize=["batch"])
def _linear_weight_gradient_kernel(
    x: Pointer, grad: Pointer, partials: Pointer, batch: Scalar, inputs: Scalar, outputs: Scalar,
    TERMS: tl.constexpr, BASIS: tl.constexpr, GRAD: tl.constexpr, WIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    m, block = tl.program_id(0) % TERMS, tl.program_id(0) // TERMS
    across, share = tl.cdiv(outputs, WIDE), tl.program_id(1)
    inner, output = _span(block // across, _SIDE), _span(block % across, WIDE)
    inner_live = (inner < inputs)[:, None]
    total = tl.zeros((_SIDE, WIDE), tl.float32)
    for tile in range(share, tl.cdiv(batch, DEPTH), tl.num_programs(1)):
        row = _span(tile, DEPTH)
        at = row[None, :] * inputs + inner[:, None]
        t, _ = tanh(tl.load(x + at, inner_live & (row < batch)[None, :], 0.0).to(tl.float32))
        g = _packed_tile(grad, 0, row, output, batch, outputs, GRAD)
        term, previous = first_kind(t)
        wanted = term
        for degree in tl.static_range(1, TERMS):
            term, previous = advance(t, term, previous)
            wanted = tl.where(m == degree, term, wanted)
        total += multiply(split(wanted, BASIS), g)
    at_share = ((share.to(tl.int64) * inputs + inner[:, None]) * outputs + output[None, :]) * TERMS
    tl.store(partials + at_share + m, total, inner_live & (output < outputs)[None, :])


def _packed_weights(coeffs: Tensor) -> Tensor:
    # An fp32 x may come with float64 coefficients, which three pieces hold to fp32's precision.
    return pack(coeffs.permute(2, 0, 1), PIECES_OF.get(coeffs.dtype, 3), _SIDE.value)


def _basis_pieces(result: Tensor) -> int:
    """Two pieces are far finer than the rounding of a 16-bit result."""
    return 2 if result.element_size() == 2 else 3


def _widest() -> int:
    """Hopper's products read an operand from shared memory, which leaves more registers."""
    return 128 if generation() == HOPPER else 64


def _wide(outputs: int) -> int:
    return _SIDE.value if cdiv(outputs, _SIDE.value) % 2 else _widest()


@replayed
def chebyshev_linear(x: Tensor, coeffs: Tensor) -> Tensor:
    batch, outputs = math.prod(x.shape[:-1]), coeffs.shape[1]
    y, weights = scratch(x, *x.shape[:-1], outputs, dtype=x.dtype), _packed_weights(coeffs)
    (depth, options), wide = tuned("chebyshev_linear"), _wide(outputs)
    launch(
        _linear_kernel, (cdiv(batch, _SIDE.value) * cdiv(outputs, wide),),
        x, weights, y, batch, *coeffs.shape, _basis_pieces(y), weights.shape[1], wide, depth,
        **options,
    )  # fmt: skip
    return y


def _input_gradient(grad: Tensor, x: Tensor, coeffs: Tensor) -> Tensor:
    """From the output's gradient, packed."""
    batch, narrow, weights = math.prod(x.shape[:-1]), _widest() // 2, _packed_weights(coeffs)
    x_grad, (depth, options) = scratch(x, *x.shape, dtype=x.dtype), tuned("chebyshev_linear")
    launch(
        _linear_input_gradient_kernel, (cdiv(batch, _SIDE.value) * cdiv(len(coeffs), narrow),),
        x, grad, weights, x_grad, batch, *coeffs.shape, grad.shape[1], weights.shape[1],
        narrow, depth, **options,
    )  # fmt: skip
    return x_grad


@replayed
def chebyshev_linear_backward(
    grad: Tensor, x: Tensor, coeffs: Tensor, input_grad: bool
) -> list[Tensor]:
    batch, (inputs, outputs, terms), side = math.prod(x.shape[:-1]), coeffs.shape, _SIDE.value
    grad = pack(grad.view(1, batch, outputs), PIECES_OF[grad.dtype], side)
    x_grads = [_input_gradient(grad, x, coeffs)] if input_grad else []

    (depth, options), wide = tuned("chebyshev_linear"), _wide(outputs)
    blocks = terms * cdiv(inputs, side) * cdiv(outputs, wide)
    partials = scratch(x, count_shares(cdiv(batch, 4 * depth), blocks), *coeffs.shape)
    launch(
        _linear_weight_gradient_kernel, (blocks, len(partials)),
        x, grad, partials, batch, *coeffs.shape, _basis_pieces(coeffs), grad.shape[1], wide, depth,
        **options,
    )  # fmt: skip
    return x_grads + sum_partials([partials], [coeffs])
