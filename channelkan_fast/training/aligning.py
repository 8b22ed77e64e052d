"""Training data without each sounding's own gain, phase and timing."""

from dataclasses import dataclass

import numpy as np

from ..data import Dataset, as_dataset
from ..inference.alignment import align


def aligned(dataset: Dataset) -> Dataset:
    """A copy in which each sample is aligned once. Split first, since it counts each as a user."""
    return as_dataset(_AlignedSamples(dataset))


@dataclass(frozen=True)
class _AlignedSamples:
    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        history, target = self.dataset[index]
        if self.dataset.other_band:
            return align(history), target
        # Random phases hide the common Doppler, so the target must lose the same as the history.
        joined, steps = align(np.concatenate([history, target], 1)), history.shape[1]
        return joined[:, :steps], joined[:, steps:]
