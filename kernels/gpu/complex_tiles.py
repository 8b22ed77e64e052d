# mypy: disable-error-code="assignment"
"""Complex tiles, as pairs of real ones. In memory, a complex number is one 64-bit word."""

import triton
import triton.language as tl

from .kinds import Complex, Pointer, Scalar, Tile
from .numerics import unit_root
from .pieces import multiply, split

FINEST_TURN = tl.constexpr(2**24)
RADIAN = tl.constexpr(0.15915494309189535)  # in cycles


@triton.jit
def words(floats: Pointer) -> Pointer:
    return floats.to(tl.pointer_type(tl.int64), bitcast=True)


@triton.jit
def read(at: Pointer, live: "Tile | None" = None) -> Complex:
    word = tl.load(at, live, None if live is None else 0)
    low, high = word.to(tl.int32), (word >> 32).to(tl.int32)
    return low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True)


@triton.jit
def write(at: Pointer, z: Complex, live: "Tile | None" = None) -> None:
    low, high = z[0].to(tl.uint32, bitcast=True), z[1].to(tl.uint32, bitcast=True)
    tl.store(at, low.to(tl.int64) | high.to(tl.int64) << 32, live)


@triton.jit
def plus(a: Complex, b: Complex) -> Complex:
    return a[0] + b[0], a[1] + b[1]


@triton.jit
def minus(a: Complex, b: Complex) -> Complex:
    return a[0] - b[0], a[1] - b[1]


@triton.jit
def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@triton.jit
def scaled(z: Complex, factor: Tile) -> Complex:
    return z[0] * factor, z[1] * factor


@triton.jit
def conjugate(z: Complex) -> Complex:
    return z[0], -z[1]


@triton.jit
def power(z: Complex) -> Tile:
    return z[0] * z[0] + z[1] * z[1]


@triton.jit
def direction(z: Complex) -> Complex:
    """`z` at unit size; zero for zero."""
    return scaled(z, tl.where(power(z) > 0, tl.rsqrt(power(z)), 0.0))


@triton.jit
def only(live: Tile, z: Complex) -> Complex:
    return tl.where(live, z[0], 0.0), tl.where(live, z[1], 0.0)


@triton.jit
def total(z: Complex, AXIS: tl.constexpr) -> Complex:
    return tl.sum(z[0], AXIS), tl.sum(z[1], AXIS)


@triton.jit
def along(z: Complex, AXIS: tl.constexpr) -> Complex:
    """`z` with a new axis, along which it is the same."""
    return tl.expand_dims(z[0], AXIS), tl.expand_dims(z[1], AXIS)


@triton.jit
def turn(cycles: Tile) -> Complex:
    """exp(2 pi j `cycles`)."""
    return unit_root(((cycles - tl.floor(cycles)) * FINEST_TURN).to(tl.int32), FINEST_TURN)


@triton.jit
def product(
    left: Pointer, left_step: Scalar, right: Pointer, right_step: Scalar, depth: Scalar,
    LEFT_SIGN: tl.constexpr = 1, RIGHT_SIGN: tl.constexpr = 1,
) -> Complex:  # fmt: skip
    """The matrix product of the rows that start at `left` and the columns that start at `right`.

    A sign of -1 conjugates that side. At these sizes the fp32 units beat splitting into pieces.
    """
    real = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
    imag = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
    for first in tl.range(0, depth, 16, num_stages=1):
        inner = first + tl.arange(0, 16)
        a, b = read(left[:, None] + inner[None, :] * left_step, inner[None, :] < depth)
        c, d = read(right[None, :] + inner[:, None] * right_step, inner[:, None] < depth)
        # Each run is summed from zero, which loses less than one long sum.
        real += tl.dot(a, c, None, "ieee") - tl.dot(b, d, None, "ieee") * (LEFT_SIGN * RIGHT_SIGN)
        imag += tl.dot(a, d, None, "ieee") * RIGHT_SIGN + tl.dot(b, c, None, "ieee") * LEFT_SIGN
    return real, imag


@triton.jit
def store_gram(
    gram: Pointer, PITCH: tl.constexpr, rows: Pointer, ROWS: tl.constexpr, row_step: Scalar,
    count: Scalar, stride: Scalar, RUN: tl.constexpr, run_step: Scalar, factor: Scalar,
    ridge: Scalar,
) -> None:  # fmt: skip
    """Stores `factor` X X' + `ridge` I. A row of X is `count` numbers within fp16's range.

    They are every `stride`-th of some runs of `RUN`. Each of eight warps sums a share of them.
    """
    share = tl.arange(0, 8)[:, None, None] * 16
    for top in tl.range(0, ROWS, 16, num_stages=1, disable_licm=True):
        for side in tl.range(top, ROWS, 16, num_stages=1, disable_licm=True):
            row, column = top + tl.arange(0, 16), side + tl.arange(0, 16)
            left = rows + tl.minimum(row, ROWS - 1)[None, :, None] * row_step
            right = rows + tl.minimum(column, ROWS - 1)[None, :, None] * row_step
            real, imag = tl.zeros((8, 16, 16), tl.float32), tl.zeros((8, 16, 16), tl.float32)
            for first in tl.range(0, count, 128, num_stages=1):
                inner = first + share + tl.arange(0, 16)[None, None, :]
                at = inner * stride // RUN * run_step + inner * stride % RUN
                a, b = read(left + at, inner < count)
                c, d = read(right + at, inner < count)
                a, b = split(a, 2, tl.float16), split(b, 2, tl.float16)
                c = split(tl.permute(c, (0, 2, 1)), 2, tl.float16)
                d = split(tl.permute(d, (0, 2, 1)), 2, tl.float16)
                real += multiply(a, c) + multiply(b, d)
                imag += multiply(b, c) - multiply(a, d)
            sums = scaled(total((real, imag), 0), factor)
            sums = sums[0] + tl.where(row[:, None] == column[None, :], ridge, 0.0), sums[1]
            write(gram + row[:, None] * PITCH + column[None, :], sums)
            if side > top:
                write(gram + row[:, None] + column[None, :] * PITCH, conjugate(sums))
    tl.debug_barrier()


@triton.jit
def phase(z: Complex) -> Tile:
    """The angle of `z` in cycles, from -1/2 to 1/2; zero for zero."""
    size = tl.abs(z[0]) + tl.abs(z[1])
    rough = tl.where(z[1] < 0, -0.25, 0.25) * (1 - z[0] / size)
    real, imag = times(z, turn(-rough))
    tangent = imag / real  # of what is left, which is under 0.08
    left = tangent * (1 - tangent * tangent * (1 / 3 - tangent * tangent / 5))
    return tl.where(size == 0, 0.0, rough + left * RADIAN)
