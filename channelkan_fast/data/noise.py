"""Seeded noise for training and evaluation."""

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def seeded_generator(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator that depends on `keys` alone, such as a seed and a step."""
    digest = hashlib.blake2b(repr(keys).encode(), digest_size=8).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest))


def white_noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Circular Gaussian noise of unit power, on the generator's device."""
    return torch.randn(*shape, dtype=torch.complex64, generator=generator, device=generator.device)


def quick_noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """`white_noise` for training. On a CPU it makes independent draws from 65,536 Gaussian values.

    That takes a quarter of the time of `randn`, which would be a tenth of a training step.
    """
    if generator.device.type != "cpu":
        return white_noise(shape, generator)
    count = math.prod(shape)
    bits = np.random.SFC64(int(torch.randint(2**62, (), generator=generator)))
    picks = bits.random_raw(math.ceil(count / 4)).view(np.uint16)[:count]
    return torch.from_numpy(_gaussian_values().take(picks).reshape(shape))


def live_weights(channel: Tensor) -> Tensor:
    """Spreads unit power over the antennas and subcarriers of `[n, A, T, K]` that aren't all zero.

    The weights are `[n, A, 1, K]`. Padding gets none, and a user without padding gets ones.
    """
    live = channel.any(2, keepdim=True)
    live = (live.any(3, keepdim=True) & live.any(1, keepdim=True)).float()
    share = live.mean((1, 2, 3), keepdim=True)
    return live / share.masked_fill(share == 0, 1).sqrt()


@functools.cache
def _gaussian_values() -> np.ndarray:
    values = white_noise([2**16], seeded_generator()).numpy()
    return (values - values.mean()) / values.std()
