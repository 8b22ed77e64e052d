"""ChannelKAN as an ordinary `nn.Module`, composed from the differentiable ops."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.types import Device

from .. import ops
from ..core import checkpoint
from ..core.config import Config
from ..core.errors import InputError
from ..ops.backends import checked_backend, without_autocast
from . import stock
from .base import Model, ParameterGroup
from .layers import empty_weight, start_as_last_scale, start_as_tanh

# The dense fusion sums thousands of inputs, so the same change of weights moves it much further.
DENSE_FUSION_RATE = 1 / 6


class Branch(nn.Module):
    """Multi-scale enhancement, CNN and Chebyshev KAN on one domain's rows `[N, 2T, K]`."""

    def __init__(
        self, config: Config, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.config = config
        shapes = config.weight_shapes
        self.mix, self.coeffs = (
            empty_weight(shapes[name], device, dtype) if name in shapes else None
            for name in ("frequency.mix", "frequency.coeffs")
        )
        self.convs = nn.ModuleList(
            nn.Conv1d(inputs, outputs, kernel_size=3, padding=1, device=device, dtype=dtype)
            for inputs, outputs in config.conv_widths
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Leaves the convolutions' weights to their own `reset_parameters`."""
        if self.mix is not None:
            start_as_last_scale(self.mix)
        if self.coeffs is not None:
            start_as_tanh(self.coeffs)
        for _, bias in self.layers():
            nn.init.zeros_(bias)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each convolution's weight and bias."""
        convs: Any = self.convs  # a ModuleList loses the type of its members
        return [(conv.weight, conv.bias) for conv in convs]

    def series(self) -> Tensor | None:
        """The Chebyshev coefficients of each learned function, `[functions, degree + 1]`."""
        return None if self.coeffs is None else self.coeffs.flatten(1).T

    def forward(self, rows: Tensor, backend: str) -> Tensor:
        config, mix, coeffs = self.config, self.mix, self.coeffs
        in_one_op = config.cnn_kan and not config.cnn_per_step
        if in_one_op and (fusable := stock.fusable_convolutions(self.convs)):
            return ops.branch(rows, mix, config.keep, *fusable, coeffs, backend=backend)

        parts = rows.unflatten(1, (2, -1))
        if mix is not None:
            parts = ops.spectral_topk(parts, mix, config.keep, backend=backend)
        if config.cnn_kan and config.cnn_per_step:
            steps = parts.transpose(1, 2)
            parts = self._cnn(steps.flatten(0, 1), backend).view(steps.shape).transpose(1, 2)
        rows = parts.flatten(1, 2)
        if in_one_op:
            rows = self._cnn(rows, backend)
        return rows if coeffs is None else ops.chebyshev_kan(rows, coeffs, backend=backend)

    def _cnn(self, rows: Tensor, backend: str) -> Tensor:
        """Fused if it can be, and else through each convolution's own hooks and `forward`."""
        if fusable := stock.fusable_convolutions(self.convs):
            return ops.branch(rows, None, (), *fusable, None, backend=backend)
        hidden = rows.to(next(self.convs.parameters(), rows).dtype)
        with without_autocast(rows):
            for layer, conv in enumerate(self.convs):
                hidden = conv(hidden.relu() if layer else hidden)
        return rows + hidden.to(rows.dtype)


class Fusion(nn.Module):
    """Maps the branches' features to the complex future `[N, P, K]`."""

    def __init__(
        self, config: Config, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        shape = config.fusion_shape
        self.weight = empty_weight(shape, device, dtype)
        self.bias = empty_weight(shape[:1], device, dtype) if config.fusion == "dense" else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: list[Tensor], scale: Tensor, backend: str) -> Tensor:
        return ops.fusion(features, self.weight, self.bias, scale, backend=backend)


class ChannelKAN(Model):
    """Predicts complex `[..., A, P, K]` from complex `[..., A, T, K]`, in the input's units.

    `backend` is `auto`, `native`, `triton` or `reference`.

    >>> model = ChannelKAN(Config.preset("paper"))
    >>> model(torch.randn(2, 32, 16, 48, dtype=torch.complex64)).shape
    torch.Size([2, 32, 4, 48])
    """

    architecture = checkpoint.CHANNELKAN
    capturable = True
    config: Config

    def __init__(
        self,
        config: Config | None = None,
        backend: str = "auto",
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config = config or Config()
        self.backend = checked_backend(backend)
        self.frequency = Branch(config, device=device, dtype=dtype)
        self.delay = Branch(config, device=device, dtype=dtype) if config.dual_domain else None
        self.fusion = Fusion(config, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        """Draws the start values again, as a model needs after `to_empty`."""
        for kind in (nn.Conv1d, Branch, Fusion):
            for module in self.modules():
                if isinstance(module, kind):
                    module.reset_parameters()

    def forward(self, history: Tensor) -> Tensor:
        config, backend = self.config, self.backend
        if not isinstance(history, Tensor):
            raise InputError("ChannelKAN takes a tensor; Predictor takes NumPy and CuPy arrays too")
        config.check_history(history)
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

    @classmethod
    def build(cls, config: Config, backend: str = "auto") -> Self:
        return cls(config, backend)

    def parameter_groups(self) -> list[ParameterGroup]:
        branches = [module for module in self.modules() if isinstance(module, Branch)]
        return [
            # The scales of `mix` count as inputs.
            ParameterGroup(
                [b.mix for b in branches], as_matrices=lambda w: w.transpose(0, 1)[None]
            ),
            ParameterGroup([b.coeffs for b in branches], as_matrices=None),
            ParameterGroup(self.fusion.parameters(), rate=DENSE_FUSION_RATE)
            if self.config.fusion == "dense"
            else ParameterGroup(self.fusion.parameters(), as_matrices=lambda weight: weight),
        ]
