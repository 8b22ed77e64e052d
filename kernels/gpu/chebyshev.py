"""tanh and the Chebyshev recurrence, shared by the element-wise and the dense layer."""

import triton
import triton.language as tl

from .kinds import Tile


@triton.jit
def tanh(x: Tile) -> tuple[Tile, Tile]:
    """tanh x and its slope, each accurate near zero and near saturation."""
    decay = tl.exp2(tl.abs(x) * -2.8853900817779268)  # exp(-2|x|)
    inverse = tl.rsqrt((1.0 + decay) * (1.0 + decay))  # a division would also check its range
    far = (1.0 - decay) * inverse
    s = x * x
    near = x + x * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
    return tl.where(s < 0.09, near, tl.where(x < 0, -far, far)), 4.0 * decay * inverse * inverse


@triton.jit
def advance(t: Tile, current: Tile, previous: Tile) -> tuple[Tile, Tile]:
    """One step of the recurrence that Chebyshev polynomials of both kinds follow.

    `previous` is carried negated: Triton doesn't prefetch in a loop that hands a value on as it is.
    """
    return 2.0 * t * current + previous, current * -1.0


@triton.jit
def first_kind(t: Tile) -> tuple[Tile, Tile]:
    """T_0 and T_-1, to `advance` from."""
    return tl.full(t.shape, 1.0, tl.float32), -t


@triton.jit
def second_kind(t: Tile) -> tuple[Tile, Tile]:
    """U_0 and U_-1, to `advance` from. The slope of T_m is m U_(m-1)."""
    return tl.full(t.shape, 1.0, tl.float32), tl.full(t.shape, 0.0, tl.float32)
