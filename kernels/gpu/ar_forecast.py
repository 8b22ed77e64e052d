# mypy: disable-error-code="assignment, misc"
"""The array forecast: for each delay tap, a covariance, a few small solves and their use.

A program is one warp, and takes one tap of one user at a time. The sums along the covariance's
diagonals need it shifted, so it passes through a scratch area that is the program's own and stays
in the cache.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import FULL_GRID, await_inputs, block_for, cdiv, launch, scratch, tuned
from .numerics import norm, norms, stacked
from .pieces import EXACT, multiply, split, transposed
from .replay import replayed
from .subcarrier_dft import MOST_SUBCARRIERS, dft_table, from_taps, to_taps

_RIDGE_PER_ANTENNA = tl.constexpr(1 / 32)
_SIDE = tl.constexpr(16)  # of a covariance block; also the highest order
_AHEAD = tl.constexpr(4)  # horizon steps that are solved side by side
_MOST_SCRATCH = 2**23


@triton.jit
def _series(
    tap: Pointer, antenna: Tile, step: Tile, antennas: Scalar, K: tl.constexpr, STEPS: tl.constexpr
) -> tuple[Tile, Tile]:
    """The real and imaginary parts of G, each `[antennas, steps]`."""
    at = tap + antenna.to(tl.int64)[:, None] * (2 * K * STEPS) + step[None, :]
    live = (antenna < antennas)[:, None] & (step < STEPS)[None, :]
    return tl.load(at, live, 0.0), tl.load(at + STEPS, live, 0.0)


@triton.jit
def _store_covariance(
    tap: Pointer, gain: Scalar, antennas: Scalar, covariance: Pointer, K: tl.constexpr,
    STEPS: tl.constexpr, ANTENNAS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes G^H G as `[column, row]`, each complex number in one 64-bit word."""
    BLOCKS: tl.constexpr = (STEPS + 15) // 16
    for block in range(BLOCKS * BLOCKS):
        column = tl.arange(0, _SIDE) + block // BLOCKS * _SIDE
        row = tl.arange(0, _SIDE) + block % BLOCKS * _SIDE
        real, imag = tl.zeros((_SIDE, _SIDE), tl.float32), tl.zeros((_SIDE, _SIDE), tl.float32)
        for first in range(0, antennas, ANTENNAS):
            antenna = first + tl.arange(0, ANTENNAS)
            a, b = _series(tap, antenna, column, antennas, K, STEPS)
            c, d = a, b
            if BLOCKS > 1:
                c, d = _series(tap, antenna, row, antennas, K, STEPS)
            left_real, left_imag = split(a * gain, EXACT), split(b * gain, EXACT)
            left_real, left_imag = transposed(left_real), transposed(left_imag)
            right_real, right_imag = split(c * gain, EXACT), split(d * gain, EXACT)
            real += multiply(left_real, right_real) + multiply(left_imag, right_imag)
            imag += multiply(left_imag, right_real) - multiply(left_real, right_imag)
        low, high = real.to(tl.uint32, bitcast=True), imag.to(tl.uint32, bitcast=True)
        word = low.to(tl.int64) | high.to(tl.int64) << 32
        live = (column < STEPS)[:, None] & (row < STEPS)[None, :]
        tl.store(covariance + column[:, None] * STEPS + row[None, :], word, live)


@triton.jit
def _complex(word: Tile) -> tuple[Tile, Tile]:
    low, high = word.to(tl.int32), (word >> 32).to(tl.int32)
    return low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True)


@triton.jit
def _normal_equations(
    covariance: Pointer, ahead: Tile, ridge: Scalar, STEPS: tl.constexpr, ORDER: tl.constexpr
) -> tuple[Tiles, Tiles]:
    """The columns of each system, with its right-hand side last: tiles `[systems, rows]`."""
    row = tl.arange(0, _SIDE)[None, :]
    zero = tl.zeros((ahead.shape[0], _SIDE), tl.float32)
    real, imag = (), ()
    for j in tl.static_range(ORDER + 1):
        real += (zero + tl.where((row == j) & (j < ORDER), ridge, 0.0),)
        imag += (zero,)
    for shift in range(STEPS - ORDER):
        # Spare rows and systems read a live one's numbers, which saves masking each load.
        reach = tl.minimum(ORDER + ahead, STEPS - 1 - shift)
        weight = tl.where((row < ORDER) & (reach == ORDER + ahead), 1.0, 0.0)
        corner = tl.minimum(row, ORDER - 1) + shift * (STEPS + 1)
        new_real, new_imag = (), ()
        for j in tl.static_range(ORDER + 1):
            at = corner + (j if j < ORDER else reach) * STEPS
            a, b = _complex(tl.load(covariance + at))
            c, d = _complex(tl.load(covariance + (STEPS * STEPS - 1) - at))
            new_real += (real[j] + weight * (a + c),)
            new_imag += (imag[j] + weight * (b - d),)
        real, imag = new_real, new_imag
    return real, imag


