"""The launches of one prediction, with nothing but views and allocations between them."""

from collections.abc import Callable

import torch
from torch import Tensor

from .ar_forecast import forecast_taps
from .network import Network
from .replay import replayed
from .subcarrier_dft import dft_table, from_taps


def fused_model(
    network: Network | None, subcarriers: int, horizon: int, order: int | None, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """The forecast of that `order`, the `network`, or both; the other may be None.

    The function takes contiguous complex64 `[..., A, T, K]` to `[..., A, P, K]`.
    """
    table = dft_table(torch.empty(0, device=device), subcarriers)

    def predict(history: Tensor) -> Tensor:
        pairs = torch.view_as_real(history)
        if order is None:
            window = pairs.view(-1, *pairs.shape[-3:])
        else:
            window = forecast_taps(pairs, table, horizon, order)
        future = from_taps(window, horizon, table) if network is None else network(window, table)
        return torch.view_as_complex(future).view(*history.shape[:-2], horizon, subcarriers)

    return replayed(predict, constants=[table, network and list(vars(network).values())])
