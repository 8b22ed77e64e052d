"""Writing a large array box by box, as `.npy`, `.mat` or HDF5."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...core.errors import InputError
from ...core.kinds import NPY_HEADER_BYTES, NPY_START, PREDICTION_VARIABLE, Kind
from ...core.paths import atomic_output, check_room
from .boxes import Box, mapped_pieces

HDF5_SUFFIXES = (".h5", ".hdf5")
# Up to this size a .mat is v5, which SciPy and Octave read too, and which is built in memory.
MAT_V5_BYTES = 2**27

Write = Callable[[Box, np.ndarray], None]


class _DeferringFile(io.FileIO):
    """Keeps a write error for later: HDF5 can't close a file after one, and crashes at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0


@contextmanager
def new_hdf5(path: Path, **options: Any) -> Iterator[h5py.File]:
    """An HDF5 file to write, for which a full disk is an ordinary `OSError`."""
    with _DeferringFile(path, "wb+") as stream:
        try:
            with h5py.File(stream, "w", **options) as file:
                yield file
        finally:
            if stream.error:
                raise stream.error


def check_output_kind(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".mat", *HDF5_SUFFIXES):
        raise InputError(f"can't write {path}: the name must end in .npy, .mat, .h5 or .hdf5")


@contextmanager
def array_writer(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, sample: tuple[int, ...]
) -> Iterator[Write]:
    """Yields `write(box, values)`. Boxes are whole multiples of `sample`, the shape of one sample.

    `path` is replaced only once the block has ended well.
    """
    check_output_kind(path)
    size, suffix = math.prod(shape) * dtype.itemsize, path.suffix.lower()
    with atomic_output(path, Kind.PREDICTION) as scratch:
        check_room(scratch.parent, size)
        writer: AbstractContextManager[Write]
        if suffix == ".npy":
            writer = _npy(scratch, shape, dtype)
        elif suffix in HDF5_SUFFIXES:
            writer = _hdf5(scratch, shape, dtype)
        elif size <= MAT_V5_BYTES:
            writer = _mat_v5(scratch, shape, dtype)
        else:
            writer = _mat_v73(scratch, shape, dtype, sample)
        with writer as write:
            yield write


@contextmanager
def _npy(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Write]:
    header = repr({"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))})
    with path.open("wb") as file:
        file.write((NPY_START + header.encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n")
        # Claimed now: a full disk under a mapped file would kill the process.
        os.posix_fallocate(file.fileno(), 0, NPY_HEADER_BYTES + math.prod(shape) * dtype.itemsize)
    strides = np.lib.format.open_memmap(path, "r").strides

    def write(box: Box, values: np.ndarray) -> None:
        for piece in mapped_pieces(values.shape, strides):
            np.lib.format.open_memmap(path, "r+")[box][piece] = values[piece]

    yield write


@contextmanager
def _hdf5(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Write]:
    with new_hdf5(path) as file:
        yield file.create_dataset(PREDICTION_VARIABLE, shape, dtype).__setitem__


@contextmanager
def _mat_v5(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Write]:
    import scipy.io

    array = np.empty(shape, dtype, order="F")
    yield array.__setitem__
    with path.open("wb") as file:
        scipy.io.savemat(file, {PREDICTION_VARIABLE: array})


@contextmanager
def _mat_v73(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, sample: tuple[int, ...]
) -> Iterator[Write]:
    """HDF5 with the axes reversed, behind MATLAB's header. A chunk is one sample."""
    stored = np.dtype([("real", "<f4"), ("imag", "<f4")]) if dtype.kind == "c" else dtype
    with new_hdf5(path, userblock_size=512) as file:
        dataset = file.create_dataset(PREDICTION_VARIABLE, shape[::-1], stored, chunks=sample[::-1])
        dataset.attrs["MATLAB_class"] = np.bytes_("single")

        def write(box: Box, values: np.ndarray) -> None:
            dataset[box[::-1]] = np.ascontiguousarray(values.T).view(stored)

        yield write
    with path.open("rb+") as file:
        text = b"MATLAB 7.3 MAT-file, Platform: channelkan-fast, HDF5 schema 1.00 ."
        file.write(text.ljust(116) + bytes(8) + b"\x00\x02IM")
