"""The snapshots that `Predictor.step` has taken."""

from typing import Any

import numpy as np

from ..core.errors import InputError
from .engines import Engine
from .engines.host import Ring
from .lock import ForkSafeLock


class Stream:
    """Feeds an engine a window of the last `steps` snapshots. Any thread may use it."""

    def __init__(self, engine: Engine, steps: int) -> None:
        self._engine, self._steps = engine, steps
        self._lock = ForkSafeLock()
        # The window, the number of snapshots taken, and the last one's shape and dtype. They are
        # replaced at once, so that the child of a fork finds a step either taken or not begun.
        self._state: tuple[Any, int, Any, Any]
        self.reset()

    def reset(self) -> None:
        with self._lock.current:
            self._state = (None, 0, None, None)

    def step(self, snapshot: Any, predict: bool = True, **options: Any) -> Any | None:
        engine = self._engine
        with self._lock.current:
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
        with self._lock.current:
            window, taken, _, dtype = self._state
            if not taken:
                return []
            if isinstance(window, Ring):
                history = window.in_order()
            else:
                like = np.empty(0, np.complex128 if dtype.itemsize > 8 else np.complex64)
                history = self._engine.hand_back(window, like).copy()
        return list(np.moveaxis(history, -2, 0)[-taken:])
