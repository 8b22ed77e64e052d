"""Inflating a MATLAB array's chunks on several threads; HDF5 itself would use one."""

import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import product

import h5py
import numpy as np

from ..boxes import Box

MOST_THREADS = 8


class Inflater:
    """Reads boxes of `dataset`, to the same result as indexing it."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset

    @cached_property
    def _applies(self) -> bool:
        """Whether every chunk is there, with deflate as its only filter, as MATLAB saves them."""
        dataset = self._dataset
        if dataset.compression != "gzip" or dataset.id.get_create_plist().get_nfilters() != 1:
            return False
        counts = (
            -(-size // side) for size, side in zip(dataset.shape, dataset.chunks, strict=True)
        )
        as_stored = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        return as_stored and dataset.id.get_num_chunks() == math.prod(counts)

    def __getitem__(self, box: Box) -> np.ndarray:
        dataset = self._dataset
        spans = [range(size)[side] for size, side in zip(dataset.shape, box, strict=True)]
        if any(span.step != 1 for span in spans) or not self._applies:
            return dataset[box]
        identifier, dtype, sides = dataset.id, dataset.dtype, dataset.chunks
        item = np.dtype((np.void, dtype.itemsize))  # copied whole, not field by field
        values = np.empty([len(span) for span in spans], item)
        chunks = list(product(*map(_overlaps, spans, sides)))
        threads = min(MOST_THREADS, os.cpu_count() or 1)

        def fill(first: int) -> None:
            for overlaps in chunks[first::threads]:
                corner, in_chunk, in_box = zip(*overlaps, strict=True)
                left_raw, stored = identifier.read_direct_chunk(corner)
                if not left_raw:
                    stored = zlib.decompress(stored, bufsize=item.itemsize * math.prod(sides) + 1)
                values[in_box] = np.frombuffer(stored, item).reshape(sides)[in_chunk]

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(threads)))
        return values.view(dtype)


def _overlaps(span: range, side: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: where each chunk starts, and its overlap with `span` as seen from both."""
    overlaps = []
    for corner in range(span.start - span.start % side, span.stop, side):
        start, stop = max(corner, span.start), min(corner + side, span.stop)
        in_span = slice(start - span.start, stop - span.start)
        overlaps.append((corner, slice(start - corner, stop - corner), in_span))
    return overlaps
