# ruff: noqa: UP040 (Triton hashes the globals that a kernel names, and takes classes alone)
"""What an argument of a kernel or a device function holds.

Triton takes a name such as `int` or `float` as an order to convert, and ignores these. It also
evaluates annotations, so one with `| None` must be a string.
"""

from typing import TypeAlias

import triton.language as tl

Pointer: TypeAlias = tl.tensor  # one address, or a tile of them
Scalar: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor
Pointers: TypeAlias = tl.tuple
Scalars: TypeAlias = tl.tuple
Tiles: TypeAlias = tl.tuple
Complex: TypeAlias = tl.tuple  # a real and an imaginary tile
