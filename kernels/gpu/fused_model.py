"""The launches of one prediction, with nothing but views and allocations between them."""

import torch
from torch import Tensor

from .ar_forecast import forecast_taps
from .launch import scratch
from .network import Network
from .subcarrier_dft import dft_table, subcarrier_dft


class FusedModel:
    """The forecast of that `order`, the `network`, or both; the other may be None."""

    @staticmethod
    def takes(subcarriers: int) -> bool:
        """The DFT as a product grows with the square of the subcarriers; cuFFT serves the rest."""
        return subcarriers <= 512

    def __init__(
        self,
        network: Network | None,
        subcarriers: int,
        horizon: int,
        order: int | None,
        device: torch.device,
    ) -> None:
        self.network, self.horizon, self.order = network, horizon, order
        self.dft = dft_table(subcarriers, device)

    def __call__(self, history: Tensor) -> Tensor:
        """Complex64 `[..., A, P, K]` from `[..., A, T, K]`."""
        *users, antennas, steps, subcarriers = history.shape
        window = torch.view_as_real(history.contiguous()).view(-1, steps, subcarriers, 2)
        links, horizon = len(window), self.horizon
        future = taps = None
        if self.order is not None:
            # The forecast lands right after the history's taps, where the network reads both.
            series = scratch(window, links, steps + horizon, subcarriers, 2)
            past, taps, norms = series[:, :steps], series[:, steps:], scratch(window, links, steps)
            subcarrier_dft(window, self.dft, past, inverse=True, row_norms=norms)
            forecast_taps(past, norms, taps, antennas, self.order)
            window = series[:, horizon:]
        if self.network is not None:
            future, taps = self.network(window, self.dft, prior=self.order is not None)
        if taps is not None:
            addend, future = future, scratch(window, *taps.shape)
            subcarrier_dft(taps, self.dft, future, addend=addend)
        assert future is not None
        return torch.view_as_complex(future).view(*users, antennas, horizon, subcarriers)
