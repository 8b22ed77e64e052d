"""Checking the files that a command reads and writes, and writing one whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]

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


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which replaces `path` if the block ends well."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"can't write {path}: the folder {target.parent} doesn't exist")
    if target.exists() and not target.is_file():
        raise InputError(f"can't write {path}: it isn't a regular file")
    scratch = target.with_name(f".partial-{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
