"""ChannelKAN in plain torch: `predict`, then each of its steps. The oracle for every back end.

Equation numbers are the paper's. T is the history, P the horizon, K the subcarriers and A the
antenna ports. A link is one complex `[T, K]` slice; as real rows it is `[2T, K]`, real part first.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.config import Config, forecast_order

Weights = Mapping[str, Tensor]

LINK_HEADROOM = 4  # links are divided by this many times their RMS, to keep tanh nearly linear
RIDGE_PER_ANTENNA = 1 / 32


def predict(history: Tensor, weights: Weights, config: Config) -> Tensor:
    """Complex `[..., A, P, K]` from `[..., A, T, K]`. The weights have a checkpoint's names."""
    if config.prior:  # not in the paper: the network reads a linear forecast, and corrects it
        forecast = ar_forecast(history, config.horizon)
        history = torch.cat([history[..., config.horizon :, :], forecast], dim=-2)
    *domains, scale = dual_domain(history.flatten(0, -3))  # eq. 9-12
    future = (network(domains, weights, config, PLAIN) * scale).unflatten(0, history.shape[:-2])
    return forecast + future if config.prior else future


def network(domains: Sequence[Tensor], weights: Weights, config: Config, form: "Form") -> Tensor:
    """Eq. 13-28: from the frequency and delay rows `[N, 2T, K]` to complex `[N, P, K]`."""
    features = [
        branch(rows, mix, config.keep, convs, biases, coeffs, config.cnn_per_step, form)
        for rows, (mix, convs, biases, coeffs) in zip(
            domains, config.branches(weights), strict=False
        )
    ]
    if config.fusion == "tap":
        return tap_fusion(features, weights["fusion.weight"], form)
    return dense_fusion(features, weights["fusion.weight"], weights["fusion.bias"], form)


def to_rows(channel: Tensor) -> Tensor:
    """Complex `[..., T, K]` to real `[..., 2T, K]`."""
    return torch.cat([channel.real, channel.imag], dim=-2)


def from_rows(rows: Tensor) -> Tensor:
    """Real `[..., 2T, K]` to complex `[..., T, K]`."""
    return torch.complex(*rows.chunk(2, dim=-2))


def normalise(channel: Tensor, axes: int, headroom: float = 1) -> tuple[Tensor, Tensor]:
    """Divides by `headroom` times the RMS over the last `axes` axes; returns that divisor too.

    Zeros stay zeros. There is no epsilon, since real channels have powers near 1e-11.
    """
    parts = torch.view_as_real(channel.resolve_conj())
    over = tuple(range(-axes - 1, 0))
    # Dividing by the peak first keeps the squares within floating-point range.
    peak = parts.detach().abs().amax(over, keepdim=True)
    silent = peak == 0
    parts = parts / peak.masked_fill(silent, 1)
    rms = (2 * parts.square().mean(over, keepdim=True)).masked_fill(silent, 1).sqrt()
    return torch.view_as_complex(parts / (headroom * rms)), (headroom * rms * peak).squeeze(-1)


def dft(channel: Tensor, inverse: bool = False) -> Tensor:
    """The unitary DFT over the subcarriers."""
    if channel.numel() == 0:  # torch.fft refuses an empty batch
        return channel
    return (torch.fft.ifft if inverse else torch.fft.fft)(channel, norm="ortho")


