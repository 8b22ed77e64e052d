"""Each model in plain torch, readable beside its equations: the oracles for every back end."""

from .channelkan import (
    ar_forecast,
    branch,
    chebyshev_basis,
    chebyshev_kan,
    chebyshev_linear,
    cnn,
    dense_fusion,
    dft,
    dual_domain,
    from_rows,
    normalise,
    predict,
    spectral_topk,
    tap_fusion,
    to_rows,
)

__all__ = [
    "ar_forecast",
    "branch",
    "chebyshev_basis",
    "chebyshev_kan",
    "chebyshev_linear",
    "cnn",
    "dense_fusion",
    "dft",
    "dual_domain",
    "from_rows",
    "normalise",
    "predict",
    "spectral_topk",
    "tap_fusion",
    "to_rows",
]
