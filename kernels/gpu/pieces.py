# mypy: disable-error-code="assignment"
"""Matrix products on the tensor cores, at the precision of fp32 or of bf16.

An fp32 number is the exact sum of three bf16 *pieces*. Six products of pieces give an fp32 product
to fp32's own rounding, and the tensor cores run them faster than the fp32 units run one. Two fp16
pieces, the *halves*, hold 22 bits and need only three products, but a power of two must first bring
the numbers into fp16's range. With one piece, the same code is a plain bf16 product. No kernel uses
TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import INTERPRETED, await_inputs, cdiv, launch, scratch

EXACT = tl.constexpr(3)
PIECES_OF = {torch.bfloat16: 1, torch.float16: 2, torch.float32: 3}
HALVES_PEAK = tl.constexpr(
    2.0**14
)  # a largest magnitude from this to twice this fills fp16's range
_INTERPRETED = tl.constexpr(INTERPRETED)


@triton.jit
def _narrowed(x: Tile, KIND: tl.constexpr) -> Tile:
    if _INTERPRETED or tl.bfloat16 != KIND:
        narrow = x.to(KIND)
    else:  # Triton would convert each number alone, on a unit with a quarter of the throughput
        pair: tl.constexpr = "cvt.rn.bf16x2.f32 $0, $2, $1;"
        narrow = tl.inline_asm_elementwise(pair, "=r,f,f", [x], tl.bfloat16, True, 2)
    return narrow


@triton.jit
def split(x: Tile, PIECES: tl.constexpr, KIND: tl.constexpr = tl.bfloat16) -> Tiles:
    """A tuple of narrow tiles, the largest first, that sum to the fp32 tile `x`."""
    pieces = ()
    for _ in tl.static_range(PIECES):
        piece = _narrowed(x, KIND)
        pieces += (piece,)
        x -= piece.to(tl.float32)
    return pieces


@triton.jit
def halves_gain(peak: Tile) -> tuple[Tile, Tile]:
    """The power of two that fits numbers of up to `peak` to fp16, and its inverse, the *unit*."""
    exponent = tl.maximum(peak.to(tl.int32, bitcast=True) >> 23 & 255, 15)
    gain, unit = (268 - exponent) << 23, (exponent - 14) << 23
    return gain.to(tl.float32, bitcast=True), unit.to(tl.float32, bitcast=True)


@triton.jit
def split_like(x: Tile, other: Tiles) -> tuple[Tiles, Tile]:
    """`x` in pieces of `other`'s kind, and each row's unit. No row depends on another."""
    unit = 1.0
    if other[0].dtype == tl.float16:
        gain, unit = halves_gain(tl.max(tl.abs(x), 1, keep_dims=True))
        x *= gain
    return split(x, len(other), other[0].dtype), unit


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
    pieces = split(x, PIECES, pointers.dtype.element_ty)
    for index in tl.static_range(PIECES):
        tl.store(pointers + index * stride, pieces[index], live)


@triton.jit
def operand(pointers: Pointer, stride: Scalar, PIECES: tl.constexpr, HELD: tl.constexpr) -> Tiles:
    """A matrix for `fetch`. One that is `HELD` is loaded now, and stays in shared memory."""
    pieces = ()
    for index in tl.static_range(PIECES):
        pieces += (tl.load(pointers + index * stride) if HELD else pointers + index * stride,)
    return pieces


@triton.jit
def fetch(matrix: Tiles) -> Tiles:
    pieces = ()
    for index in tl.static_range(len(matrix)):
        pieces += (tl.load(matrix[index]) if matrix[index].dtype.is_ptr() else matrix[index],)
    return pieces


@triton.jit
def dot(a: Tile, b: Tile, total: "Tile | None") -> Tile:
    """`total + a @ b` for narrow tiles; `total` may be None."""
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
    await_inputs()
    across = padded_columns // BLOCK
    tile, plane = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    row = (tile // across * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = (tile % across * BLOCK + tl.arange(0, BLOCK))[None, :]
    at = plane * plane_step + row * row_step + column * column_step
    x = tl.load(source + at, (row < rows) & (column < columns), 0.0).to(tl.float32)
    size = padded_rows.to(tl.int64) * padded_columns
    at = plane * PIECES * size + row * padded_columns + column
    store_pieces(packed + at, size, x, None, PIECES)


def pack(
    matrices: Tensor, pieces: int, multiple: int, kind: torch.dtype = torch.bfloat16
) -> Tensor:
    """Strided `[planes, R, C]` as `[planes, pieces, R', C']`, zero-padded to a `multiple`."""
    planes, rows, columns = matrices.shape
    padded = [cdiv(size, multiple) * multiple for size in (rows, columns)]
    packed = scratch(matrices, planes, pieces, *padded, dtype=kind)
    block = min(multiple, 64)
    launch(
        _pack_kernel, (padded[0] * padded[1] // block**2, planes),
        matrices, packed, rows, columns, *padded, *matrices.stride(), pieces, block,
    )  # fmt: skip
    return packed
