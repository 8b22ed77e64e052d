"""Differentiable ops. Each takes `backend`: `auto`, `native`, `triton` or `reference`."""

from .ar_forecast import ar_forecast
from .branch import branch
from .chebyshev_kan import chebyshev_kan
from .chebyshev_linear import chebyshev_linear
from .dual_domain import dual_domain
from .fusion import fusion
from .spectral_topk import spectral_topk

__all__ = [
    "ar_forecast",
    "branch",
    "chebyshev_kan",
    "chebyshev_linear",
    "dual_domain",
    "fusion",
    "spectral_topk",
]
