"""HDF5, which includes MATLAB's v7.3 and the files that `channelkan simulate` writes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import h5py
import numpy as np

from ....core.errors import InputError
from ....core.kinds import DATA_FORMAT_VERSION, VERSION_ATTRIBUTE
from ..boxes import Box
from ..naming import is_history, is_target
from ..variable import BROKEN_LINK, UNEQUAL_CELLS, Variable, plain_chunks, type_name
from .cells import odd_cell
from .hdf5_sources import obstacle, source_files
from .inflating import Inflater


def variables(path: Path) -> Iterator[Variable]:
    file = h5py.File(path, "r")
    if (version := file.attrs.get(VERSION_ATTRIBUTE, DATA_FORMAT_VERSION)) != DATA_FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads version "
            f"{DATA_FORMAT_VERSION}: upgrade channelkan-fast"
        )
    with path.open("rb") as header:
        from_matlab = header.read(6) == b"MATLAB"
    for name, item in _members(file, "", {file}):
        if isinstance(item, h5py.ExternalLink):
            missing = f"is a link to {item.path!r} in {item.filename}, which can't be opened"
            yield Variable.unreadable(path, name, BROKEN_LINK, missing)
            continue
        is_matlabs = from_matlab or "MATLAB_class" in item.attrs
        if is_matlabs and h5py.check_ref_dtype(item.dtype):
            yield _cells(path, name, item)
        else:
            read = _reversed if is_matlabs else _plain
            why_not, sources = cache(partial(obstacle, item)), tuple(source_files(item))
            yield replace(read(path, name, item), obstacle=why_not, sources=sources)


def _members(
    group: h5py.Group, prefix: str, seen: set[h5py.Group]
) -> Iterator[tuple[str, h5py.Dataset | h5py.ExternalLink]]:
    """Each dataset, and each link to a missing file, by the name that it has in this file."""
    for key in group:
        # MATLAB keeps the contents of cells under #refs#, often by the thousand.
        if key in ("#refs#", "#subsystem#"):
            continue
        name, item, link = f"{prefix}{key}", group.get(key), group.get(key, getlink=True)
        has_a_part = not prefix or is_history(key) or is_target(key)
        if isinstance(link, h5py.SoftLink) and not (has_a_part and isinstance(item, h5py.Dataset)):
            continue  # a second name for what is listed anyway
        if isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from _members(item, f"{name}/", seen)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            yield name, item
        elif item is None and isinstance(link, h5py.ExternalLink):
            yield name, link


def _plain(path: Path, name: str, dataset: h5py.Dataset) -> Variable:
    return Variable(
        path,
        name,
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


def _reversed(path: Path, name: str, dataset: h5py.Dataset) -> Variable:
    """A MATLAB array: column-major, so HDF5 has its axes in reverse."""
    inflater = Inflater(dataset)
    return Variable(
        path,
        name,
        dataset.shape[::-1],
        type_name(dataset.dtype),
        lambda: dataset.dtype,
        lambda box: inflater[box[::-1]].T,
        (dataset.chunks or plain_chunks(dataset.shape, column_major=False))[::-1],
        from_matlab=True,
    )


def _cells(path: Path, name: str, dataset: h5py.Dataset) -> Variable:
    """A cell array, stacked along new leading axes if it holds arrays of one shape."""
    references = dataset[()].T
    first = dataset.file[references.flat[0]]
    if not isinstance(first, h5py.Dataset):
        return Variable.held(path, name, references, from_matlab=True)
    shape = references.squeeze().shape + first.shape[::-1]

    def cells() -> list[h5py.Dataset]:
        return [dataset.file[reference] for reference in references.flat]

    @cache
    def why_not() -> str | None:
        return odd_cell(list(map(_form, cells())), references.shape) or obstacle(first)

    @cache
    def stacked() -> np.ndarray:
        return np.stack([cell[()].T for cell in cells()]).reshape(shape)

    def fetch(box: Box) -> np.ndarray:
        return stacked()[box]

    kind = f"cells of {type_name(first.dtype)}"
    if "MATLAB_empty" in first.attrs and (odd := why_not()):
        return Variable.unreadable(path, name, UNEQUAL_CELLS, odd)
    return Variable(
        path, name, shape, kind, lambda: first.dtype, fetch, from_matlab=True, obstacle=why_not
    )


def _form(cell: h5py.Dataset | h5py.Group) -> str:
    if not isinstance(cell, h5py.Dataset):
        return "a struct"
    if "MATLAB_empty" in cell.attrs:
        return "empty"
    return f"{cell.shape[::-1]} {type_name(cell.dtype)}"