def dual_domain(links: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 9-12: complex `[N, T, K]` to frequency and delay rows `[N, 2T, K]`, and the scale."""
    links, scale = normalise(links, axes=2, headroom=LINK_HEADROOM)
    return to_rows(links), to_rows(dft(links, inverse=True)), scale


def spectral_topk(x: Tensor, mix: Tensor, keep: Sequence[int]) -> Tensor:
    """Eq. 13-18: keeps each column's `keep[q]` strongest bins, and sums `mix[q] @` each result."""
    if x.numel() == 0:  # torch.fft refuses an empty batch
        return mix.sum(0) @ x
    spectrum = torch.fft.rfft(x, dim=-2)  # eq. 13
    order = spectrum.detach().abs().argsort(dim=-2, descending=True, stable=True)
    rank = order.argsort(dim=-2)  # eq. 14; a tie goes to the lower bin
    scales = [
        torch.fft.irfft(spectrum * (rank < count), n=x.shape[-2], dim=-2)  # eq. 15-17
        for count in keep
    ]
    return torch.stack([m @ scale for m, scale in zip(mix, scales, strict=True)]).sum(0)  # eq. 18


def cnn(z: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """Eq. 19-21: convolutions along K on `[N, rows, K]`, ReLU between them, plus the input."""
    hidden = z
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        hidden = F.conv1d(hidden.relu() if layer else hidden, weight, bias, padding=1)
    return hidden + z


def chebyshev_basis(x: Tensor, degree: int) -> list[Tensor]:
    """Eq. 22-23: T_0 to T_degree of tanh(x). The cos/acos form has NaN gradients at +-1."""
    squashed = x.tanh()
    basis = [torch.ones_like(squashed), squashed]
    for _ in range(degree - 1):
        basis.append(2 * squashed * basis[-1] - basis[-2])
    return basis[: degree + 1]


def chebyshev_kan(x: Tensor, coeffs: Tensor) -> Tensor:
    """Eq. 24-25: the sum over m of `coeffs[m] * T_m(tanh x)`, element by element."""
    basis = chebyshev_basis(x, len(coeffs) - 1)
    total = coeffs[0] * basis[0]
    for coefficient, polynomial in zip(coeffs[1:], basis[1:], strict=True):
        total = total + coefficient * polynomial
    return total


def chebyshev_linear(x: Tensor, coeffs: Tensor) -> Tensor:
    """The dense layer: y[o] is the sum over i and m of `coeffs[i, o, m] * T_m(tanh x[i])`."""
    basis = torch.stack(chebyshev_basis(x, coeffs.shape[-1] - 1), dim=-1)
    return torch.einsum("...im,iom->...o", basis, coeffs)


def dense(features: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(torch.cat(list(features), dim=1).flatten(1), weight, bias)


class Form(NamedTuple):
    """The steps that `export` replaces with equal ones, which ONNX has, or runs faster."""

    from_rows: Callable[[Tensor], Tensor]
    dft: Callable[[Tensor], Tensor]
    spectral_topk: Callable[[Tensor, Tensor, Sequence[int]], Tensor]
    chebyshev_kan: Callable[[Tensor, Tensor], Tensor]
    dense: Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]


PLAIN = Form(from_rows, dft, spectral_topk, chebyshev_kan, dense)


def branch(
    x: Tensor,
    mix: Tensor | None,
    keep: Sequence[int],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    coeffs: Tensor | None,
    cnn_per_step: bool = False,
    form: Form = PLAIN,
) -> Tensor:
    """Eq. 13-25 on rows `[N, 2T, K]`. A step that is given no weights is left out."""
    if mix is not None:
        x = form.spectral_topk(x.unflatten(1, (2, -1)), mix, keep).flatten(1, 2)
    if weights and cnn_per_step:
        steps = x.unflatten(1, (2, -1)).transpose(1, 2)
        x = (
            cnn(steps.flatten(0, 1), weights, biases)
            .view(steps.shape)
            .transpose(1, 2)
            .flatten(1, 2)
        )
    elif weights:
        x = cnn(x, weights, biases)
    return x if coeffs is None else form.chebyshev_kan(x, coeffs)


def dense_fusion(
    features: Sequence[Tensor], weight: Tensor, bias: Tensor, form: Form = PLAIN
) -> Tensor:
    """Eq. 26-28: one linear layer from the branches' `[N, 2T, K]` to complex `[N, P, K]`."""
    flat = form.dense(features, weight, bias)
    return form.from_rows(flat.unflatten(1, (-1, features[0].shape[-1])))


def tap_fusion(features: Sequence[Tensor], weight: Tensor, form: Form = PLAIN) -> Tensor:
    """Eq. 26-28 at a cost linear in K: all subcarriers share one map, and all taps another."""
    future = form.from_rows(weight[0] @ features[0])
    if len(features) == 2:
        future = future + form.dft(form.from_rows(weight[1] @ features[1]))
    return future


def ar_forecast(history: Tensor, horizon: int) -> Tensor:
    """Complex `[..., A, T, K]` to `[..., A, P, K]` by a linear predictor for each delay tap.

    A user's antennas share their Doppler spectrum, so the predictor is fitted across them.
    """
    antennas, steps = history.shape[-3:-1]
    order = forecast_order(steps, horizon)
    user, scale = normalise(history, axes=3)
    taps = dft(user, inverse=True).movedim(-1, -3)  # [..., K, A, T]
    covariance = taps.mH @ taps
    covariance = covariance + covariance.flip(-2, -1).conj()  # forward-backward averaging
    ridge = antennas * RIDGE_PER_ANTENNA * torch.eye(order, device=history.device)
    forecasts = []
    for ahead in range(1, horizon + 1):
        size = order + ahead
        blocks = [covariance[..., i : i + size, i : i + size] for i in range(steps - size + 1)]
        summed = torch.stack(blocks).sum(0)
        # solve_ex doesn't raise, so a user with NaN can't fail the others.
        predictor, _ = torch.linalg.solve_ex(
            summed[..., :order, :order] + ridge, summed[..., :order, -1:]
        )
        forecasts.append(taps[..., -order:] @ predictor)
    return dft(torch.cat(forecasts, dim=-1).movedim(-3, -1)) * scale
