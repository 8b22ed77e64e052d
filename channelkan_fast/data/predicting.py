"""Streaming a file's histories through a predictor, into a file of the same layout."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core.console import track
from .files.boxes import box_shape, boxes
from .files.writing import array_writer
from .storage.tracks import BLOCK_SIZE, Tracks


def write_predictions(
    past: Tracks, predict: Callable[[np.ndarray], np.ndarray], horizon: int, out: Path
) -> tuple[int, ...]:
    """`predict` maps `[n, A, T, K]` to `[n, A, horizon, K]`. Returns the shape written."""
    layout, steps = past.layout, len(past.steps)
    # From [sample..., antenna..., time, subcarrier, complex] back to the order of the file.
    stored_order = np.argsort(layout.order)
    each_user = (*layout.sizes("antenna"), horizon, past.subcarriers, *layout.sizes("complex"))

    def stored(user_sides: tuple, other_sides: tuple) -> tuple:
        return tuple((*user_sides, *other_sides)[axis] for axis in stored_order)

    shape = stored(past.user_shape, each_user)
    while len(shape) > len(past.variable.shape) and shape[-1] == 1:  # as MATLAB dropped them
        shape = shape[:-1]
    rank = len(shape)
    dtype = np.dtype(np.float32 if layout.sizes("complex") else np.complex64)
    users_in_block = BLOCK_SIZE // (past.antennas * (steps + horizon) * past.subcarriers)
    one_user = stored((1,) * len(past.user_shape), each_user)[:rank]
    with array_writer(out, shape, dtype, one_user) as write:
        past.prepare(in_order=True)
        first = 0
        for box in track(boxes(past.user_shape, users_in_block), "Predicting"):
            users = first + np.arange(math.prod(box_shape(box)))
            future = np.ascontiguousarray(predict(past.take(users, 0 * users, steps)))
            future = future.view(dtype).reshape(box_shape(box) + each_user).transpose(stored_order)
            whole = (slice(None),) * len(each_user)
            write(stored(box, whole)[:rank], future.reshape(future.shape[:rank]))
            first += len(users)
    return shape
