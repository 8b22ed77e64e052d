"""What ChannelKAN is compared with: five networks from torch's own layers, and a Wiener filter.

Each predicts one link at a time, and shares ChannelKAN's interface, training and checkpoints. At
the default sizes each network does about as many multiply-adds per link as the `paper` preset.
The widths are part of the checkpoint format: a network with other widths needs another name.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ..core.config import Config
from ..core.limits import MAX_PARAMETERS, checked_size
from ..reference import dft, from_rows, normalise, to_rows
from .base import Model


class Baseline(Model):
    """Predicts complex `[..., A, P, K]` from `[..., A, T, K]`. Only the config's sizes matter.

    Each baseline's `factory` is `device` and `dtype`, as torch's layers take them.
    """

    config: Config

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = Config(config.history, config.horizon, config.subcarriers, prior=False)

    def forward(self, history: Tensor) -> Tensor:
        self.config.check_history(history)
        future = self.predict_links(history.flatten(0, -3))
        return future.reshape(history.shape[:-2] + future.shape[1:])

    def predict_links(self, links: Tensor) -> Tensor:
        """Complex `[N, T, K]` to `[N, P, K]`."""
        raise NotImplementedError


class Network(Baseline):
    """Has what ChannelKAN has too: the scaling, and a linear map over time that starts at zero."""

    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__(config)
        self.head = nn.Parameter(torch.zeros(2 * config.horizon, 2 * config.history, **factory))

    def predict_links(self, links: Tensor) -> Tensor:
        links, scale = normalise(links, axes=2)
        return from_rows(self.predict_rows(to_rows(links))) * scale

    def predict_rows(self, rows: Tensor) -> Tensor:
        """Real `[N, 2T, K]` to `[N, 2P, K]`."""
        raise NotImplementedError


class SequenceNetwork(Network):
    """Reads a link as T tokens of 2K values, and adds a correction to the linear map's output."""

    def __init__(self, config: Config, summary_width: int, **factory: Any) -> None:
        super().__init__(config, **factory)
        outputs = 2 * config.horizon * config.subcarriers
        checked_size("the number of output weights", outputs * summary_width, MAX_PARAMETERS)
        self.readout = nn.Parameter(torch.zeros(summary_width, outputs, **factory))

    def predict_rows(self, rows: Tensor) -> Tensor:
        tokens = rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(2)
        linear = self.head @ rows
        return linear + (self.summarise(tokens) @ self.readout).view_as(linear)

    def summarise(self, tokens: Tensor) -> Tensor:
        """`[N, T, 2K]` to `[N, summary_width]`."""
        raise NotImplementedError


class Recurrent(SequenceNetwork):
    cell: type[nn.RNN | nn.LSTM | nn.GRU]
    width: int
    layers = 1

    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__(config, self.width, **factory)
        self.body = self.cell(
            2 * config.subcarriers, self.width, self.layers, batch_first=True, **factory
        )

    def summarise(self, tokens: Tensor) -> Tensor:
        return self.body(tokens)[0][:, -1]


class RNN(Recurrent):
    architecture, cell, width, layers = "rnn", nn.RNN, 256, 2


class LSTM(Recurrent):
    architecture, cell, width = "lstm", nn.LSTM, 192


class GRU(Recurrent):
    architecture, cell, width = "gru", nn.GRU, 224


class Transformer(SequenceNetwork):
    architecture, width, heads, layers = "transformer", 112, 4, 2
    tokens_read = 4

    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__(config, self.width * min(self.tokens_read, config.history), **factory)
        self.embed = nn.Linear(2 * config.subcarriers, self.width, **factory)
        self.positions = nn.Parameter(
            torch.empty(config.history, self.width, **factory).uniform_(-0.5, 0.5)
        )
        self.body = nn.Sequential()
        for _ in range(self.layers):
            self.body.append(
                nn.TransformerEncoderLayer(
                    self.width,
                    self.heads,
                    2 * self.width,
                    0.0,
                    batch_first=True,
                    norm_first=True,
                    **factory,
                )
            )

    def summarise(self, tokens: Tensor) -> Tensor:
        return self.body(self.embed(tokens) + self.positions)[:, -self.tokens_read :].flatten(1)


class CNN(Network):
    """Convolutions along the subcarriers, with time on the channel axis, as in ChannelKAN."""

    architecture, widths = "cnn", (96, 96, 96)

    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__(config, **factory)
        rows = 2 * config.history
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((rows, *self.widths, rows)):
            layers += [nn.Conv1d(inputs, outputs, kernel_size=3, padding=1, **factory), nn.ReLU()]
        self.body = nn.Sequential(*layers[:-1])

    def predict_rows(self, rows: Tensor) -> Tensor:
        return self.head @ (rows + self.body(rows))


class Wiener(Baseline):
    """A fixed linear filter over time for each delay tap, fitted by least squares."""

    architecture = "wiener"
    closed_form = True

    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__(config)
        shape = (config.subcarriers, config.history, config.horizon, 2)
        self.filters = nn.Parameter(torch.zeros(shape, **factory))

    def predict_links(self, links: Tensor) -> Tensor:
        return dft((_taps(links) @ torch.view_as_complex(self.filters)).movedim(0, -1))

    @torch.no_grad()
    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Minimises the squared error over all the `(history, target)` batches."""
        steps, device = self.config.history, self.filters.device
        moments = torch.zeros((), dtype=torch.complex128, device=device)
        for history, target in batches:
            taps = _taps(torch.cat([history, target], dim=-2).flatten(0, -3)).contiguous()
            moments = moments + (taps[..., :steps].mH @ taps).to(moments.dtype)
        # The pseudo-inverse also serves a channel with fewer paths than snapshots.
        inverse = torch.linalg.pinv(moments[..., :steps], rtol=1e-6, hermitian=True)
        self.filters.copy_(torch.view_as_real(inverse @ moments[..., steps:]))


def _taps(links: Tensor) -> Tensor:
    """`[N, steps, K]` subcarriers to `[K, N, steps]` delay taps."""
    return dft(links, inverse=True).movedim(-1, 0)


NETWORKS = {kind.architecture: kind for kind in (RNN, LSTM, GRU, CNN, Transformer)}
BASELINES: dict[str, type[Baseline]] = {**NETWORKS, Wiener.architecture: Wiener}
