"""The recipe for the `doppler` weights."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from channelkan_fast.core.console import track
from channelkan_fast.core.doppler_config import NETWORKS
from channelkan_fast.data.noise import quick_noise, seeded_generator
from channelkan_fast.evaluation.metrics import energy, nmse
from channelkan_fast.models.doppler import DopplerKAN
from channelkan_fast.reference.doppler import Fit
from channelkan_fast.reference.doppler_network import expected_error

Users = tuple[Tensor, Tensor]
EXAMPLES_IN_A_STEP = 2
DECAY = 0.998
STEPS_BETWEEN_TURNS = 100


class WhitenedAdam:
    """Adam in the eigenvectors of the gradients' covariance, which is small enough to keep whole.

    The log spectra that a network takes are nearly equal, so plain Adam is slow to part them.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights, self.steps = weights, 0
        size = sum(weight.numel() for weight in weights)
        self.basis, self.covariance = torch.eye(size), torch.zeros(size, size)
        self.mean, self.squares = torch.zeros(size), torch.zeros(size)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradient = torch.cat(
            [each.grad.flatten() for each in self.weights if each.grad is not None]
        )
        self.steps += 1
        self.covariance.addr_(gradient, gradient, beta=DECAY, alpha=1 - DECAY)
        self.mean.lerp_(gradient, 0.1)
        self.squares.lerp_((gradient @ self.basis).square(), 1 - DECAY)
        if self.steps % STEPS_BETWEEN_TURNS == 0:
            self.squares, self.basis = torch.linalg.eigh(self.covariance)
        squares = self.squares.clamp(min=0) / (1 - DECAY**self.steps)
        # Until the covariance has full rank, the directions that it hasn't seen need more damping.
        damping = squares.mean() * (1e-4 + math.exp(-self.steps / 200)) + 1e-20
        change = self.basis @ (self.mean @ self.basis / (squares + damping).sqrt())
        sizes = [weight.numel() for weight in self.weights]
        for weight, part in zip(self.weights, change.split(sizes), strict=True):
            weight -= rate * part.view_as(weight)


def example(
    pool: Sequence[Users], random: np.random.Generator, noise: torch.Generator, far: float = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """One user's noisy history, the instants to predict and the channel at them.

    In a share `far` of them, the instants lie anywhere from the last snapshots on.
    """
    history, target = pool[int(random.integers(len(pool)))]
    user = torch.cat([history, target], 2)[random.integers(len(history))][None]
    if random.random() < 0.5:
        user = user.flip(2).conj().resolve_conj().flip(3)  # as likely a channel as the original
    if random.random() < 0.15:  # neighbouring ports alone
        user = user[:, : random.choice([1, 2, 4, 8, 8])]
    past, ahead, kind = user[:, :, :-4], torch.arange(1.0, 5), random.random()
    future = user[:, :, -4:]
    if kind < 0.1:
        past = past[:, :, -random.choice([2, 2, 3, 4, 6, 8, 12]) :]
    elif kind < 0.16 and _is_smooth(user):  # every other snapshot, and the instants between them
        past, ahead, future = past[:, :, 1::2], torch.arange(5) / 2, user[:, :, -5:]
    elif kind > 1 - far:
        steps = int(random.integers(2, past.shape[2] + 1))
        later = torch.tensor(random.integers(steps - 2, user.shape[2], 4))
        past, ahead, future = past[:, :, :steps], later + 1.0 - steps, user[:, :, later]
    snr_db = random.choice(
        [random.uniform(-3, 45), random.uniform(15, 42), 80], p=[0.7, 0.28, 0.02]
    )
    level = past.abs().square().mean().sqrt() * 10 ** (-snr_db / 20)
    past = past + level * quick_noise(past.shape, noise)
    if random.random() < 0.3:
        past[:, :, _lost(past.shape[2], random)] = 0
    if random.random() < 0.05:  # guard bands, and a null in the middle
        place = torch.linspace(-1, 1, past.shape[3]).abs()
        is_live = (place < random.uniform(0.7, 1.1)) & (place > place.min())
        past, future = past * is_live, future * is_live
    return past, ahead, future


def _lost(steps: int, random: np.random.Generator) -> np.ndarray:
    """Snapshots that leave two at least: a few, nearly all, or all but an evenly spaced series."""
    kind = random.random()
    if kind < 0.12 and steps > 8:
        return np.flatnonzero(np.arange(steps)[::-1] % random.integers(2, 5))
    most = steps - 2 if kind < 0.5 else 3 * steps // 8
    among = steps - (random.random() < 0.7)  # an error of stale news teaches little
    return random.choice(among, random.integers(most // 3, most + 1), replace=False)


def _is_smooth(user: Tensor) -> bool:
    """Whether the Doppler is low enough not to alias at twice the period."""
    return bool(nmse(user[:, :, 1:], user[:, :, :-1]) < 0.5)


def _extrapolate(model: DopplerKAN, past: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
    """Without alignment, which has no weights and which these users don't need."""
    return Fit(past, model.weights(), model.config, align=False).extrapolate(ahead.double())


def fit(model: DopplerKAN, pool: Sequence[Users], steps: int, rate: float, seed: int) -> None:
    """Minimises the mean log NMSE, so that a user who is easy to predict counts as much as any."""
    random, noise = np.random.default_rng(seed), seeded_generator(seed)
    networks = [model.get_submodule(name) for name in NETWORKS]
    optimisers = [WhitenedAdam(list(network.parameters())) for network in networks]
    for step in track(range(steps), "Training"):
        model.zero_grad()
        for _ in range(EXAMPLES_IN_A_STEP):
            past, ahead, future = example(pool, random, noise)
            (nmse(_extrapolate(model, past, ahead)[0], future) + 1e-6).log().sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 3, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.step(rate * min((step + 1) / 50, 1 - step / steps))


def instant_errors(predicted: Tensor, future: Tensor) -> Tensor:
    """`[..., P]`: what the expected error stands for, each instant's own NMSE."""
    return energy(predicted - future, (-3, -1)) / energy(future, (-3, -1))


def calibrate(model: DopplerKAN, pool: Sequence[Users], users: int, steps: int, seed: int) -> None:
    """Fits the error's network to the errors that the finished model makes, in decibels."""
    random, noise = np.random.default_rng(seed), seeded_generator(seed)
    seen = []
    with torch.no_grad():
        for _ in track(range(users), "Calibrating"):
            past, ahead, future = example(pool, random, noise, far=0.25)
            predicted, clues = _extrapolate(model, past, ahead)
            seen.append((clues[0], instant_errors(predicted, future)[0].clamp(max=1)))
    clues, errors = map(torch.cat, zip(*seen, strict=True))
    weights = {
        name: (0.3 * torch.randn(weight.shape, generator=noise)).requires_grad_()
        for name, weight in model.error.named_buffers("error")
    }
    optimiser = torch.optim.AdamW(weights.values())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=steps)
    for batch in torch.randint(len(clues), (steps, 512), generator=noise):
        optimiser.zero_grad()
        expected, found = (expected_error(clues[batch], weights), errors[batch])
        torch.nn.functional.huber_loss(expected.log(), found.log(), delta=0.5).backward()
        optimiser.step()
        schedule.step()
    model.load_state_dict(weights, strict=False)
