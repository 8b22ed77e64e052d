"""Checking the files that a command reads and writes, and writing one whole or not at all."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from .errors import InputError
from .kinds import Kind, kind_of

PathLike = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_claimed: ContextVar[tuple[Path, ...]] = ContextVar("claimed", default=())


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
            raise InputError(f"{out} is one of the inputs, and would be lost: choose another name")


def check_room(folder: Path, size: int) -> None:
    """Raises unless `size` bytes fit in `folder`, so that a long job fails before it starts."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise OSError(
            f"{os.strerror(errno.ENOSPC)}: {size / 1e6:,.1f} MB are needed in {folder}, "
            f"and {free / 1e6:,.1f} MB are free"
        )


@contextmanager
def claim(path: PathLike, kind: Kind | None = None) -> Iterator[Path]:
    """Keeps other writers from `path`, or raises if a file of `kind` can't be written there.

    Enter it before the work. It yields the path with its links followed.
    """
    with ExitStack() as held:
        with _writing(path):
            target = Path(os.path.realpath(path))
            if not target.parent.is_dir():
                raise InputError(f"can't write {path}: its folder doesn't exist")
            _check_replaceable(path, kind)
            if target not in _claimed.get():
                held.enter_context(_locked(_beside(target, "writing"), path))
                held.callback(_claimed.reset, _claimed.set((*_claimed.get(), target)))
        yield target


@contextmanager
def atomic_output(path: PathLike, kind: Kind | None = None) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which replaces `path` if the block ends well.

    Only a file of the same kind is replaced. With `kind`, another shows before the block runs.
    """
    with claim(path, kind) as target:
        scratch = _beside(target, "partial", Path(path).suffix)
        try:
            with _writing(path):
                scratch.unlink(missing_ok=True)  # a killed writer's
                scratch.touch(exist_ok=False)
                _copy_access(target, scratch)  # before it holds anything private
                yield scratch
                with scratch.open("rb+") as written:
                    os.fsync(written.fileno())
                _check_replaceable(path, kind or kind_of(scratch))
                scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    """Names the output as the user gave it, where the system would name a scratch file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from error


def _check_replaceable(path: PathLike, kind: Kind | None) -> None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"can't write {path}: it isn't a regular file")
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):  # a rename wouldn't mind
        raise InputError(f"can't write {path}: it is write-protected")
    if kind and status.st_size and (present := kind_of(Path(path))) != kind:
        raise InputError(
            f"{path} is {present}, and would be replaced by {kind}: choose another name, or "
            "delete it first"
        )


def _beside(target: Path, role: str, suffix: str = "") -> Path:
    """A hidden name that is the same for every writer of `target`, and never too long."""
    digest = hashlib.blake2b(os.fsencode(target.name), digest_size=8).hexdigest()
    return target.with_name(f".{role}-{digest}{suffix}")


@contextmanager
def _locked(lock: Path, path: PathLike) -> Iterator[None]:
    """The system frees the lock when its process ends, so a killed writer blocks no other."""
    with lock.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # If the file has gone since it was opened, another writer held it just then.
            is_ours = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise InputError(f"another run is writing {path}: let it end, or choose another name")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _copy_access(source: Path, copy: Path) -> None:
    # Only root may give a file away, and some file systems keep no modes.
    with suppress(FileNotFoundError, PermissionError):
        shutil.copymode(source, copy)
        status = source.stat()
        os.chown(copy, -1, status.st_gid)
        os.chown(copy, status.st_uid, -1)
