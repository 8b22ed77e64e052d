"""The steps of ChannelKAN that ONNX lacks, in real arithmetic, which compilers run best too.

DFTs are matrix products, ranks come from comparisons, and the forecast's solves are unrolled.
Complex numbers come and go as a last axis of 2. Inside, complex `[..., K]` is `[..., 2K]`: the real
parts, then the imaginary ones. The rest of the model is the reference's own.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..core.config import Config, forecast_order
from ..core.errors import InputError
from ..models.channelkan import ChannelKAN
from ..ops.backends import without_autocast
from ..reference.channelkan import LINK_HEADROOM, RIDGE_PER_ANTENNA, Form, network
from ..reference.real_spectral import SpectralTopk


def _real_form(re: Tensor, im: Tensor) -> Tensor:
    """The real matrix that acts on `[re | im]` rows as a complex one acts on complex rows."""
    return torch.cat([torch.cat([re, im], -1), torch.cat([-im, re], -1)], -2).float()


class MatrixDft(nn.Module):
    """The unitary DFT of `[..., re | im]`. A long one takes two stages, so as not to cost K^2."""

    first: Tensor
    second: Tensor

    def __init__(self, size: int, inverse: bool) -> None:
        super().__init__()
        divisors = [d for d in range(1, math.isqrt(size) + 1) if size % d == 0]
        self.outer = outer = divisors[-1] if size > 128 else 1
        self.inner = inner = size // outer
        turn = (1 if inverse else -1) * 2j * math.pi / size
        a, b = (torch.arange(n, dtype=torch.float64) for n in (outer, inner))
        # Input a * inner + b goes to output a' + outer * b', with the twiddles in the second stage.
        first = torch.exp(turn * inner * a.outer(a))
        second = torch.exp(turn * b[:, None] * (a[:, None, None] + outer * b)) / math.sqrt(size)
        self.register_buffer("first", _real_form(first.real, first.imag).T.contiguous())
        self.register_buffer("second", _real_form(second.real, second.imag))

    def forward(self, rows: Tensor) -> Tensor:
        if self.outer == 1:
            return rows @ self.second[0]
        outer, inner = self.outer, self.inner
        x = (self.first @ rows.reshape(-1, 2 * outer, inner)).view(-1, 2, outer, inner)
        x = x.permute(2, 0, 1, 3).reshape(outer, -1, 2 * inner) @ self.second
        return x.permute(1, 2, 0).reshape(rows.shape)


def chebyshev_kan(x: Tensor, coeffs: Tensor) -> Tensor:
    """`ops.chebyshev_kan` by Clenshaw's sum, for a degree of 1 or more."""
    t = x.tanh()
    twice_t = t + t
    *lower, current = coeffs.unbind(0)
    previous: Tensor | float = 0.0
    for coefficient in lower[:0:-1]:
        previous, current = current, coefficient - previous + twice_t * current
    return lower[0] - previous + t * current


