"""`Sampler`: training batches that depend on the seed and the step alone."""

import resource

import numpy as np

from ..core.errors import InputError
from .dataset import Dataset

STEPS_AHEAD = 4


class Sampler:
    """Draws `size` samples at each step: whole users, or with `links` one link of each.

    A run can resume at any step, and gets the same batches from memory as from disk.
    """

    def __init__(self, dataset: Dataset, size: int, seed: int, links: bool = False) -> None:
        self.dataset, self.size, self.seed, self.links = dataset, size, seed, links
        # Surveying the targets too refuses their NaN before training starts.
        self.survey, *_ = [tracks.survey for tracks in dataset.sources]
        self._disk_reads = 0

    def batch(self, step: int, rank: int = 0, ranks: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """One rank's share of a step's history and target, as new arrays `[B, A or 1, T or P, K]`.

        Both are scaled so that the history of the whole user has a mean power of 1, on the antennas
        and subcarriers that aren't all zero.
        """
        dataset, (samples, antennas) = self.dataset, self._draw(step, rank, ranks)
        # Reading ahead costs a little, so it waits until the data has outgrown the page cache.
        disk_reads = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        if disk_reads != self._disk_reads:
            self._disk_reads = disk_reads
            dataset.prefetch(*self._draw(step + STEPS_AHEAD, rank, ranks))
        users, starts = dataset.locate(samples)
        steps = starts[:, None] + np.arange(dataset.history)
        power = self.survey.power[users[:, None], steps].mean(1)
        gain = (np.where(power > 0, power, 1) ** -0.5).astype(np.float32)[:, None, None, None]
        history, target = dataset.take(samples, antennas)
        for channel in (history, target):
            parts = channel.view(np.float32)
            parts *= gain
        return history, target

    def _draw(self, step: int, rank: int, ranks: int) -> tuple[np.ndarray, np.ndarray | None]:
        if self.size % ranks:
            raise InputError(f"a batch of {self.size} can't be shared evenly by {ranks} processes")
        count, share = len(self.dataset), self.size // ranks
        own = slice(rank * share, (rank + 1) * share)
        random = np.random.default_rng([self.seed, step])
        samples = random.choice(count, self.size, replace=count < self.size)
        if not self.links:
            return samples[own], None
        if self.survey.is_padded:
            live = self.survey.live_antennas[self.dataset.locate(samples)[0]]
            return samples[own], (live * random.random(live.shape)).argmax(1)[own]
        return samples[own], random.integers(self.dataset.antennas, size=self.size)[own]
