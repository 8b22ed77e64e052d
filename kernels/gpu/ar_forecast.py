# mypy: disable-error-code="assignment, misc"
"""The array forecast: for each delay tap, a covariance, a few small solves and their use.

A program takes `TAPS` taps of one user at a time. The sums along the covariance's diagonals need
it shifted, so it passes through a scratch area that is the program's own and stays in the cache.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .kinds import Pointer, Scalar, Tile, Tiles
from .launch import FULL_GRID, block_for, cdiv, launch, scratch, tuned
from .numerics import norm, norms
from .pieces import EXACT, multiply, split

_RIDGE_PER_ANTENNA = tl.constexpr(1 / 32)
_SIDE = tl.constexpr(16)  # of a covariance block; also the highest order
_AHEAD = tl.constexpr(4)  # horizon steps that are solved side by side
_MOST_SCRATCH = 2**24


@triton.jit
def _antenna_block(
    taps: Pointer, antenna: Tile, step: Tile, tap_live: Tile, gain: Scalar, antennas: Scalar,
    STEPS: tl.constexpr, PITCH: tl.constexpr, K: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """The real and imaginary pieces of G, each `[taps, antennas, steps]`."""
    at = antenna.to(tl.int64)[:, None, None] * PITCH + step[None, :, None] * 2 * K
    live = (antenna < antennas)[:, None, None] & (step < STEPS)[None, :, None] & tap_live
    pairs = tl.load(taps + at, live, 0.0) * gain
    pairs = tl.reshape(pairs, (antenna.shape[0], _SIDE, taps.shape[2] // 2, 2))
    real, imag = tl.split(tl.permute(pairs, (2, 0, 1, 3)))
    return real, imag


@triton.jit
def _store_covariance(
    user: Pointer, first_tap: Scalar, gain: Scalar, antennas: Scalar, covariance: Pointer,
    STEPS: tl.constexpr, PITCH: tl.constexpr, K: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes G^H G as `[tap, real or imaginary, column, row]`."""
    BLOCKS: tl.constexpr = (STEPS + 15) // 16
    pair = 2 * first_tap + tl.arange(0, 2 * TAPS)[None, None, :]
    taps, tap_live = user + pair, pair < 2 * K
    for block in range(BLOCKS * BLOCKS):
        column = tl.arange(0, _SIDE) + block // BLOCKS * _SIDE
        row = tl.arange(0, _SIDE) + block % BLOCKS * _SIDE
        real = tl.zeros((TAPS, _SIDE, _SIDE), tl.float32)
        imag = tl.zeros((TAPS, _SIDE, _SIDE), tl.float32)
        for first in range(0, antennas, 16):
            antenna = first + tl.arange(0, 16)
            a, b = _antenna_block(taps, antenna, column, tap_live, gain, antennas, STEPS, PITCH, K)
            c, d = a, b
            if BLOCKS > 1:
                c, d = _antenna_block(taps, antenna, row, tap_live, gain, antennas, STEPS, PITCH, K)
            left_real = split(tl.permute(a, (0, 2, 1)), EXACT)
            left_imag = split(tl.permute(b, (0, 2, 1)), EXACT)
            right_real, right_imag = split(c, EXACT), split(d, EXACT)
            real += multiply(left_real, right_real) + multiply(left_imag, right_imag)
            imag += multiply(left_imag, right_real) - multiply(left_real, right_imag)
        plane = 2 * tl.arange(0, TAPS)[:, None, None]
        at = (plane * STEPS + column[None, :, None]) * STEPS + row[None, None, :]
        live = (column < STEPS)[None, :, None] & (row < STEPS)[None, None, :]
        tl.store(covariance + at, real, live)
        tl.store(covariance + at + STEPS * STEPS, imag, live)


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
        live = (row < ORDER) & (shift + ORDER + ahead < STEPS)
        at = row + shift * (STEPS + 1)
        forward, backward = covariance + at, covariance + (STEPS * STEPS - 1 - at)
        new_real, new_imag = (), ()
        for j in tl.static_range(ORDER + 1):
            new_real += (real[j] + tl.load(forward, live, 0.0) + tl.load(backward, live, 0.0),)
            forward_imag = tl.load(forward + STEPS * STEPS, live, 0.0)
            new_imag += (imag[j] + forward_imag - tl.load(backward + STEPS * STEPS, live, 0.0),)
            forward += (1 + ahead) * STEPS if j == ORDER - 1 else STEPS
            backward += -(1 + ahead) * STEPS if j == ORDER - 1 else -STEPS
        real, imag = new_real, new_imag
    return real, imag


