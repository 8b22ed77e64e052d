"""Where complex64 `[user, antenna, time, subcarrier]` lies, for reading any window quickly."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.paths import check_room
from ..files.boxes import Box, box_shape

ITEM_BYTES = np.dtype(np.complex64).itemsize


class MemoryStore:
    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def put(self, grid: tuple[int, ...], box: Box, values: np.ndarray) -> None:
        """Fills a box of the store, seen in the shape `grid`."""
        self._values.reshape(grid)[box] = values

    def take(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> np.ndarray:
        """A new array `[n, A, steps, K]`; with `antennas`, one link of each, `[n, 1, steps, K]`."""
        count, ports, length, subcarriers = self._values.shape
        user, antenna, step, subcarrier = self._values.strides
        windows = as_strided(
            self._values,
            (count, length - steps + 1, ports, steps, subcarriers),
            (user, step, antenna, step, subcarrier),
            writeable=False,
        )
        if antennas is None:
            return np.ascontiguousarray(windows[users, starts])
        return np.ascontiguousarray(windows[users, starts, antennas][:, None])


class FileStore:
    """The same in a file. Reading it beats mapping it, and its pages stay out of the process."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], offset: int = 0) -> None:
        self._file, self._shape, self._offset = file, shape, offset
        weakref.finalize(self, file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """Hands a worker the open file, since a scratch file has no name."""
        from multiprocessing.reduction import DupFd

        return self._received, (DupFd(self._file.fileno()), self._shape, self._offset)

    @classmethod
    def _received(cls, descriptor: Any, shape: tuple[int, ...], offset: int) -> "FileStore":
        return cls(os.fdopen(descriptor.detach(), "rb"), shape, offset)

    @classmethod
    def scratch(cls, shape: tuple[int, ...]) -> "FileStore":
        """In a file with no name, so that nothing stays behind however the process ends."""
        on_disk = "/var/tmp" if os.access("/var/tmp", os.W_OK) else None  # /tmp is often in memory
        folder = os.environ.get("TMPDIR") or on_disk or tempfile.gettempdir()
        check_room(Path(folder), ITEM_BYTES * math.prod(shape))
        return cls(tempfile.TemporaryFile(dir=folder), shape)

    def put(self, grid: tuple[int, ...], box: Box, values: np.ndarray) -> None:
        sides = box_shape(box)
        # From this axis on, the box is one run of the file.
        inner = max((axis for axis, size in enumerate(grid) if sides[axis] < size), default=0)
        corners = [np.arange(side.start, side.stop) for side in box[:inner]]
        corners += [np.array([side.start]) for side in box[inner:]]
        firsts = np.ravel_multi_index(np.ix_(*corners), grid)
        self._transfer(os.pwritev, firsts, np.ascontiguousarray(values))

    def take(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> np.ndarray:
        firsts, shape = self._runs(users, starts, steps, antennas)
        taken = np.empty(shape, np.complex64)
        self._transfer(os.preadv, firsts, taken)
        return taken

    def prefetch(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> None:
        """Has the system read ahead, in the background, what `take` would return."""
        firsts, shape = self._runs(users, starts, steps, antennas)
        size = ITEM_BYTES * math.prod(shape) // firsts.size
        for offset in self._offsets(firsts):
            os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)

    def _runs(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> tuple[np.ndarray, tuple[int, ...]]:
        """The first element of each run of the file that the windows take, and their shape."""
        _, ports, length, subcarriers = self._shape
        chosen = np.arange(ports)[None] if antennas is None else antennas[:, None]
        shape = (len(users), chosen.shape[1], steps, subcarriers)
        if steps == length:  # a user's links follow one another
            chosen = chosen[:, :1]
        return ((users[:, None] * ports + chosen) * length + starts[:, None]) * subcarriers, shape

    def _offsets(self, firsts: np.ndarray) -> list[int]:
        return (self._offset + ITEM_BYTES * firsts).ravel().tolist()

    def _transfer(self, move: Callable[..., int], firsts: np.ndarray, values: np.ndarray) -> None:
        """Reads or writes `values` in equal runs, which start at the elements `firsts`."""
        data, descriptor = values.reshape(-1).view(np.uint8).data, self._file.fileno()
        size = len(data) // max(1, firsts.size)
        for index, offset in enumerate(self._offsets(firsts)):
            run = data[index * size : (index + 1) * size]
            while (moved := move(descriptor, [run], offset)) < len(run):
                if not moved:
                    raise OSError(f"{self._file.name} was cut off while it was being read")
                run, offset = run[moved:], offset + moved
