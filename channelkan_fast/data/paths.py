"""Checks on the files that a command reads and writes."""

import errno
import os
import shutil
from pathlib import Path

from ..errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def check_file(path: Path, what: str = "file") -> None:
    """Raises unless `path` is a file that holds something."""
    if not path.exists():
        raise InputError(f"no {what} at {path}")
    if not path.is_file():
        raise InputError(f"{path} isn't a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise InputError(f"{path} is empty")
    if start == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the {what} itself: run `git lfs pull`")


def check_not_input(out: Path, *inputs: Path) -> None:
    """Raises if writing `out` would replace one of `inputs`, under any of its names."""
    for source in inputs:
        if out.exists() and source.exists() and out.samefile(source):
            raise InputError(f"{out} is one of the inputs, and would be lost: choose another --out")


def check_room(folder: Path, size: int) -> None:
    """Raises unless `size` bytes fit in `folder`, so that a long job fails before it starts."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise OSError(
            f"{os.strerror(errno.ENOSPC)}: {size / 1e6:,.1f} MB are needed in {folder}, "
            f"and {free / 1e6:,.1f} MB are free"
        )


def reserve(descriptor: int, size: int) -> None:
    """Claims a file's space now: a full disk under a mapped file would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
    else:
        os.ftruncate(descriptor, size)
