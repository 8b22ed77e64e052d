"""NumPy's files. Nothing is unpickled: an array of objects is listed, and can't be read."""

import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np

from ....core.errors import InputError
from ..boxes import Box, mapped_pieces
from ..variable import Variable, plain_chunks, type_name


def variables(path: Path) -> Iterator[Variable]:
    if path.suffix.lower() == ".npy":
        yield _mapped(path)
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy") and not Path(member).name.startswith("._"):  # macOS's twins
                with archive.open(member) as file:
                    shape, _, dtype = _header(file)
                yield _archived(path, member.removesuffix(".npy"), shape, dtype)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _mapped(path: Path) -> Variable:
    with path.open("rb") as file:
        shape, column_major, dtype = _header(file)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which are never loaded: save a plain array"
        )
    offset = np.load(path, mmap_mode="r").offset

    def fetch(box: Box) -> np.ndarray:
        view = np.load(path, mmap_mode="r")[box]
        values = np.empty_like(view, subok=False)
        for piece in mapped_pieces(view.shape, view.strides):
            values[piece] = np.load(path, mmap_mode="r")[box][piece]
        return values

    return Variable(
        path,
        "",
        shape,
        type_name(dtype),
        lambda: dtype,
        fetch,
        plain_chunks(shape, column_major),
        offset if dtype == np.complex64 and not column_major else None,
    )


def _archived(path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Variable:
    @cache
    def values() -> np.ndarray:
        with np.load(path) as archive:
            return archive[name]

    return Variable(path, name, shape, type_name(dtype), lambda: dtype, lambda box: values()[box])
