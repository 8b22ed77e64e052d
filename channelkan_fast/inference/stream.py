"""The snapshots that `Predictor.step` has taken."""

import os
import threading
import weakref
from typing import Any

import numpy as np

from ..core.errors import InputError
from .engines import Engine
from .engines.host import Ring

_STREAMS: "weakref.WeakSet[Stream]" = weakref.WeakSet()


class Stream:
    """Feeds an engine a window of the last `steps` snapshots. Any thread may use it."""

    def __init__(self, engine: Engine, steps: int) -> None:
        self._engine, self._steps = engine, steps
        self._lock = threading.Lock()
        # The window, the number of snapshots taken, and the last one's shape and dtype. They are
        # replaced at once, so that the child of a fork finds a step either taken or not begun.
        self._state: tuple[Any, int, Any, Any]
        self.reset()
        _STREAMS.add(self)

    def reset(self) -> None:
        with self._lock:
            self._state = (None, 0, None, None)

    def step(self, snapshot: Any, predict: bool = True, **options: Any) -> Any | None:
        engine = self._engine
        with self._lock:
            window, taken, shape, _ = self._state
            if taken and snapshot.shape != shape:
                raise InputError(
                    f"the snapshot has the shape {tuple(snapshot.shape)}, but the stream began "
                    f"with {tuple(shape)}: call reset() to start another"
                )
            window = engine.slide(window, engine.adopt(snapshot))
            self._state = (window, taken + 1, snapshot.shape, snapshot.dtype)
            if taken + 1 < self._steps or not predict:
                return None
            return engine.hand_back(engine.predict(window, **options), snapshot)

    def snapshots(self) -> list[np.ndarray]:
        """Copies of those in the window, oldest first, which bring any stream to this state."""
        with self._lock:
            window, taken, _, dtype = self._state
            if not taken:
                return []
            if isinstance(window, Ring):
                history = window.in_order()
            else:
                like = np.empty(0, np.complex128 if dtype.itemsize > 8 else np.complex64)
                history = self._engine.hand_back(window, like).copy()
        return list(np.moveaxis(history, -2, 0)[-taken:])


def _renew_locks() -> None:
    """The threads that held them don't exist in the child of a fork."""
    for stream in _STREAMS:
        stream._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)
