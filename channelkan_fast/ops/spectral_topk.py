"""Multi-scale spectral masking over time."""

from collections.abc import Sequence

from torch import Tensor

from .. import reference
from ..core import limits
from ..core.config import checked_keep
from ..core.errors import InputError
from ..reference.real_spectral import SpectralTopk
from .backends import choose, run_reference
from .registry import register_layer
from .transforms import is_exporting_onnx


def _in_real_arithmetic(x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
    real = SpectralTopk(int(x.shape[-2]), keep).to(x.device, x.dtype)
    return real.forward(x, real.fold(mix))


def _plain(x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
    # ONNX has no complex numbers.
    function = _in_real_arithmetic if is_exporting_onnx() else reference.spectral_topk
    return run_reference(function, x, mix, keep)


_fused = register_layer("spectral_topk", _plain, options="int[] keep, ")


def checked_scales(steps: int, mix: Tensor, keep: Sequence[int]) -> tuple[int, ...]:
    """Returns `keep` as a tuple, or raises unless `mix` and `keep` suit that many time steps."""
    keep = checked_keep(keep)
    if not 1 <= steps <= limits.MAX_HISTORY:
        raise InputError(f"x must have 1 to {limits.MAX_HISTORY} time steps, not {steps}")
    if mix.shape != (len(keep), steps, steps):
        raise InputError(
            f"mix must be [scales, T, T], here {(len(keep), steps, steps)}, not {tuple(mix.shape)}"
        )
    return keep


def spectral_topk(x: Tensor, mix: Tensor, keep: Sequence[int], *, backend: str = "auto") -> Tensor:
    """The sum over q of `mix[q] @` each column of `x` cut to its `keep[q]` strongest DFT bins.

    `x` is `[..., T, columns]` and `mix` is `[len(keep), T, T]`. The result is like `x`.
    A tie goes to the lower bin. The choice of bins has no gradient.
    """
    if x.ndim < 2:
        raise InputError(f"x must be [..., T, columns], not {tuple(x.shape)}")
    keep = checked_scales(x.shape[-2], mix, keep)
    return _fused(x, mix, keep, choose(backend, x, mix))