@triton.jit
def _solve(real: Tiles, imag: Tiles) -> tuple[Tile, Tile]:
    """Gauss-Jordan elimination, a row in each lane. Positive definite systems need no swaps."""
    ORDER: tl.constexpr = len(real) - 1
    row = tl.arange(0, _SIDE)[None, :]
    # Each row is divided by its pivot at the end.
    own_real, own_imag = tl.zeros(real[0].shape, tl.float32), tl.zeros(real[0].shape, tl.float32)
    for pivot in range(ORDER):
        lane = tl.zeros(own_real.shape, tl.int32) + pivot
        # Rounding gives a pivot an imaginary part. Ignoring it would amplify it at every step.
        pivot_real, pivot_imag = tl.gather(real[0], lane, 1), tl.gather(imag[0], lane, 1)
        inverse = 1.0 / (pivot_real * pivot_real + pivot_imag * pivot_imag)
        inverse_real, inverse_imag = pivot_real * inverse, -pivot_imag * inverse
        own_real = tl.where(row == pivot, inverse_real, own_real)
        own_imag = tl.where(row == pivot, inverse_imag, own_imag)
        factor_real = tl.where(row == pivot, 0.0, real[0] * inverse_real - imag[0] * inverse_imag)
        factor_imag = tl.where(row == pivot, 0.0, real[0] * inverse_imag + imag[0] * inverse_real)
        # The finished column drops out, and the others move up, so the next pivot's comes first.
        new_real, new_imag = (), ()
        for j in tl.static_range(1, ORDER + 1):
            top_real, top_imag = tl.gather(real[j], lane, 1), tl.gather(imag[j], lane, 1)
            new_real += (real[j] - factor_real * top_real + factor_imag * top_imag,)
            new_imag += (imag[j] - factor_real * top_imag - factor_imag * top_real,)
        real, imag = new_real + (real[ORDER],), new_imag + (imag[ORDER],)  # noqa: RUF005
    return real[0] * own_real - imag[0] * own_imag, real[0] * own_imag + imag[0] * own_real