def _dense(features: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    """A product for each branch, so that the features aren't copied."""
    shares = zip(features, weight.chunk(len(features), dim=1), strict=True)
    return sum((nn.functional.linear(rows.flatten(1), share) for rows, share in shares), bias)


def _inverse_or_zero(scale: Tensor) -> Tensor:
    return torch.where(scale == 0, 0.0, 1 / scale)


def _corners(matrix: Tensor) -> list[Tensor]:
    """The pivot, the rest of its row, the rest of its column, and all else."""
    rows = matrix.split([1, matrix.shape[2] - 1], dim=2)
    return [part for row in rows for part in row.split([1, matrix.shape[3] - 1], dim=3)]


def _solve(re: Tensor, im: Tensor) -> tuple[Tensor, Tensor]:
    """Positive definite systems `[U, P, n, n + 1, K]`, right side last, to `[U, P, n, K]`."""
    for _ in range(re.shape[2]):  # Gauss-Jordan: each pivot's row moves to the end, its column goes
        pivot_re, top_re, left_re, rest_re = _corners(re)
        pivot_im, top_im, left_im, rest_im = _corners(im)
        # Rounding gives a pivot an imaginary part. Ignoring it would amplify it at every step.
        power = pivot_re * pivot_re + pivot_im * pivot_im
        gain_re, gain_im = pivot_re / power, pivot_im / power
        row_re, row_im = top_re * gain_re + top_im * gain_im, top_im * gain_re - top_re * gain_im
        re = torch.cat([rest_re - left_re * row_re + left_im * row_im, row_re], dim=2)
        im = torch.cat([rest_im - left_re * row_im - left_im * row_re, row_im], dim=2)
    return re.squeeze(3), im.squeeze(3)


def _forecast_taps(taps: Tensor, horizon: int) -> Tensor:
    """`reference.ar_forecast` in the delay domain, from `[U, A, T, 2K]` to `[U, A, P, 2K]`."""
    antennas, steps = taps.shape[1:3]
    order = forecast_order(steps, horizon)
    g = taps.unflatten(-1, (2, -1)).permute(0, 4, 1, 3, 2).flatten(-2)  # [U, K, A, 2T]
    rms = (2 * (taps * taps).mean((2, 3), keepdim=True).mean(1, keepdim=True)).sqrt()
    unit = g * _inverse_or_zero(rms)
    products = (unit.mT @ unit).permute(0, 2, 3, 1)  # the taps go last, where they vectorise
    r_re = products[:, :steps, :steps] + products[:, steps:, steps:]
    r_im = products[:, :steps, steps:] - products[:, steps:, :steps]

    def normal_equations(r: Tensor) -> Tensor:
        """`[U, P, order, order + 1, K]`. A step has the windows of the next, and one more."""
        systems: list[Tensor] = []
        summed = r
        for start in range(steps - order):
            window = r[:, start : start + order, start : start + order + horizon]
            summed = summed[:, :, : window.shape[2]] + window if start else window
            if start >= steps - order - horizon:
                systems.insert(0, torch.cat([summed[:, :, :order], summed[:, :, -1:]], dim=2))
        return torch.stack(systems, dim=1)

    ridge = torch.eye(order, order + 1, device=taps.device).unsqueeze(-1) * RIDGE_PER_ANTENNA
    re = normal_equations(r_re + r_re.flip(1, 2)) + antennas * ridge
    im = normal_equations(r_im - r_im.flip(1, 2))
    predictors = _real_form(*(c.permute(0, 3, 2, 1) for c in _solve(re, im)))
    recent = torch.cat([g[..., steps - order : steps], g[..., 2 * steps - order :]], dim=-1)
    return (recent @ predictors).unflatten(-1, (2, horizon)).permute(0, 2, 4, 3, 1).flatten(-2)


def _to_rows(channel: Tensor) -> Tensor:
    return channel.unflatten(-1, (2, -1)).transpose(1, 2).flatten(1, 2)


def _from_rows(rows: Tensor) -> Tensor:
    return rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(2)


def _from_pairs(pairs: Tensor) -> Tensor:
    return pairs.transpose(-1, -2).flatten(-2)


def _to_pairs(rows: Tensor) -> Tensor:
    return rows.unflatten(-1, (2, -1)).transpose(-1, -2).contiguous()


class PortableForecast(nn.Module):
    """`ar`, from real `[users, A, T, K, 2]` to `[users, A, P, K, 2]`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.to_delay = MatrixDft(config.subcarriers, inverse=True)
        self.to_frequency = MatrixDft(config.subcarriers, inverse=False)

    def forward(self, history: Tensor) -> Tensor:
        with without_autocast(history):
            taps = _forecast_taps(self.to_delay(_from_pairs(history)), self.config.horizon)
            return _to_pairs(self.to_frequency(taps))


class PortableChannelKAN(PortableForecast):
    """Maps real `[users, A, T, K, 2]` to `[users, A, P, K, 2]`, with `model`'s own weights."""

    def __init__(self, model: ChannelKAN) -> None:
        super().__init__(model.config)
        if model.stock_weights().keys() != model.state_dict().keys():
            raise InputError("the portable form takes no pruned or parametrised weights")
        self.spectral = SpectralTopk(self.config.history, self.config.keep)
        self.to(model.fusion.weight.device)
        self.model = model

    def forward(self, history: Tensor) -> Tensor:
        return self.network(*self.windows(history))

    def windows(self, history: Tensor) -> tuple[Tensor, ...]:
        """What the network reads in each domain, `[users, A, T, 2K]`, then any forecast.

        This part needs fp32, whatever the network's precision.
        """
        with without_autocast(history):
            frequency = _from_pairs(history)
            delay = self.to_delay(frequency)
            if not self.config.prior:
                return frequency, delay
            horizon = self.config.horizon
            taps = _forecast_taps(delay, horizon)
            forecast = self.to_frequency(taps)
            frequency = torch.cat([frequency[:, :, horizon:], forecast], dim=2)
            return frequency, torch.cat([delay[:, :, horizon:], taps], dim=2), forecast

    def network(self, frequency: Tensor, delay: Tensor, forecast: Tensor | None = None) -> Tensor:
        links = frequency.flatten(0, 1), delay.flatten(0, 1)
        with without_autocast(frequency):
            scale = LINK_HEADROOM * (2 * (links[0] ** 2).mean((1, 2), keepdim=True)).sqrt()
        gain = _inverse_or_zero(scale)
        domains = [_to_rows(domain) * gain for domain in links]
        form = Form(_from_rows, self.to_frequency, self._spectral_topk, chebyshev_kan, _dense)
        future = network(domains, dict(self.model.named_parameters()), self.config, form) * scale
        future = future.unflatten(0, (-1, frequency.shape[1]))
        return _to_pairs(future if forecast is None else future + forecast)

    def _spectral_topk(self, x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
        with without_autocast(x):
            # OpenVINO sums the ranks four times as slowly with one more axis.
            return self.spectral(x.flatten(0, 1), self.spectral.fold(mix)).view(x.shape)