@triton.jit
def _solve(real: Tiles, imag: Tiles) -> tuple[Tile, Tile]:
    """Gauss-Jordan elimination, a row in each lane. Positive definite systems need no swaps."""
    ORDER: tl.constexpr = len(real) - 1
    row = tl.arange(0, _SIDE)[None, :]
    # Each row is divided by its pivot at the end.
    own_real, own_imag = tl.zeros(real[0].shape, tl.float32), tl.zeros(real[0].shape, tl.float32)
    for pivot in tl.static_range(ORDER):
        lane = tl.full(own_real.shape, pivot, tl.int32)
        # Rounding gives a pivot an imaginary part. Ignoring it would amplify it at every step.
        pivot_real, pivot_imag = tl.gather(real[0], lane, 1), tl.gather(imag[0], lane, 1)
        inverse = 1.0 / (pivot_real * pivot_real + pivot_imag * pivot_imag)
        inverse_real, inverse_imag = pivot_real * inverse, -pivot_imag * inverse
        own_real = tl.where(row == pivot, inverse_real, own_real)
        own_imag = tl.where(row == pivot, inverse_imag, own_imag)
        factor_real = tl.where(row == pivot, 0.0, real[0] * inverse_real - imag[0] * inverse_imag)
        factor_imag = tl.where(row == pivot, 0.0, real[0] * inverse_imag + imag[0] * inverse_real)
        # The finished column drops out, so the next pivot's comes first.
        new_real, new_imag = (), ()
        for j in tl.static_range(1, len(real)):
            top_real, top_imag = tl.gather(real[j], lane, 1), tl.gather(imag[j], lane, 1)
            new_real += (real[j] - factor_real * top_real + factor_imag * top_imag,)
            new_imag += (imag[j] - factor_real * top_imag - factor_imag * top_real,)
        real, imag = new_real, new_imag
    return real[0] * own_real - imag[0] * own_imag, real[0] * own_imag + imag[0] * own_real


@triton.jit
def _extrapolate(
    tap: Pointer, solved_real: Tile, solved_imag: Tile, first_ahead: Scalar, antennas: Scalar,
    K: tl.constexpr, STEPS: tl.constexpr, HORIZON: tl.constexpr, ORDER: tl.constexpr,
    ANTENNAS: tl.constexpr,
) -> None:  # fmt: skip
    """Applies the solutions to every antenna's last steps, and writes over its first ones."""
    for_real = split(tl.trans(stacked(solved_real, solved_imag)), EXACT)
    for_imag = split(tl.trans(stacked(-solved_imag, solved_real)), EXACT)
    column = tl.arange(0, 2 * _AHEAD)[None, :]
    ahead = first_ahead + column % _AHEAD
    for first in range(0, antennas, ANTENNAS):
        antenna = first + tl.arange(0, ANTENNAS)
        real, imag = _series(tap, antenna, tl.arange(0, _SIDE) + STEPS - ORDER, antennas, K, STEPS)
        forecast = multiply(split(real, EXACT), for_real) + multiply(split(imag, EXACT), for_imag)
        at = antenna.to(tl.int64)[:, None] * (2 * K * STEPS) + column // _AHEAD * STEPS + ahead
        tl.store(tap + at, forecast, (antenna < antennas)[:, None] & (ahead < HORIZON))


