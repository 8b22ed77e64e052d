"""A user's own `torch.utils.data.Dataset`, as one of ours."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.shapes import check_history
from .dataset import Dataset
from .files.boxes import Box
from .files.layout import OWN_AXES, find_layout
from .files.variable import Variable
from .storage.tracks import Tracks


def as_dataset(samples: Any) -> Dataset:
    """From anything with a length whose items are complex `(history [A, T, K], target [A, P, K])`.

    Each item is read once, now, into memory or a scratch file, and counts as one user.
    """
    if isinstance(samples, Dataset):
        return samples
    indexed = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
    if isinstance(samples, str) or not indexed or not len(samples):
        raise InputError(
            "the data must have a length and give (history, target) pairs by index, and this "
            f"{type(samples).__name__} doesn't. For a file, call `open_dataset`"
        )
    first = _pair(samples, 0)
    (antennas, history, subcarriers), horizon = first[0].shape, first[1].shape[1]
    shapes = (antennas, history, subcarriers), (antennas, horizon, subcarriers)

    def joined(index: int) -> np.ndarray:
        pair = _pair(samples, index) if index else first
        if (own := tuple(part.shape for part in pair)) != shapes:
            raise InputError(f"sample {index} has the shapes {own}, where {shapes} are expected")
        return np.concatenate(pair, axis=1)

    def fetch(box: Box) -> np.ndarray:
        return np.stack([joined(index)[box[1:]] for index in range(len(samples))[box[0]]])

    one = Variable.held(Path(f"the {type(samples).__name__}"), "", joined(0)[None])
    variable = replace(one, shape=(len(samples), *one.shape[1:]), fetch=fetch, chunks=one.shape)
    tracks = Tracks(variable, find_layout(variable, OWN_AXES), range(history + horizon))
    tracks.prepare(in_order=False)  # in one pass, or a random item's two parts wouldn't match
    users, summary = np.arange(len(samples)), f"{len(samples):,} samples from {variable}"
    return Dataset(
        tracks, None, history, horizon, users, range(1), None, _in_other_band(samples), summary
    )


def _pair(samples: Any, index: int) -> list[np.ndarray]:
    item = samples[index]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"sample {index} isn't a (history, target) pair")
    pair = [part.numpy(force=True) if hasattr(part, "numpy") else np.asarray(part) for part in item]
    if any(part.ndim != 3 or part.dtype.kind != "c" for part in pair):
        found = " and ".join(f"{part.dtype} {part.shape}" for part in pair)
        raise InputError(f"sample {index} must be complex [A, T, K] and [A, P, K], not {found}")
    for part in pair:
        check_history(part)
    return pair


def _in_other_band(samples: Any) -> bool:
    """Looks through torch's `Subset` and `ConcatDataset`, so that FDD targets stay known."""
    parts = [samples.dataset] if hasattr(samples, "dataset") else getattr(samples, "datasets", [])
    return getattr(samples, "other_band", False) or any(map(_in_other_band, parts))
