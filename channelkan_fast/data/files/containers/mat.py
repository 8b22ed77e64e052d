"""MATLAB's formats before v7.3, which hold at most 2 GB in a variable and are loaded whole.

SciPy's reader trusts the file, and some damage crashes it, so it runs in a process of its own.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from ....core.errors import InputError
from ....core.isolation import isolated
from ..variable import UNEQUAL_CELLS, Variable, type_name
from .cells import odd_cell

_MATRIX, _COMPRESSED = 14, 15
_ELEMENT_TYPES = {*range(1, 8), 9, *range(12, 19)}
_HEADER_BYTES = 128


def variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        version = scipy.io.matlab.matfile_version(file)[0]
        if version == 2:
            raise InputError(f"{path} is damaged or cut off: it has a v7.3 header but no data")
        if version == 1:
            _check_element_types(file)
    for name, shape, matlab_class in isolated(scipy.io.whosmat, str(path)):
        if min(shape, default=0) < 0:
            raise ValueError(f"{name!r} claims the shape {shape}")
        if matlab_class in ("cell", "struct"):
            yield from _members(path, name, _load(path, name))
        else:
            yield _unloaded(path, name, shape, matlab_class)


def _check_element_types(file: BinaryIO) -> None:
    """SciPy may misread an unknown type, such as an unfinished download's zeros."""
    file.seek(_HEADER_BYTES - 2)
    tags = struct.Struct("<II" if file.read(2) == b"IM" else ">II")
    while len(tag := file.read(tags.size)) == tags.size:
        first, size = tags.unpack(tag)
        kind, held_in_tag = first & 0xFFFF, first >> 16
        if kind not in _ELEMENT_TYPES:
            raise ValueError(f"no MATLAB element starts at byte {file.tell() - tags.size:,}")
        if kind != _MATRIX and not held_in_tag:  # a matrix is made of the elements that follow
            file.seek(size if kind == _COMPRESSED else size + -size % 8, os.SEEK_CUR)


def _load(path: Path, name: str) -> np.ndarray:
    return np.asarray(isolated(scipy.io.loadmat, str(path), variable_names=[name])[name])


def _unloaded(path: Path, name: str, shape: tuple[int, ...], matlab_class: str) -> Variable:
    values = cache(lambda: _load(path, name))
    return Variable(
        path,
        name,
        shape,
        matlab_class,
        lambda: values().dtype,
        lambda box: values()[box],
        from_matlab=True,
    )


def _members(path: Path, name: str, value: Any) -> Iterator[Variable]:
    """A struct's fields, or a cell array, stacked if it holds arrays of one shape."""
    array = np.asarray(value)
    if array.dtype.names and array.size == 1:
        for field in array.dtype.names:
            yield from _members(path, f"{name}/{field}", array[field].item())
    elif array.dtype == object and _holds_numbers(array):
        yield _cells(path, name, array)
    else:
        yield Variable.held(path, name, array, from_matlab=True)


def _holds_numbers(cells: np.ndarray) -> bool:
    kinds = {cell.dtype.kind if isinstance(cell, np.ndarray) else "O" for cell in cells.flat}
    return bool(kinds) and kinds <= set("cfiu")


def _cells(path: Path, name: str, cells: np.ndarray) -> Variable:
    if odd := odd_cell([str(cell.shape) for cell in cells.flat], cells.shape):
        return Variable.unreadable(path, name, UNEQUAL_CELLS, odd)
    stacked = np.stack(list(cells.flat))
    stacked = stacked.reshape(cells.squeeze().shape + stacked.shape[1:])
    variable = Variable.held(path, name, stacked, from_matlab=True)
    return replace(variable, type_name=f"cells of {type_name(stacked.dtype)}")
