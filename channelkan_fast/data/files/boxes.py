"""Cutting a large array into boxes that fit in memory."""

import math
from collections.abc import Sequence
from itertools import product

Box = tuple[slice, ...]

MAPPED_BYTES = 2**26


def boxes(shape: Sequence[int], most: int, unit: Sequence[int] | None = None) -> list[Box]:
    """Covers `shape` with boxes of whole `unit`s, of up to `most` elements where a unit allows.

    The last axis fills first, so without a `unit` each box is one run in row-major order.

    >>> boxes((2, 3), 4)
    [(slice(0, 1, None), slice(0, 3, None)), (slice(1, 2, None), slice(0, 3, None))]
    """
    sides = [min(pair) for pair in zip(shape, unit or [1] * len(shape), strict=True)]
    for axis in reversed(range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(1, most // math.prod(sides)))
        if sides[axis] < shape[axis]:
            break
    return _cut(shape, sides)


def mapped_pieces(shape: Sequence[int], strides: Sequence[int]) -> list[Box]:
    """Covers a view of a mapped file with boxes that each span a bounded stretch of the file.

    The kernel maps megabytes around each byte that is touched, and they count as resident. So the
    file is mapped anew for each piece.
    """
    pairs = zip(shape, strides, strict=True)
    return _cut(shape, [max(1, min(size, MAPPED_BYTES // (stride or 1))) for size, stride in pairs])


def _cut(shape: Sequence[int], sides: Sequence[int]) -> list[Box]:
    cuts = [
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    ]
    return list(product(*cuts))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)