@triton.jit(do_not_specialize=["users"])
def _forecast_kernel(
    taps: Pointer, row_norms: Pointer, forecast: Pointer, workspace: Pointer, users: Scalar,
    antennas: Scalar, K: tl.constexpr, STEPS: tl.constexpr, HORIZON: tl.constexpr,
    ORDER: tl.constexpr, PITCH: tl.constexpr, FORECAST_PITCH: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    SYSTEMS: tl.constexpr = _AHEAD * TAPS
    GROUPS: tl.constexpr = (K + TAPS - 1) // TAPS
    solutions = workspace + tl.program_id(0) * 2 * (SYSTEMS * _SIDE + TAPS * STEPS * STEPS)
    covariance = solutions + 2 * SYSTEMS * _SIDE
    system = tl.arange(0, SYSTEMS)
    for item in range(tl.program_id(0), users * GROUPS, tl.num_programs(0)):
        first_link, first_tap = tl.cast(item // GROUPS, tl.int64) * antennas, item % GROUPS * TAPS
        user = taps + first_link * PITCH
        size = norm(row_norms + first_link * STEPS, antennas * STEPS, 512)
        gain = tl.where(size == 0, 0.0, tl.sqrt(antennas * (1.0 * STEPS * K)) / size)
        _store_covariance(user, first_tap, gain, antennas, covariance, STEPS, PITCH, K, TAPS)
        tl.debug_barrier()

        for first_ahead in range(0, HORIZON, _AHEAD):
            tap, ahead = system % TAPS, first_ahead + system // TAPS
            own = covariance + tap[:, None] * 2 * STEPS * STEPS
            ridge = antennas * _RIDGE_PER_ANTENNA
            real, imag = _normal_equations(own, ahead[:, None], ridge, STEPS, ORDER)
            solved_real, solved_imag = _solve(real, imag)
            at_solution = solutions + (tl.arange(0, _SIDE)[None, :] * SYSTEMS + system[:, None]) * 2
            tl.store(at_solution, solved_real)
            tl.store(at_solution + 1, solved_imag)
            tl.debug_barrier()
            _extrapolate(
                user + (STEPS - ORDER) * 2 * K, solutions, forecast + first_link * FORECAST_PITCH,
                first_tap, first_ahead, antennas, K, HORIZON, ORDER, PITCH, FORECAST_PITCH, TAPS,
            )  # fmt: skip
            tl.debug_barrier()


@triton.jit
def _extrapolate(
    recent: Pointer, solutions: Pointer, forecast: Pointer, first_tap: Scalar, first_ahead: Scalar,
    antennas: Scalar, K: tl.constexpr, HORIZON: tl.constexpr, ORDER: tl.constexpr,
    PITCH: tl.constexpr, FORECAST_PITCH: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """Applies each solution to every antenna's last steps, in tiles `[antennas, systems, 2]`."""
    SYSTEMS: tl.constexpr = _AHEAD * TAPS
    system, part = tl.arange(0, SYSTEMS)[None, :, None], tl.arange(0, 2)[None, None, :]
    tap, ahead = first_tap + system % TAPS, first_ahead + system // TAPS
    for first in range(0, antennas, 32):
        antenna = first + tl.arange(0, 32).to(tl.int64)[:, None, None]
        live = (antenna < antennas) & (tap < K) & (ahead < HORIZON)
        past = recent + antenna * PITCH + 2 * tap + part
        weights = tl.broadcast_to(solutions + 2 * system + part, past.shape)
        real, imag = tl.zeros((32, SYSTEMS), tl.float32), tl.zeros((32, SYSTEMS), tl.float32)
        for step in range(ORDER):
            a, b = tl.split(tl.load(past + step * 2 * K, live, 0.0))
            c, d = tl.split(tl.load(weights + step * 2 * SYSTEMS))
            real += a * c - b * d
            imag += a * d + b * c
        at = antenna * FORECAST_PITCH + 2 * (ahead * K + tap) + part
        tl.store(forecast + at, tl.join(real, imag), live)


def forecast_taps(
    taps: Tensor, row_norms: Tensor, forecast: Tensor, antennas: int, order: int
) -> None:
    """Fills `forecast` `[N, P, K, 2]` from `taps` `[N, T, K, 2]` and their rows' norms `[N, T]`.

    Each `antennas` links are one user. Both arrays may have gaps between links.
    """
    links, steps, subcarriers, _ = taps.shape
    block, options = tuned("ar_forecast")
    users, area = links // antennas, 2 * block * (_AHEAD.value * _SIDE.value + steps * steps)
    programs = min(users * cdiv(subcarriers, block), 2 * FULL_GRID, _MOST_SCRATCH // area)
    launch(
        _forecast_kernel, (programs,),
        taps, row_norms, forecast, scratch(taps, programs, area), users, antennas, subcarriers,
        steps, forecast.shape[1], order, taps.stride(0), forecast.stride(0), block, **options,
    )  # fmt: skip


@triton.jit(do_not_specialize=["rows"])
def _row_norms_kernel(
    x: Pointer, row_norms: Pointer, rows: Scalar, width: Scalar, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tl.store(row_norms + row, norms(x + row * width, row < rows, width, BLOCK), row < rows)


def ar_forecast(history: Tensor, horizon: int, order: int) -> Tensor:
    """The op, for any number of subcarriers: cuFFT goes to the taps and back."""
    *users, antennas, steps, subcarriers, _ = history.shape
    shape = (*users, antennas, horizon, subcarriers, 2)
    if history.numel() == 0:  # torch.fft refuses an empty batch
        return scratch(history, *shape)
    links = torch.view_as_complex(history.view(-1, steps, subcarriers, 2))
    taps = torch.view_as_real(torch.fft.ifft(links, norm="ortho")).contiguous()
    row_norms, forecast = scratch(taps, len(taps), steps), scratch(taps, len(taps), *shape[-3:])
    rows, block = row_norms.numel(), block_for(2 * subcarriers, most=2048)
    grid = (cdiv(rows, 2048 // block),)
    launch(_row_norms_kernel, grid, taps, row_norms, rows, 2 * subcarriers, 2048 // block, block)
    forecast_taps(taps, row_norms, forecast, antennas, order)
    future = torch.fft.fft(torch.view_as_complex(forecast), norm="ortho")
    return torch.view_as_real(future).contiguous().view(shape)
