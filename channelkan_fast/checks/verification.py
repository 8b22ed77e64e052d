"""Comparing a fast result with the float64 reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import reference
from ..core.config import Config
from ..core.errors import InputError
from ..models.channelkan import ChannelKAN

OP_TOLERANCE = 1e-5
MODEL_TOLERANCE = 1e-4
BF16_TOLERANCE = 2e-2
DOPPLER_TOLERANCE = 1e-3
EXPECTED_ERROR_TOLERANCE = 2e-2  # it is a small difference of powers near 1


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """|actual - expected| / |expected| in float64. It is 0 for equal tensors, and inf for NaN."""
    if actual.shape != expected.shape:
        raise AssertionError(f"the shapes differ: {actual.shape} and {expected.shape}")
    wide = torch.promote_types(expected.dtype, torch.float64)
    actual, expected = (tensor.detach().to("cpu", wide) for tensor in (actual, expected))
    if torch.equal(actual, expected):
        return 0.0
    return ((actual - expected).norm() / expected.norm()).nan_to_num(torch.inf, torch.inf).item()


def near_ties(x: Tensor, keep: Sequence[int], margin: float = 2e-6) -> Tensor:
    """For `x` `[..., T, columns]`, the columns where fp32 rounding may decide which bins are kept.

    There the last bin kept and the first one dropped differ by under `margin` of the strongest.
    """
    ranked = torch.fft.rfft(x.detach().double(), dim=-2).abs().sort(-2, descending=True).values
    cuts = [count - 1 for count in keep if count < ranked.shape[-2]]
    gaps = (ranked[..., :-1, :] - ranked[..., 1:, :])[..., cuts, :]
    return (gaps < margin * ranked[..., :1, :]).any(-2)


def links_near_ties(config: Config, history: Tensor) -> Tensor:
    """For `history` `[..., A, T, K]`, the links `[..., A]` in which some column is near a tie."""
    window = history.detach().to(torch.complex128)
    if config.prior:
        forecast = reference.ar_forecast(window, config.horizon)
        window = torch.cat([window[..., config.horizon :, :], forecast], dim=-2)
    domains = reference.dual_domain(window.flatten(0, -3))[: len(config.domains)]
    columns = torch.cat(domains, dim=1).unflatten(1, (-1, config.history))
    ties = near_ties(columns, config.keep if config.multi_scale else ())
    return ties.flatten(1).any(1).view(history.shape[:-2])


def decided_history(config: Config, *leading: int) -> Tensor:
    """A random history `[*leading, T, K]` in which no link is near a tie."""
    while True:
        history = torch.randn(*leading, config.history, config.subcarriers, dtype=torch.complex64)
        if not links_near_ties(config, history).any():
            return history


def comparable_history(config: Config, users: int, antennas: int) -> Tensor:
    """A random history with a link to compare in its first user: long links often hold a tie."""
    generator = torch.Generator().manual_seed(0)
    shape = (users, antennas, config.history, config.subcarriers)
    for _ in range(20):
        history = torch.randn(shape, dtype=torch.complex64, generator=generator)
        if not links_near_ties(config, history[0]).all():
            return history
    raise InputError("the model is too large to check: every random link has a near-tie of bins")


def fading_channel(
    users: int,
    antennas: int,
    steps: int,
    subcarriers: int,
    paths: int = 6,
    delay_spread: float = 0.5,
    generator: torch.Generator | None = None,
) -> Tensor:
    """A noise-free sum of paths, each with its own Doppler shift, delay and antenna gains."""
    doppler, delay = torch.rand(2, users, paths, 1, generator=generator)
    gains = torch.randn(users, paths, antennas, dtype=torch.complex64, generator=generator)
    in_time = torch.exp(1j * (doppler - 0.5) * torch.arange(steps))
    in_frequency = torch.exp(-1j * delay_spread * delay * torch.arange(subcarriers))
    return torch.einsum("upa,upt,upk->uatk", gains, in_time, in_frequency)


def flat_fading_channel(users: int = 1) -> Tensor:
    """All its power is in one delay tap, so the forecast's equations are at their hardest."""
    return fading_channel(users, 8, 16, 48, paths=20, delay_spread=0)


def soundings(antennas: int, steps: int, subcarriers: int) -> Tensor:
    """Two noisy users. The second has lost a sounding, and each of its others has its own phase."""
    generator = torch.Generator().manual_seed(0)
    channel = fading_channel(2, antennas, steps, subcarriers, generator=generator)
    channel += 0.3 * torch.randn(channel.shape, dtype=channel.dtype, generator=generator)
    channel[1] *= torch.exp(6j * torch.rand(steps, 1, generator=generator))
    channel[1, :, steps // 2] = 0
    return channel


def random_model(config: Config, backend: str = "auto", seed: int = 0) -> ChannelKAN:
    """A model in which every weight matters: at its start values, the network gives zeros."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        model = ChannelKAN(config, backend)
        for name, weight in model.named_parameters():
            spread = weight.shape[-1] ** -0.5 if name == "fusion.weight" else 0.1
            if not (".convs." in name and name.endswith("weight")):
                weight.add_(spread * torch.randn_like(weight))
    return model


class _Oracle(ChannelKAN):
    def forward(self, history: Tensor) -> Tensor:
        return reference.predict(history, dict(self.named_parameters()), self.config)


def float64_twin(model: ChannelKAN) -> ChannelKAN:
    """`reference.predict` as a module, on a float64 copy of `model`'s weights on the CPU."""
    twin = _Oracle(model.config, "reference", device="meta")
    weights = {n: w.to("cpu", torch.float64, copy=True) for n, w in model.state_dict().items()}
    twin.load_state_dict(weights, assign=True)
    return twin


def model_error(model: ChannelKAN, history: Tensor, future: Tensor) -> float:
    """The relative error of `future` as `model`'s prediction, over the links not near a tie."""
    history = history.detach().to("cpu", torch.complex128)
    with torch.no_grad():
        expected = float64_twin(model)(history)
    decided = ~links_near_ties(model.config, history)
    if not decided.any():
        raise AssertionError("every link is near a tie, so nothing would be compared")
    return relative_error(future.cpu()[decided], expected[decided])
