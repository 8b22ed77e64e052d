"""The Triton kernels and their launchers. Tensors arrive contiguous, and are computed in fp32."""

from .ar_forecast import ar_forecast
from .branch import branch, branch_backward
from .chebyshev_kan import chebyshev_kan, chebyshev_kan_backward
from .chebyshev_linear import chebyshev_linear, chebyshev_linear_backward
from .dual_domain import dual_domain
from .spectral_topk import spectral_topk, spectral_topk_backward

__all__ = [
    "ar_forecast",
    "branch",
    "branch_backward",
    "chebyshev_kan",
    "chebyshev_kan_backward",
    "chebyshev_linear",
    "chebyshev_linear_backward",
    "dual_domain",
    "spectral_topk",
    "spectral_topk_backward",
]
