"""Cutting a large array into boxes that fit in memory."""

import math
from collections.abc import Sequence
from itertools import product

Box = tuple[slice, ...]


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
    cuts = [
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    ]
    return list(product(*cuts))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)
