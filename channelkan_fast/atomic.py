"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[Path]:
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
