# mypy: disable-error-code="assignment"
"""Matrix products on the tensor cores, at the precision of fp32 or of bf16.

An fp32 number is the exact sum of three bf16 *pieces*. Six products of pieces give an fp32 product
to fp32's own rounding, and the tensor cores run them faster than the fp32 units run one. With one
piece, the same code is a plain bf16 product. No kernel uses TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import INTERPRETED, cdiv, launch, scratch

EXACT = tl.constexpr(3)
PIECES_OF = {torch.bfloat16: 1, torch.float16: 2, torch.float32: 3}
_INTERPRETED = tl.constexpr(INTERPRETED)


@triton.jit
def split(x: Tile, PIECES: tl.constexpr) -> Tiles:
    """A tuple of bf16 tiles, the largest first, that sum to the fp32 tile `x`."""
    pieces = ()
    for _ in tl.static_range(PIECES):
        piece = x.to(tl.bfloat16)
        pieces += (piece,)
        x -= piece.to(tl.float32)
    return pieces


@triton.jit
def transposed(pieces: Tiles) -> Tiles:
    flipped = ()
    for index in tl.static_range(len(pieces)):
        flipped += (tl.trans(pieces[index]),)
    return flipped


@triton.jit
def load_pieces(
    pointers: Pointer, stride: Scalar, live: "Tile | None", PIECES: tl.constexpr
) -> Tiles:
    """Pieces that lie `stride` apart. `live` is a mask, or None."""
    pieces = ()
    for index in tl.static_range(PIECES):
        pieces += (tl.load(pointers + index * stride, live, None if live is None else 0.0),)
    return pieces


@triton.jit
def store_pieces(
    pointers: Pointer, stride: Scalar, x: Tile, live: "Tile | None", PIECES: tl.constexpr
) -> None:
    pieces = split(x, PIECES)
    for index in tl.static_range(PIECES):
        tl.store(pointers + index * stride, pieces[index], live)


@triton.jit
def dot(a: Tile, b: Tile, total: "Tile | None") -> Tile:
    """`total + a @ b` for bf16 tiles; `total` may be None."""
    if _INTERPRETED:  # the interpreter would multiply bf16's bit patterns as integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total)


@triton.jit
def multiply(a: Tiles, b: Tiles) -> Tile:
    """The fp32 product of two tuples of pieces, less the terms below their joint precision.

    Tensor cores truncate as they add. So the small terms go first, and callers add the result to
    their running totals themselves.
    """
    ORDERS: tl.constexpr = len(a) if len(a) > len(b) else len(b)
    total = None
    for j in tl.static_range(len(b) - 1, -1, -1):
        for i in tl.static_range(len(a) - 1, -1, -1):
            if i + j < ORDERS:
                total = dot(a[i], b[j], total)
    return total


@triton.jit
def _pack_kernel(
    source: Pointer, packed: Pointer, rows: Scalar, columns: Scalar, padded_rows: Scalar,
    padded_columns: Scalar, plane_step: Scalar, row_step: Scalar, column_step: Scalar,
    PIECES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    across = padded_columns // BLOCK
    tile, plane = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    row = (tile // across * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = (tile % across * BLOCK + tl.arange(0, BLOCK))[None, :]
    at = plane * plane_step + row * row_step + column * column_step
    x = tl.load(source + at, (row < rows) & (column < columns), 0.0).to(tl.float32)
    size = padded_rows.to(tl.int64) * padded_columns
    at = plane * PIECES * size + row * padded_columns + column
    store_pieces(packed + at, size, x, None, PIECES)


def pack(matrices: Tensor, pieces: int, multiple: int) -> Tensor:
    """Strided `[planes, R, C]` as bf16 `[planes, pieces, R', C']`, zero-padded to a `multiple`."""
    planes, rows, columns = matrices.shape
    padded = [cdiv(size, multiple) * multiple for size in (rows, columns)]
    packed = scratch(matrices, planes, pieces, *padded, dtype=torch.bfloat16)
    block = min(multiple, 64)
    launch(
        _pack_kernel, (padded[0] * padded[1] // block**2, planes),
        matrices, packed, rows, columns, *padded, *matrices.stride(), pieces, block,
    )  # fmt: skip
    return packed
