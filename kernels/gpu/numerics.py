"""Small device functions that several kernels share."""

import triton
import triton.language as tl

from .kinds import Pointer, Scalar, Scalars, Tile


@triton.jit
def pick(options: Scalars, index: Tile) -> Tile:
    """`options[index]` for a tuple and a run-time index."""
    chosen = options[0]
    for position in tl.static_range(1, len(options)):
        chosen = tl.where(index == position, options[position], chosen)
    return chosen


@triton.jit
def side_by_side(left: Tile, right: Tile) -> Tile:
    return tl.reshape(
        tl.permute(tl.join(left, right), (0, 2, 1)), (left.shape[0], 2 * left.shape[1])
    )


@triton.jit
def sides(tile: Tile) -> tuple[Tile, Tile]:
    """Undoes `side_by_side`."""
    return tl.split(tl.permute(tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2)), (0, 2, 1)))


@triton.jit
def stacked(top: Tile, bottom: Tile) -> Tile:
    return tl.reshape(tl.permute(tl.join(top, bottom), (2, 0, 1)), (2 * top.shape[0], top.shape[1]))


@triton.jit
def unit_root(turns: Tile, PERIOD: tl.constexpr) -> tuple[Tile, Tile]:
    """The cosine and sine of 2 pi `turns` / `PERIOD`, for whole `turns` from 0 up.

    The angle is reduced in integers, so quarter turns are exact. `tl.cos` would bring float64
    instructions and a stack frame with it.
    """
    turns %= PERIOD
    quarter = (8 * turns + PERIOD) // (2 * PERIOD)
    angle = (4 * turns - quarter * PERIOD).to(tl.float32) * (1.5707963267948966 / PERIOD)
    s = angle * angle
    cosine = 1.0 + s * (-1 / 2 + s * (1 / 24 + s * (-1 / 720 + s * (1 / 40320 - s / 3628800))))
    sine = angle + angle * s * (-1 / 6 + s * (1 / 120 + s * (-1 / 5040 + s * (1 / 362880))))
    odd, sign = quarter % 2 == 1, tl.where(quarter % 4 < 2, 1.0, -1.0)
    return sign * tl.where(odd, -sine, cosine), sign * tl.where(odd, cosine, sine)


@triton.jit
def inverse_power_of_two(size: Tile) -> Tile:
    """The power of two that brings `size` near 1. It is finite for zero too."""
    exponent = tl.minimum(size.to(tl.int32, bitcast=True) & 0x7F800000, 0x7E800000)
    return (0x7F000000 - exponent).to(tl.float32, bitcast=True)


@triton.jit
def _peaks(starts: Pointer, live: Tile, count: Scalar, BLOCK: tl.constexpr) -> Tile:
    offset = tl.arange(0, BLOCK)[None, :]
    largest = tl.zeros((starts.shape[0], BLOCK), tl.float32)
    for first in range(0, count, BLOCK):
        wanted = live[:, None] & (first + offset < count)
        values = tl.load(starts[:, None] + first + offset, wanted, 0.0).to(tl.float32)
        largest = tl.maximum(largest, tl.abs(values))
    return tl.max(largest, 1)


@triton.jit
def peak(start: Pointer, count: Scalar, BLOCK: tl.constexpr) -> Scalar:
    """The largest magnitude among `count` numbers."""
    only = tl.zeros((1,), tl.int32)
    return tl.sum(_peaks(start + only, only == 0, count, BLOCK))


@triton.jit
def norms(starts: Pointer, live: Tile, count: Scalar, BLOCK: tl.constexpr) -> Tile:
    """The Euclidean norm of the `count` numbers from each of `starts`, at any amplitude."""
    offset = tl.arange(0, BLOCK)[None, :]
    gain = inverse_power_of_two(_peaks(starts, live, count, BLOCK))
    energy = tl.zeros((starts.shape[0], BLOCK), tl.float32)
    for first in range(0, count, BLOCK):
        wanted = live[:, None] & (first + offset < count)
        scaled = tl.load(starts[:, None] + first + offset, wanted, 0.0) * gain[:, None]
        energy += scaled * scaled
    return tl.sqrt(tl.sum(energy, 1)) / gain


@triton.jit
def norm(start: Pointer, count: Scalar, BLOCK: tl.constexpr) -> Scalar:
    """`norms` for one run of numbers."""
    only = tl.zeros((1,), tl.int32)
    return tl.sum(norms(start + only, only == 0, count, BLOCK))
