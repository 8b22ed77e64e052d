# mypy: disable-error-code="assignment"
"""A user's beams `[ANTENNAS, BEAMS]`, by orthogonal iteration on the antennas' covariance."""

import triton
import triton.language as tl

from ..complex_tiles import (
    FINEST_TURN,
    along,
    conjugate,
    minus,
    only,
    power,
    product,
    scaled,
    store_gram,
    times,
    total,
    words,
    write,
)
from ..kinds import Complex, Pointer, Scalar
from ..numerics import unit_root
from .layout import RIDGE

_CHIRP = tl.constexpr(round((5**0.5 - 1) / 2 * 2**40))


@triton.jit
def _orthonormal(columns: Complex, COUNT: tl.constexpr) -> Complex:
    """Modified Gram-Schmidt on the first `COUNT` columns."""
    beam = tl.arange(0, columns[0].shape[1])[None, :]
    for done in range(COUNT):
        chosen = total(only(beam == done, columns), 1)
        unit = along(scaled(chosen, tl.rsqrt(tl.sum(power(chosen)))), 1)
        overlaps = along(total(times(conjugate(unit), columns), 0), 0)
        real, imag = minus(columns, times(unit, only(beam > done, overlaps)))
        columns = tl.where(beam == done, unit[0], real), tl.where(beam == done, unit[1], imag)
    return columns


@triton.jit
def store_beams(
    own: Pointer, first_step: Scalar, count: Scalar, stride: Scalar, COUNT: tl.constexpr,
    SWEEPS: tl.constexpr, L: tl.constexpr,
) -> None:  # fmt: skip
    """`COUNT` beams, from `count` samples of each antenna that lie `stride` apart."""
    gain = tl.load(own + L.gain)
    store_gram(
        words(own) + L.covariance, L.ANTENNAS, words(own) + L.channel + first_step * (L.A * L.K),
        L.A, L.K, count, stride, L.K, L.A * L.K, gain * gain / (L.A * count), RIDGE,
    )  # fmt: skip
    port, beam = tl.arange(0, L.ANTENNAS), tl.arange(0, L.BEAMS)
    beams = words(own) + L.beams + port[:, None] * L.BEAMS + beam[None, :]
    live = (port < L.A)[:, None] & (beam < COUNT)[None, :]
    chirp = ((port * port).to(tl.int64) * _CHIRP >> 16 & FINEST_TURN - 1).to(tl.int32)
    waves = unit_root(port[:, None] * beam[None, :], L.A)
    write(beams, times(waves, along(unit_root(chirp, FINEST_TURN), 1)))
    rows = words(own) + L.covariance + tl.minimum(port, L.A - 1) * L.ANTENNAS
    for _ in tl.range(SWEEPS, num_stages=1, disable_licm=True):
        tl.debug_barrier()
        columns = product(rows, 1, words(own) + L.beams + beam, L.BEAMS, L.A)
        tl.debug_barrier()
        write(beams, _orthonormal(only(live, columns), COUNT))