@triton.jit(do_not_specialize=["users"])
def _forecast_kernel(
    planes: Pointer, row_norms: Pointer, workspace: Pointer, users: Scalar, antennas: Scalar,
    K: tl.constexpr, STEPS: tl.constexpr, HORIZON: tl.constexpr, ORDER: tl.constexpr,
    ANTENNAS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    covariance = workspace + tl.program_id(0) * STEPS * STEPS
    for item in tl.range(tl.program_id(0), users * K, tl.num_programs(0), disable_licm=True):
        index = tl.cast(item, tl.int64)
        first_link = index // K * antennas
        tap = planes + (first_link * K + index % K) * 2 * STEPS
        size = norm(row_norms + first_link * STEPS, antennas * STEPS, 512)
        gain = tl.where(size == 0, 0.0, tl.sqrt(antennas * (1.0 * STEPS * K)) / size)
        _store_covariance(tap, gain, antennas, covariance, K, STEPS, ANTENNAS)
        tl.debug_barrier()
        for first_ahead in range(0, HORIZON, _AHEAD):
            ahead, ridge = (
                first_ahead + tl.arange(0, _AHEAD)[:, None],
                antennas * _RIDGE_PER_ANTENNA,
            )
            real, imag = _normal_equations(covariance, ahead, ridge, STEPS, ORDER)
            solved_real, solved_imag = _solve(real, imag)
            _extrapolate(
                tap, solved_real, solved_imag, first_ahead, antennas, K, STEPS, HORIZON, ORDER,
                ANTENNAS,
            )  # fmt: skip
        tl.debug_barrier()


def _forecast(planes: Tensor, row_norms: Tensor, antennas: int, horizon: int, order: int) -> None:
    links, subcarriers, _, steps = planes.shape
    (block, options), users = tuned("ar_forecast"), links // antennas
    programs = min(users * subcarriers, 16 * FULL_GRID, _MOST_SCRATCH // steps**2)
    workspace = scratch(planes, programs, steps, steps, dtype=torch.int64)
    launch(
        _forecast_kernel, (programs,),
        planes, row_norms, workspace, users, antennas, subcarriers, steps, horizon, order, block,
        **options,
    )  # fmt: skip


def forecast_taps(history: Tensor, table: Tensor, horizon: int, order: int) -> Tensor:
    """The taps of pairs `[..., A, T, K, 2]` as planes, whose first steps then hold the forecast.

    The forecast never reads those steps again, since the order is at most T - P.
    """
    links = history.view(-1, *history.shape[-3:])
    row_norms = scratch(links, *links.shape[:2])
    planes = to_taps(links, table, row_norms)
    _forecast(planes, row_norms, history.shape[-4], horizon, order)
    return planes


@triton.jit(do_not_specialize=["rows"])
def _row_norms_kernel(
    x: Pointer, row_norms: Pointer, rows: Scalar, width: Scalar, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tl.store(row_norms + row, norms(x + row * width, row < rows, width, BLOCK), row < rows)


def _by_fft(history: Tensor, horizon: int, order: int) -> Tensor:
    *_, antennas, steps, subcarriers, _ = history.shape
    links = torch.view_as_complex(history.view(-1, steps, subcarriers, 2))
    planes = torch.view_as_real(torch.fft.ifft(links, norm="ortho")).movedim(1, -1).contiguous()
    row_norms = scratch(planes, len(links), steps)
    rows, block = row_norms.numel(), block_for(2 * subcarriers, most=2048)
    grid = (cdiv(rows, 2048 // block),)
    launch(_row_norms_kernel, grid, history, row_norms, rows, 2 * subcarriers, 2048 // block, block)
    _forecast(planes, row_norms, antennas, horizon, order)
    taps = torch.view_as_complex(planes[..., :horizon].movedim(-1, 1).contiguous())
    return torch.view_as_real(torch.fft.fft(taps, norm="ortho")).contiguous()


@replayed
def _by_products(history: Tensor, horizon: int, order: int) -> Tensor:
    table = dft_table(history, history.shape[-2])
    return from_taps(forecast_taps(history, table, horizon, order), horizon, table)


def ar_forecast(history: Tensor, horizon: int, order: int) -> Tensor:
    subcarriers = history.shape[-2]
    shape = (*history.shape[:-3], horizon, subcarriers, 2)
    if history.numel() == 0:  # torch.fft refuses an empty batch
        return scratch(history, *shape)
    forecast = _by_products if subcarriers <= MOST_SUBCARRIERS else _by_fft
    return forecast(history, horizon, order).view(shape)
