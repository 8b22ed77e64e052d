"""HDF5, which includes MATLAB's v7.3 and the files that `channelkan simulate` writes."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from ..boxes import Box
from ..variable import Variable, plain_chunks, type_name
from .inflating import Inflater

VERSION_ATTRIBUTE = "channelkan_format_version"
FORMAT_VERSION = 1


def variables(path: Path) -> Iterator[Variable]:
    file = h5py.File(path, "r")
    if (version := file.attrs.get(VERSION_ATTRIBUTE, FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}: upgrade channelkan-fast"
        )
    with path.open("rb") as header:
        from_matlab = header.read(6) == b"MATLAB"
    for dataset in _datasets(file):
        if not from_matlab and "MATLAB_class" not in dataset.attrs:
            yield _plain(path, dataset)
        elif h5py.check_ref_dtype(dataset.dtype):
            yield _cells(path, dataset)
        else:
            yield _reversed(path, dataset)


def _datasets(file: h5py.File) -> list[h5py.Dataset]:
    # MATLAB keeps the contents of cells under #refs#, often by the thousand.
    found = [file.get(name) for name in file if name not in ("#refs#", "#subsystem#")]
    for group in [item for item in found if isinstance(item, h5py.Group)]:
        group.visititems(lambda _, item: found.append(item))
    return [item for item in found if isinstance(item, h5py.Dataset) and item.shape is not None]


def _plain(path: Path, dataset: h5py.Dataset) -> Variable:
    return Variable(
        path,
        dataset.name[1:],
        dataset.shape,
        type_name(dataset.dtype),
        lambda: dataset.dtype,
        dataset.__getitem__,
        dataset.chunks or plain_chunks(dataset.shape, column_major=False),
        dataset.id.get_offset() if _is_mappable(path, dataset) else None,
    )


def _is_mappable(path: Path, dataset: h5py.Dataset) -> bool:
    as_stored = dataset.id.get_type() == h5py.h5t.py_create(np.dtype(np.complex64))
    return as_stored and path.samefile(dataset.file.filename)


def _reversed(path: Path, dataset: h5py.Dataset) -> Variable:
    """A MATLAB array: column-major, so HDF5 has its axes in reverse."""
    inflater = Inflater(dataset)
    return Variable(
        path,
        dataset.name[1:],
        dataset.shape[::-1],
        type_name(dataset.dtype),
        lambda: dataset.dtype,
        lambda box: inflater[box[::-1]].T,
        (dataset.chunks or plain_chunks(dataset.shape, column_major=False))[::-1],
        from_matlab=True,
    )


def _cells(path: Path, dataset: h5py.Dataset) -> Variable:
    """A cell array, stacked along new leading axes if it holds arrays of one shape."""
    name, references = dataset.name[1:], dataset[()].T
    first = dataset.file[references.flat[0]]
    if not isinstance(first, h5py.Dataset):
        return Variable.held(path, name, references, from_matlab=True)
    shape = references.squeeze().shape + first.shape[::-1]

    @cache
    def stacked() -> np.ndarray:
        cells = [dataset.file[reference] for reference in references.flat]
        form = (first.shape, first.dtype)
        if not all(isinstance(c, h5py.Dataset) and (c.shape, c.dtype) == form for c in cells):
            raise InputError(f"the cells of {name!r} in {path} differ in shape or type")
        return np.stack([cell[()].T for cell in cells]).reshape(shape)

    def fetch(box: Box) -> np.ndarray:
        return stacked()[box]

    kind = f"cells of {type_name(first.dtype)}"
    return Variable(path, name, shape, kind, lambda: first.dtype, fetch, from_matlab=True)
