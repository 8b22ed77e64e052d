"""Seeded noise for training and evaluation."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor


def seeded_generator(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator that depends on `keys` alone, such as a seed and a step."""
    digest = hashlib.blake2b(repr(keys).encode(), digest_size=8).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest))


def white_noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Circular Gaussian noise of unit power, on the generator's device."""
    return torch.randn(*shape, dtype=torch.complex64, generator=generator, device=generator.device)
