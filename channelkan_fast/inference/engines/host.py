"""What the CPU engines share: NumPy arrays in and out. torch is imported only for a tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import InputError


class Ring(NamedTuple):
    """A stream's window `[..., A, T, K]`, whose time axis starts at `oldest` and wraps round."""

    rows: np.ndarray
    oldest: int

    def in_order(self) -> np.ndarray:
        return np.roll(self.rows, -self.oldest, axis=-2)


class HostEngine:
    config: Any

    def adopt(self, array: Any) -> np.ndarray:
        if not isinstance(array, np.ndarray):
            import torch

            if not isinstance(array, torch.Tensor):
                kind = f"{type(array).__module__}.{type(array).__name__}"
                raise InputError(f"a CPU predictor takes NumPy arrays and tensors, not {kind}")
            single = array if array.dtype is torch.complex64 else array.to(torch.complex64)
            array = single.numpy(force=True)
        array = np.ascontiguousarray(array, np.complex64)
        return array if array.flags.aligned else array.copy()

    def slide(self, window: Ring | None, snapshot: np.ndarray) -> Ring:
        steps = self.config.history
        rows, oldest = window or (
            np.zeros((*snapshot.shape[:-1], steps, snapshot.shape[-1]), np.complex64),
            0,
        )
        rows[..., oldest, :] = snapshot
        return Ring(rows, (oldest + 1) % steps)

    def keep(self, sounding: np.ndarray) -> np.ndarray:
        return sounding.copy()

    def stack(self, windows: Sequence[Sequence[Any]]) -> np.ndarray:
        *outer, subcarriers = windows[0][-1].shape
        history = np.empty((len(windows), *outer, len(windows[0]), subcarriers), np.complex64)
        for user, rows in zip(history, windows, strict=True):
            for step, row in enumerate(rows):
                user[..., step, :] = 0 if row is None else row
        return history.reshape(-1, *history.shape[-3:])

    def hand_back_error(self, error: np.ndarray, like: Any) -> Any:
        if isinstance(like, np.ndarray):
            return error
        import torch

        return torch.from_numpy(error).to(like.device)

    def hand_back(self, future: np.ndarray, like: Any) -> Any:
        if isinstance(like, np.ndarray):
            return future.astype(like.dtype.type, copy=False)
        import torch

        result = torch.from_numpy(future)
        same = like.is_cpu and like.dtype is torch.complex64
        return result if same else result.to(like.device, like.dtype)
