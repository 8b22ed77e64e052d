"""ChannelKAN as an ordinary `nn.Module`, composed once from ops, whatever the back end."""

from typing import Any

import torch
from torch import Tensor, nn

from . import checkpoint, ops
from .config import Config
from .errors import InputError
from .layers import identity_mix, identity_series
from .ops.backends import checked_backend
from .paths import PathLike
from .shapes import check_history


class Branch(nn.Module):
    """Multi-scale enhancement, CNN and Chebyshev KAN on one domain's rows `[N, 2T, K]`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.mix = identity_mix(config.history, len(config.keep)) if config.multi_scale else None
        self.convs = nn.ModuleList(
            nn.Conv1d(inputs, outputs, kernel_size=3, padding=1)
            for inputs, outputs in config.conv_widths
        )
        for _, bias in self.layers():
            nn.init.zeros_(bias)
        shape = (2 * config.history, config.subcarriers)
        has_kan = config.cnn_kan and config.kan
        self.coeffs = identity_series(shape, config.degree) if has_kan else None

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each convolution's weight and bias."""
        convs: Any = self.convs  # a ModuleList loses the type of its members
        return [(conv.weight, conv.bias) for conv in convs]

    def forward(self, rows: Tensor, backend: str) -> Tensor:
        keep, layers = self.config.keep, self.layers()
        weights, biases = [weight for weight, _ in layers], [bias for _, bias in layers]
        if self.config.cnn_kan and not self.config.cnn_per_step:
            return ops.branch(rows, self.mix, keep, weights, biases, self.coeffs, backend=backend)

        parts = rows.unflatten(1, (2, -1))
        if self.mix is not None:
            parts = ops.spectral_topk(parts, self.mix, keep, backend=backend)
        if self.config.cnn_kan:
            steps = parts.transpose(1, 2)
            mixed = ops.branch(
                steps.flatten(0, 1), None, (), weights, biases, None, backend=backend
            )
            parts = mixed.view(steps.shape).transpose(1, 2)
        rows = parts.flatten(1, 2)
        if self.coeffs is not None:
            rows = ops.chebyshev_kan(rows, self.coeffs, backend=backend)
        return rows


class Fusion(nn.Module):
    """Maps the branches' features to the complex future `[N, P, K]`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        shape = config.fusion_shape
        self.weight = nn.Parameter(torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(shape[0])) if config.fusion == "dense" else None

    def forward(self, features: list[Tensor], scale: Tensor, backend: str) -> Tensor:
        return ops.fusion(features, self.weight, self.bias, scale, backend=backend)


class ChannelKAN(nn.Module):
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    `backend` is `auto`, `native`, `triton` or `reference`.

    >>> model = ChannelKAN(Config.preset("paper"))
    >>> model(torch.randn(2, 32, 16, 48, dtype=torch.complex64)).shape
    torch.Size([2, 32, 4, 48])
    """

    architecture = checkpoint.CHANNELKAN

    def __init__(self, config: Config | None = None, backend: str = "auto") -> None:
        super().__init__()
        self.config = config = config or Config()
        self.backend = checked_backend(backend)
        self.frequency = Branch(config)
        self.delay = Branch(config) if config.dual_domain else None
        self.fusion = Fusion(config)

    def forward(self, history: Tensor) -> Tensor:
        config, backend = self.config, self.backend
        if not isinstance(history, Tensor):
            raise InputError("ChannelKAN takes a tensor; Predictor takes NumPy and CuPy arrays too")
        check_history(history, config.history, config.subcarriers)
        if not config.prior:
            return self._network(history)
        forecast = ops.ar_forecast(history, config.horizon, backend=backend)
        window = torch.cat([history[..., config.horizon :, :], forecast], dim=-2)
        return forecast + self._network(window)

    def _network(self, window: Tensor) -> Tensor:
        frequency, delay, scale = ops.dual_domain(window.flatten(0, -3), backend=self.backend)
        features = [self.frequency(frequency, self.backend)]
        if self.delay is not None:
            features.append(self.delay(delay, self.backend))
        future: Tensor = self.fusion(features, scale, self.backend)
        return future.view(window.shape[:-2] + future.shape[1:])

    def save(self, path: PathLike) -> None:
        """Writes the config and the weights to one safetensors file, atomically."""
        checkpoint.write(path, self.architecture, self.config, self.state_dict())

    @classmethod
    def load(cls, path: PathLike, backend: str = "auto") -> "ChannelKAN":
        """Reads what `save` wrote. `uma-array` names the shipped weights."""
        stored = checkpoint.read(path).as_channelkan()
        with torch.device("meta"):  # no start values are drawn
            model = cls(stored.config, backend)
        stored.restore(model)
        return model
