"""`Dataset`: samples of history and target, as windows on each user's snapshots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.console import track
from ..core.errors import InputError
from ..core.shapes import check_history
from .files.layout import OWN_AXES, find_layout
from .files.variable import Variable
from .storage.tracks import BLOCK_SIZE, Tracks


class Block(NamedTuple):
    """The samples from `start` to `stop`."""

    start: int
    stop: int
    history: np.ndarray
    target: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """One sample for each of `users` and each of `starts`, the first snapshot of its history.

    The targets follow the history in `past`, or are in `future` if they are stored apart.
    It serves as a `torch.utils.data.Dataset` of `(history, target)`, in the file's units.

    >>> channel = np.ones((10, 2, 20, 48), np.complex64)
    >>> data = Dataset.from_arrays(channel[:, :, :16], channel[:, :, 16:])
    >>> [len(part) for part in data.split(0.2, seed=0)]
    [8, 2]
    """

    past: Tracks
    future: Tracks | None
    history: int
    horizon: int
    users: np.ndarray
    starts: range
    user_speeds: np.ndarray | None = None
    other_band: bool = False  # FDD: the targets aren't on the history's subcarriers
    summary: str = ""

    @classmethod
    def from_arrays(
        cls,
        history: np.ndarray,
        target: np.ndarray,
        speeds: np.ndarray | None = None,
        other_band: bool = False,
    ) -> "Dataset":
        """From complex `[n, A, T, K]` and `[n, A, P, K]`, with each sample's km/h if known."""
        history, target = np.asarray(history), np.asarray(target)
        check_history(history)
        if history.ndim != 4 or history[:, :, :0].shape != target[..., :0, :].shape:
            raise InputError(
                f"the history and the target must be [n, A, T, K] and [n, A, P, K], not "
                f"{history.shape} and {target.shape}"
            )
        if speeds is not None and np.shape(speeds) != (len(history),):
            raise InputError(f"speeds must have one entry for each of the {len(history)} samples")
        past, future = _held("the history", history), _held("the target", target)
        return cls(
            past,
            future,
            history.shape[2],
            target.shape[2],
            np.arange(len(history)),
            range(1),
            None if speeds is None else np.asarray(speeds, float),
            other_band,
            f"{len(history):,} samples in memory",
        )

    def __len__(self) -> int:
        return len(self.users) * len(self.starts)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """What a `DataLoader` calls, for a whole batch."""
        for tracks in self.sources:
            tracks.prepare(in_order=False)
        samples = range(len(self))
        return list(zip(*self.take(np.array([samples[i] for i in indices], int)), strict=True))

    @property
    def antennas(self) -> int:
        return self.past.antennas

    @property
    def subcarriers(self) -> int:
        return self.past.subcarriers

    @property
    def speeds(self) -> np.ndarray | None:
        """Each sample's speed in km/h, if the file tells."""
        if self.user_speeds is None:
            return None
        return np.repeat(self.user_speeds[self.users], len(self.starts))

    @property
    def paths(self) -> list[Path]:
        """The files that it reads."""
        return [path for tracks in self.sources for path in tracks.variable.files]

    @property
    def sources(self) -> list[Tracks]:
        return [self.past] if self.future is None else [self.past, self.future]

    def locate(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The user and the first snapshot of each sample."""
        user, window = np.divmod(samples, len(self.starts))
        return self.users[user], window + self.starts.start

    def take(
        self, samples: np.ndarray, antennas: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The history and target of any samples; with `antennas`, of one link of each."""
        history, target = (tracks.take(*part, antennas) for tracks, part in self._parts(samples))
        return history, target

    def prefetch(self, samples: np.ndarray, antennas: np.ndarray | None = None) -> None:
        """Starts the disk on a later `take`."""
        for tracks, part in self._parts(samples):
            tracks.prefetch(*part, antennas)

    def _parts(
        self, samples: np.ndarray
    ) -> list[tuple[Tracks, tuple[np.ndarray, np.ndarray, int]]]:
        """Where the history and the target lie: the users, the first snapshots and how many."""
        users, starts = self.locate(samples)
        target_starts = starts + self.history if self.future is None else starts
        return [
            (self.past, (users, starts, self.history)),
            (self.future or self.past, (users, target_starts, self.horizon)),
        ]

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """New complex64 arrays `[n, A, T, K]` and `[n, A, P, K]`, in the file's units."""
        for tracks in self.sources:
            tracks.prepare(in_order=True)
        return self.take(np.arange(*slice(start, stop).indices(len(self))))

    def blocks(self, label: str | None = None) -> Iterator[Block]:
        """Every sample in order, behind a progress bar if there is a label.

        The edges depend on the sizes alone, so seeded noise is the same for every container.
        """
        for tracks in self.sources:
            tracks.prepare(in_order=True)
        sample = self.antennas * (self.history + self.horizon) * self.subcarriers
        size = max(1, BLOCK_SIZE // sample)
        for start in track(range(0, len(self), size), label):
            stop = min(start + size, len(self))
            yield Block(start, stop, *self.read(start, stop))

    def split(self, fraction: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """The rest and `fraction` of the users; of one recording, the start and the end.

        No user, and no snapshot of a recording, is on both sides.
        """
        if not 0 < fraction < 1:
            raise InputError(f"the validation fraction must be between 0 and 1, not {fraction}")
        if (count := len(self.users)) > 1:
            held_out = min(count - 1, max(1, round(fraction * count)))
            shuffled = np.random.default_rng(seed).permutation(self.users)
            rest, chosen = np.sort(shuffled[held_out:]), np.sort(shuffled[:held_out])
            return replace(self, users=rest), replace(self, users=chosen)
        window = self.history + self.horizon
        snapshots = len(self.starts) + window - 1
        if snapshots < 2 * window:
            raise InputError(
                f"one user with {snapshots} snapshots can't be split for validation: that takes "
                f"two users, or a recording of {2 * window} snapshots"
            )
        cut = snapshots - min(snapshots - window, max(window, round(fraction * snapshots)))
        early, late = self.starts[: cut - window + 1], self.starts[cut:]
        return replace(self, starts=early), replace(self, starts=late)


def _held(name: str, array: np.ndarray) -> Tracks:
    variable = Variable.held(Path(name), "", array)
    return Tracks(variable, find_layout(variable, OWN_AXES), range(array.shape[2]))
