"""Lists a file's variables through its container's own library, which is imported when needed."""

from importlib import import_module
from pathlib import Path

from ....core.errors import InputError
from ....core.paths import check_file
from ..variable import Variable, reading

READERS = {
    ".mat": "mat",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".hdf": "hdf5",
    ".npy": "npy",
    ".npz": "npy",
    ".pt": "pt",
    ".pth": "pt",
}


def list_variables(path: Path) -> list[Variable]:
    import h5py

    check_file(path, "data file")
    with reading(path):
        reader = "hdf5" if h5py.is_hdf5(path) else READERS.get(path.suffix.lower())
        if reader is None:
            raise InputError(
                f"{path} isn't a kind of file that can be read: use {', '.join(READERS)}"
            )
        return list(import_module(f".{reader}", __name__).variables(path))
