"""Noisy batches that depend on the seed and the step alone, so that a run repeats and resumes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.errors import InputError
from ..data import Dataset, Sampler
from ..data.noise import live_weights, quick_noise, seeded_generator
from .processes import Processes
from .recipe import Recipe


class Batches:
    """Draws from each data set in turn; each sample gets fresh noise and a random phase.

    A batch holds whole users if the model needs them, and else single links of different users.
    """

    def __init__(
        self, datasets: Sequence[Dataset], recipe: Recipe, whole_users: bool, processes: Processes
    ) -> None:
        self.recipe, self.processes = recipe, processes
        self.samplers = []
        for dataset in datasets:
            links_each = dataset.antennas if whole_users else 1
            size = max(1, recipe.batch // links_each)
            if size % processes.count:
                raise InputError(
                    f"{processes.count} processes can't share {size} "
                    f"{'users' if whole_users else 'links'} equally: "
                    f"make --batch a multiple of {processes.count * links_each}"
                )
            self.samplers.append(Sampler(dataset, size, recipe.seed, links=not whole_users))
        self.has_losses = not all(sampler.survey.power.all() for sampler in self.samplers)

    def draw(self, step: int) -> tuple[Tensor, Tensor]:
        """This process's share of a batch, `(history, target)`, with each user at unit power."""
        rank, count, device = self.processes.rank, self.processes.count, self.processes.device
        sampler = self.samplers[step % len(self.samplers)]
        history, target = map(torch.from_numpy, sampler.batch(step, rank, count))
        if device.type == "cuda":  # a copy from pageable memory would wait for the last step
            history = history.pin_memory().to(device, non_blocking=True)
            target = target.pin_memory().to(device, non_blocking=True)

        # Each process draws for the whole batch, so that their number doesn't change the result.
        generator = seeded_generator(self.recipe.seed, step, device=device)
        draws = torch.rand(2, count, len(history), 1, 1, 1, generator=generator, device=device)
        phase = (2j * math.pi * draws[0, rank]).exp()
        history.mul_(phase)
        target.mul_(phase)
        live = live_weights(history) if sampler.survey.is_padded else None
        if self.recipe.snr is not None:
            low, high = self.recipe.snr
            level = 10 ** (draws[1, rank] * ((low - high) / 20) - low / 20)
            # Silence gets no noise: it is predicted exactly, and a lost snapshot stays lost.
            heard = history if self.has_losses else history[:, :, -1:]
            level = level * heard.any((1, 3), keepdim=True)
            history.addcmul_(quick_noise((count, *history.shape), generator)[rank], level)
        if live is not None:  # padding gets no noise, and doesn't thin out the loss
            history.mul_(live)
            target.mul_(live.amax((1, 2, 3), keepdim=True))
        return history, target
