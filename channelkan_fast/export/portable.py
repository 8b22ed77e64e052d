"""ChannelKAN in real arithmetic and common operators: the form that ONNX and compilers run best.

DFTs are matrix products, ranks come from comparisons, and the forecast's solves are unrolled.
Complex numbers are a last axis of 2. Inside, a link is `[T, 2K]`: each step's real parts, then its
imaginary ones. That is also `[2T, K]` with no copy, so the weights are reordered to match.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.config import Config, forecast_order
from ..core.errors import InputError
from ..models.channelkan import Branch, ChannelKAN
from ..ops.backends import without_autocast
from ..reference.channelkan import LINK_HEADROOM, RIDGE_PER_ANTENNA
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


def _inverse_or_zero(scale: Tensor) -> Tensor:
    return torch.where(scale == 0, 0.0, 1 / scale)


def _solve(re: Tensor, im: Tensor) -> tuple[Tensor, Tensor]:
    """Positive definite systems `[U, P, n, n + 1, K]`, right side last, to `[U, P, n, K]`."""
    for _ in range(re.shape[2]):  # Gauss-Jordan: each pivot's row moves to the end, its column goes
        # Rounding gives a pivot an imaginary part. Ignoring it would amplify it at every step.
        pivot_re, pivot_im = re[:, :, :1, :1], im[:, :, :1, :1]
        power = pivot_re * pivot_re + pivot_im * pivot_im
        gain_re, gain_im = pivot_re / power, pivot_im / power
        top_re, top_im = re[:, :, :1, 1:], im[:, :, :1, 1:]
        row_re, row_im = top_re * gain_re + top_im * gain_im, top_im * gain_re - top_re * gain_im
        left_re, left_im = re[:, :, 1:, :1], im[:, :, 1:, :1]
        re = torch.cat([re[:, :, 1:, 1:] - left_re * row_re + left_im * row_im, row_re], dim=2)
        im = torch.cat([im[:, :, 1:, 1:] - left_re * row_im - left_im * row_re, row_im], dim=2)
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
        systems, size = [], order + 1
        for ahead in range(horizon):
            blocks = [
                r[:, b : b + order, b : b + size + ahead] for b in range(steps - order - ahead)
            ]
            summed = sum(blocks[1:], blocks[0])
            systems.append(torch.cat([summed[:, :, :order], summed[:, :, -1:]], dim=2))
        return torch.stack(systems, dim=1)  # [U, P, order, order + 1, K]

    ridge = torch.eye(order, order + 1, device=taps.device).unsqueeze(-1) * RIDGE_PER_ANTENNA
    re = normal_equations(r_re + r_re.flip(1, 2)) + antennas * ridge
    im = normal_equations(r_im - r_im.flip(1, 2))
    predictors = _real_form(*(c.permute(0, 3, 2, 1) for c in _solve(re, im)))
    recent = torch.cat([g[..., steps - order : steps], g[..., 2 * steps - order :]], dim=-1)
    return (recent @ predictors).unflatten(-1, (2, horizon)).permute(0, 2, 4, 3, 1).flatten(-2)


def _by_step(weight: Tensor, dim: int, inner: int = 1) -> Tensor:
    """Reorders an axis from (part, step, inner) to (step, part, inner)."""
    return weight.unflatten(dim, (2, -1, inner)).transpose(dim, dim + 1).flatten(dim, dim + 2)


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


class PortableChannelKAN(nn.Module):
    """Maps real `[users, A, T, K, 2]` to `[users, A, P, K, 2]` as `model` maps complex arrays.

    A frozen one holds a rearranged copy of the weights. Otherwise it rearranges `model`'s at each
    call, so that it can train them.
    """

    def __init__(self, model: ChannelKAN, frozen: bool = True) -> None:
        super().__init__()
        if model.stock_weights().keys() != model.state_dict().keys():
            raise InputError("the portable form takes no pruned or parametrised weights")
        self.config: Config = model.config
        self.to_delay = MatrixDft(self.config.subcarriers, inverse=True)
        self.to_frequency = MatrixDft(self.config.subcarriers, inverse=False)
        self.spectral = SpectralTopk(self.config.history, self.config.keep)
        self.to(model.fusion.weight.device)
        self.model = None if frozen else model
        self.frozen = nn.Module()
        for name, weight in self._arrange(model).items() if frozen else ():
            self.frozen.register_buffer(name, weight.detach().float().contiguous().clone())

    def _arrange(self, model: ChannelKAN) -> dict[str, Tensor]:
        config, fusion = self.config, model.fusion
        arranged: dict[str, Tensor] = {}
        for index, domain in enumerate(config.domains):
            own = self._arrange_branch(getattr(model, domain))
            if fusion.bias is None:
                own["fusion"] = _by_step(_by_step(fusion.weight[index], 0), 1)
            else:
                share = fusion.weight.chunk(len(config.domains), dim=1)[index]
                own["fusion"] = share if self.model else _by_step(share, 1, config.subcarriers)
            arranged |= {f"{domain}_{name}": weight for name, weight in own.items()}
        if fusion.bias is not None:
            arranged["bias"] = fusion.bias
        return arranged

    def _arrange_branch(self, branch: Branch) -> dict[str, Tensor]:
        arranged = {}
        if branch.mix is not None:
            arranged["mix"] = self.spectral.fold(branch.mix)
        for layer, (weight, bias) in enumerate(branch.layers()):
            if layer == 0:
                weight = _by_step(weight, 1)
            if layer == len(branch.convs) - 1:
                weight, bias = _by_step(weight, 0), _by_step(bias, 0)
            arranged |= {f"weight{layer}": weight, f"bias{layer}": bias}
        if branch.coeffs is not None:
            arranged["coeffs"] = _by_step(branch.coeffs, 1)
        return arranged

    def _branch(self, x: Tensor, weights: dict[str, Tensor], domain: str) -> Tensor:
        config = self.config
        if config.multi_scale:
            with without_autocast(x):
                x = self.spectral(x, weights[f"{domain}_mix"])
        rows = x.reshape(-1, 2 * config.history, config.subcarriers)
        if config.cnn_kan:
            hidden = rows.view(-1, config.conv_widths[0][0], config.subcarriers)
            for i in range(len(config.conv_widths)):
                weight, bias = weights[f"{domain}_weight{i}"], weights[f"{domain}_bias{i}"]
                hidden = F.conv1d(hidden.relu() if i else hidden, weight, bias, padding=1)
            rows = rows + hidden.reshape(rows.shape)
        if f"{domain}_coeffs" in weights:
            rows = chebyshev_kan(rows, weights[f"{domain}_coeffs"])
        return rows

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
        config = self.config
        weights = self._arrange(self.model) if self.model else dict(self.frozen.named_buffers())
        domains = frequency.flatten(0, 1), delay.flatten(0, 1)
        with without_autocast(frequency):
            scale = LINK_HEADROOM * (2 * (domains[0] ** 2).mean((1, 2), keepdim=True)).sqrt()
        shares = []
        for name, domain in zip(config.domains, domains, strict=False):
            features = self._branch(domain * _inverse_or_zero(scale), weights, name)
            if config.fusion == "dense":
                if self.model:  # in training, moving the features costs less than the weight
                    features = features.unflatten(1, (-1, 2)).transpose(1, 2)
                shares.append(F.linear(features.flatten(1), weights[f"{name}_fusion"]))
                continue
            share = (weights[f"{name}_fusion"] @ features).view(
                -1, config.horizon, 2 * config.subcarriers
            )
            shares.append(self.to_frequency(share) if name == "delay" else share)
        future = sum(shares[1:], shares[0])
        if config.fusion == "dense":
            future = (future + weights["bias"]).view(-1, 2, config.horizon, config.subcarriers)
            future = future.transpose(1, 2).flatten(2)
        future = (future * scale).unflatten(0, (-1, frequency.shape[1]))
        return _to_pairs(future if forecast is None else future + forecast)
