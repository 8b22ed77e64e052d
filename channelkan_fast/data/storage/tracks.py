"""A stored array seen as complex64 `[user, antenna, time, subcarrier]`, in bounded memory."""

import math
import weakref
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core import limits
from ...core.console import track
from ...core.errors import InputError
from ..files.boxes import Box, box_shape, boxes
from ..files.layout import Layout, parse_subcarriers
from ..files.variable import Variable, join_parts
from .stores import FileStore, MemoryStore
from .survey import Survey

# All in complex values, of 8 bytes each.
BLOCK_SIZE = 2**21  # handed to a caller at a time
SLAB_SIZE = 2**22  # read from a container at a time
COVER_SIZE = 2**24  # read around scattered samples, before unpacking is the cheaper way
MEMORY_SIZE = 25_000_000  # the largest array that is unpacked to memory, not to a scratch file

MAX_SNAPSHOTS = 2**31

Store = MemoryStore | FileStore

# However many files are open, they share the memory of two large arrays.
_in_memory: "weakref.WeakSet[Tracks]" = weakref.WeakSet()


class Tracks:
    """Each user's snapshots `steps` of a variable, at the chosen subcarriers.

    MATLAB's chunks hold a few values of every user, so one user can't be read without inflating
    the whole file. Such a file is unpacked once, chunk by chunk, into a store in user order.
    """

    def __init__(
        self, variable: Variable, layout: Layout, steps: range, subcarriers: str | None = None
    ) -> None:
        self.variable, self.layout, self.steps = variable, layout, steps
        count = layout.sizes("subcarrier")[0]
        self._chosen = None if subcarriers is None else parse_subcarriers(subcarriers, count)
        self.user_shape = layout.sizes("sample")
        self.users = math.prod(self.user_shape)
        self.antennas = math.prod(layout.sizes("antenna"))
        self.subcarriers = count if self._chosen is None else len(self._chosen)
        for name, size, most in [
            ("antennas", self.antennas, limits.MAX_ANTENNAS),
            ("subcarriers", self.subcarriers, limits.MAX_SUBCARRIERS),
            ("snapshots over all samples", self.users * len(steps), MAX_SNAPSHOTS),
        ]:
            if size > most:
                raise InputError(
                    f"{variable} has {size:,} {name} when read as {layout}, and the limit is "
                    f"{most:,}: check --axes"
                )
        self.shape = (self.users, self.antennas, len(steps), self.subcarriers)
        self._order = layout.order[: -1 if layout.sizes("complex") else None]
        # The same array with its sample and antenna axes kept apart.
        self.grid = self.user_shape + layout.sizes("antenna") + self.shape[2:]
        chunks = (variable.chunks or ()) + (1,) * len(layout.shape)
        self._chunks = tuple(chunks[axis] for axis in self._order)
        # A read takes in the subcarriers between the chosen ones too.
        self._width = int(np.ptp(self.subcarrier_index)) + 1
        self._store: Store | None = None
        self._first_step = 0  # of `steps`, in the store
        self._checked = False

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the store and not the container, so a file is unpacked only once."""
        self._stored()
        readers: Any = dict.fromkeys(["dtype", "fetch", "obstacle"])
        return vars(self) | {"variable": replace(self.variable, **readers)}

    @property
    def subcarrier_index(self) -> np.ndarray:
        """Where each subcarrier lies in the file."""
        return np.arange(self.subcarriers) if self._chosen is None else self._chosen

    def read_box(self, box: Box) -> np.ndarray:
        """A box of `grid`, straight from the container: any complex type, in any memory order."""
        steps = self.steps[box[-2]]
        sides = [*box[:-2], slice(steps.start, steps.stop), box[-1], slice(None)]
        if self._chosen is not None:
            chosen = self._chosen[box[-1]]
            sides[-2] = slice(chosen.min(), chosen.max() + 1)
        stored = [sides[self.layout.order.index(axis)] for axis in range(len(self.variable.shape))]
        with np.errstate(over="ignore"):  # reported as Inf, with its place
            values = self.variable.read(tuple(stored))
            values = values.reshape(values.shape + (1,) * (len(self.layout.shape) - values.ndim))
            values = values.transpose(self.layout.order)
            if self.layout.sizes("complex"):
                values = join_parts(values[..., 0], values[..., 1])
            values = values.astype(np.complex64, copy=False)
        return values if self._chosen is None else values[..., chosen - chosen.min()]

    def prepare(self, in_order: bool) -> None:
        """Unpacks the variable, unless it is large and can be read as it is stored."""
        if not (in_order and self._streams):
            self._stored()

    def take(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None = None
    ) -> np.ndarray:
        """A new array `[n, A, steps, K]`; with `antennas`, one link of each, `[n, 1, steps, K]`."""
        taken = self._take_directly(users, starts, steps, antennas) if self._store is None else None
        if taken is None:
            store = self._stored()
            taken = store.take(users, starts + self._first_step, steps, antennas)
        if not self._checked and (bad := _first_not_finite(taken)):
            raise self._not_finite(users[bad[0]], starts[bad[0]] + bad[2])
        return taken

    def prefetch(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> None:
        """Starts the disk on a later `take`."""
        if isinstance(self._store, FileStore):
            self._store.prefetch(users, starts + self._first_step, steps, antennas)

    @cached_property
    def survey(self) -> Survey:
        """From a pass over every snapshot, which also refuses NaN."""
        self.prepare(in_order=False)

        def read(box: Box) -> tuple[Box, np.ndarray]:
            users, steps = np.arange(box[0].start, box[0].stop), box_shape(box)[1]
            return box, self.take(users, np.full_like(users, box[1].start), steps)

        most = BLOCK_SIZE // (self.antennas * self.subcarriers)
        cuts = track(boxes((self.users, len(self.steps)), most), self._label("Scanning"))
        survey = Survey.of(self.shape, map(read, cuts))
        self._checked = True
        return survey

    @property
    def _is_large(self) -> bool:
        return self.variable.chunks is not None and math.prod(self.shape) > MEMORY_SIZE

    @property
    def _is_unpacked(self) -> bool:
        """Whether the file already holds what unpacking would make."""
        in_order = self._order == sorted(self._order)
        return self.variable.offset is not None and self._chosen is None and in_order

    @property
    def _streams(self) -> bool:
        """Whether it is large, and neighbouring samples come without inflating many others."""
        if not self._is_large or self._is_unpacked:
            return False
        rows = self._chunks[0] * math.prod(self.user_shape[1:]) if self.user_shape else 1
        steps = min(len(self.steps), max(self._chunks[-2], 2 * limits.MAX_HISTORY))
        return min(rows, self.users) * self.antennas * steps * self._width <= BLOCK_SIZE

    def _take_directly(
        self, users: np.ndarray, starts: np.ndarray, steps: int, antennas: np.ndarray | None
    ) -> np.ndarray | None:
        """From one box of the container, or None if the windows lie too far apart for that."""
        if not len(users):
            return None
        row = math.prod(self.user_shape[1:])
        rows = slice(int(users.min()) // row, int(users.max()) // row + 1)
        span = slice(int(starts.min()), int(starts.max()) + steps)
        shape = ((rows.stop - rows.start) * row, self.antennas, span.stop - span.start)
        if math.prod(shape) * self._width > COVER_SIZE:
            return None
        box = [slice(None)] * len(self.grid)
        box[-2] = span
        if self.user_shape:
            box[0] = rows
        covering = MemoryStore(self.read_box(tuple(box)).reshape(*shape, -1))
        return covering.take(users - rows.start * row, starts - span.start, steps, antennas)

    def _stored(self) -> Store:
        if self._store is not None:
            return self._store
        held = sum(map(math.prod, [self.shape, *(tracks.shape for tracks in _in_memory)]))
        if self.variable.chunks is None or not (self._is_large or held > 2 * MEMORY_SIZE):
            _in_memory.add(self)
            return self._unpack(MemoryStore(np.empty(self.shape, np.complex64)))
        if self._is_unpacked:
            shape = (self.users, self.antennas, self.layout.steps, self.subcarriers)
            self._store = FileStore(self.variable.path.open("rb"), shape, self.variable.offset or 0)
            self._first_step = self.steps.start
            return self._store
        try:
            return self._unpack(FileStore.scratch(self.shape))
        except OSError as error:
            raise InputError(
                f"can't unpack {self.variable}: {error}. Set TMPDIR to a folder with more room"
            ) from error

    def _unpack(self, store: Store) -> Store:
        slab = SLAB_SIZE * self.subcarriers // self._width
        for box in track(boxes(self.grid, slab, self._chunks), self._label("Unpacking")):
            values = self.read_box(box)
            if bad := _first_not_finite(values):
                place = [side.start + index for side, index in zip(box, bad, strict=True)]
                user = np.ravel_multi_index(place[: len(self.user_shape)], self.user_shape)
                raise self._not_finite(int(user), place[-2])
            store.put(self.grid, box, values)
        self._store, self._checked = store, True
        return store

    def _label(self, doing: str) -> str | None:
        return f"{doing} the data" if math.prod(self.shape) > SLAB_SIZE else None

    def _not_finite(self, user: int, step: int) -> InputError:
        place = f"snapshot {self.steps[step]}"
        if len(self.user_shape) > 1:
            index = tuple(map(int, np.unravel_index(user, self.user_shape)))
            place = f"sample {user}, which is {index} on the sample axes, at {place}"
        elif self.user_shape:
            place = f"sample {user}, at {place}"
        return InputError(f"{self.variable} has NaN or Inf in {place} (counting from 0)")


def _first_not_finite(values: np.ndarray) -> tuple[int, ...] | None:
    flat = values.ravel(order="K")
    if np.isfinite(flat.view(flat.real.dtype)).all():
        return None
    return tuple(map(int, np.unravel_index(np.isfinite(values).argmin(), values.shape)))
