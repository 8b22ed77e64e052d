"""What an HDF5 dataset needs besides its own file: other files, and compression filters."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import h5py

# From The HDF Group's register, for files that don't store the filter's name.
_FILTER_NAMES = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32015: "Zstandard", 32026: "Blosc2"}


def source_files(dataset: h5py.Dataset) -> list[Path]:
    """The files that hold its values."""
    own = Path(dataset.file.filename)
    raw = [Path(name) for name, _, _ in dataset.external or ()]
    return [own, *raw, *(file for file, _ in _virtual_sources(dataset))]


def obstacle(dataset: h5py.Dataset) -> str | None:
    """Why its values can't be read here, if they can't."""
    for file, name in _virtual_sources(dataset):
        # HDF5 would read a missing source as zeros.
        if not file.is_file():
            return f"is a virtual dataset, and its source {file} is missing"
        with h5py.File(file) as source:
            if name not in source:
                return f"is a virtual dataset, and its source {file} has no {name!r}"
            if lacking := _lacking_filter(source[name]):
                return lacking
    return _lacking_filter(dataset)


def _virtual_sources(dataset: h5py.Dataset) -> Iterator[tuple[Path, str]]:
    own = Path(dataset.file.filename)
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    for file, name in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        if "%b" not in file + name:  # a pattern, which stands for however many there are
            # In HDF5's order of search.
            places = [own] if file == "." else [own.parent / file, Path(file)]
            places.append(own.parent / Path(file).name)
            yield next(filter(os.path.isfile, places), places[0]), name


def _lacking_filter(dataset: h5py.Dataset) -> str | None:
    settings = dataset.id.get_create_plist()
    for code, _, _, label in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import_module("hdf5plugin")  # which registers its filters
        if not h5py.h5z.filter_avail(code):
            name = _FILTER_NAMES.get(code) or label.decode(errors="replace").split(";")[0]
            return (
                f"is compressed with the HDF5 filter {name or 'number'} ({code}), which isn't "
                "installed: `pip install hdf5plugin` adds the common ones, or save it with gzip"
            )
    return None
