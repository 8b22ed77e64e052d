"""The native kernels. They take contiguous tensors and compute in fp32."""

from .instruction_sets import available_isas, isa, native, use_isa
from .launchers import (
    ar_forecast,
    branch,
    branch_backward,
    chebyshev_kan,
    chebyshev_kan_backward,
    chebyshev_linear,
    chebyshev_linear_backward,
    dual_domain,
    floats,
    fusion,
    fusion_backward,
    spectral_topk,
    spectral_topk_backward,
)

__all__ = [
    "ar_forecast",
    "available_isas",
    "branch",
    "branch_backward",
    "chebyshev_kan",
    "chebyshev_kan_backward",
    "chebyshev_linear",
    "chebyshev_linear_backward",
    "dual_domain",
    "floats",
    "fusion",
    "fusion_backward",
    "isa",
    "native",
    "spectral_topk",
    "spectral_topk_backward",
    "use_isa",
]
