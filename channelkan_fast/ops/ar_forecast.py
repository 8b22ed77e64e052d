"""The array forecast, `ar`."""

import torch
from torch import Tensor

from .. import reference
from ..core import limits
from ..core.config import forecast_order
from ..core.shapes import check_history
from .backends import resolve
from .registry import register


def _plain(pairs: Tensor, horizon: int, order: int) -> Tensor:
    return torch.view_as_real(reference.ar_forecast(torch.view_as_complex(pairs), horizon))


# Complex numbers travel as a last axis of 2, which torch.compile handles without a fall-back.
_fused = register(
    "ar_forecast(Tensor history, int horizon, int order, str backend) -> Tensor",
    _plain,
    lambda h, horizon, order: h.new_empty((*h.shape[:-3], horizon, *h.shape[-2:])),
)


def ar_forecast(history: Tensor, horizon: int, *, backend: str = "auto") -> Tensor:
    """Forecasts complex `[..., A, horizon, K]` from `[..., A, T, K]`.

    The kernels have no backward pass, so a history that needs a gradient goes through torch.
    """
    check_history(history)
    horizon = limits.checked_size("horizon", horizon, limits.MAX_HORIZON)
    order = forecast_order(history.shape[-2], horizon)
    backend = resolve(backend, history.device, history.dtype)
    pairs = torch.view_as_real(history.resolve_conj())
    return torch.view_as_complex(_fused(pairs, horizon, order, backend))
