"""A named array in a file, whatever the container."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from .boxes import Box

UNREAD_TYPES = BROKEN_LINK, UNEQUAL_CELLS = "broken link", "unequal cells"
_FIELD_PAIRS = (("real", "imag"), ("real", "imaginary"), ("re", "im"), ("r", "i"), ("i", "q"))


@dataclass(frozen=True)
class Variable:
    """`shape`, `chunks` and boxes are in the order that the program that saved the file shows."""

    path: Path
    name: str
    shape: tuple[int, ...]
    type_name: str
    # Calls, since MATLAB's v5 format tells whether an array is complex only once it is loaded.
    dtype: Callable[[], np.dtype]
    fetch: Callable[[Box], np.ndarray]
    # The box that the container reads in one go; None if it can only load the whole array.
    chunks: tuple[int, ...] | None = None
    # Where the array starts in the file, if it lies there as plain row-major complex64.
    offset: int | None = None
    from_matlab: bool = False
    # Why it can't be read, as the rest of a sentence. It matters only if this variable is wanted.
    obstacle: Callable[[], str | None] = lambda: None
    # The other files that its values may come from.
    sources: tuple[Path, ...] = ()
    iq_offset: float = 0  # subtracted from the real and the imaginary parts

    @classmethod
    def held(
        cls, path: Path, name: str, array: np.ndarray, from_matlab: bool = False
    ) -> "Variable":
        """An array that is already in memory."""
        dtype, shape = array.dtype, array.shape
        fetch = array.__getitem__
        return cls(
            path, name, shape, type_name(dtype), lambda: dtype, fetch, None, None, from_matlab
        )

    @classmethod
    def unreadable(cls, path: Path, name: str, kind: str, obstacle: str) -> "Variable":
        nothing = cls.held(path, name, np.empty((), object))
        return replace(nothing, type_name=kind, obstacle=lambda: obstacle)

    def without_offset(self, iq_offset: float | None) -> "Variable":
        return replace(self, iq_offset=iq_offset, offset=None) if iq_offset else self

    def __str__(self) -> str:
        return f"{self.name!r} in {self.path}" if self.name else str(self.path)

    @property
    def is_complex(self) -> bool:
        with reading(self.path):
            dtype = self.dtype()
        return dtype.kind == "c" or complex_fields(dtype) is not None

    @property
    def is_real(self) -> bool:
        with reading(self.path):
            return self.dtype().kind in "fiu"

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.sources]

    @property
    def is_unsigned(self) -> bool:
        return "uint" in self.type_name and not self.iq_offset

    def length(self, axis: int) -> int:
        """Also of a trailing axis that MATLAB dropped."""
        return self.shape[axis] if axis < len(self.shape) else 1

    def axes_unlike(self, other: "Variable") -> list[int]:
        sizes = zip_longest(self.shape, other.shape, fillvalue=1)
        return [axis for axis, (ours, theirs) in enumerate(sizes) if ours != theirs]

    def is_like(self, channel: "Variable") -> bool:
        """Whether it could be a channel stored as `channel` is, and not such as its labels."""
        if self.type_name in UNREAD_TYPES:
            return True
        if channel.is_complex:
            return len(self.shape) > 1 and self.is_complex
        return len(self.shape) == len(channel.shape) and self.is_real

    def check_readable(self) -> None:
        with reading(self.path):
            if obstacle := self.obstacle():
                raise InputError(f"{self} {obstacle}")

    def read(self, box: Box) -> np.ndarray:
        """The values in `box`, with a pair of fields joined into complex numbers."""
        self.check_readable()
        with reading(self.path):
            values = self.fetch(box)
        fields = complex_fields(values.dtype)
        if fields is None:
            return self._centred(values)
        return join_parts(*(self._centred(values[field]) for field in fields))

    def _centred(self, values: np.ndarray) -> np.ndarray:
        if not self.iq_offset:
            return values
        return values - self.iq_offset * (1 + 1j if values.dtype.kind == "c" else 1.0)


def complex_fields(dtype: np.dtype) -> tuple[str, str] | None:
    """The names of the real and the imaginary field, if `dtype` is such a pair."""
    names = {name.lower(): name for name in dtype.names or ()}
    if all(dtype[name].kind in "fiu" for name in names.values()):
        for real, imaginary in _FIELD_PAIRS:
            if names.keys() == {real, imaginary}:
                return names[real], names[imaginary]
    return None


def join_parts(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    joined = np.empty_like(real, dtype=np.complex64)
    joined.real, joined.imag = real, imaginary
    return joined


def type_name(dtype: np.dtype) -> str:
    if dtype.hasobject:
        return "cell, struct or object"
    fields = complex_fields(dtype)
    return dtype.name if fields is None else f"complex {dtype[fields[0]].name}"


def plain_chunks(shape: tuple[int, ...], column_major: bool) -> tuple[int, ...]:
    """For an array that is stored without chunks: a run of elements that is worth a read."""
    sides, left = [], 4096
    for size in shape if column_major else reversed(shape):
        sides.append(max(1, min(size, left)))
        left //= sides[-1]
    return tuple(sides if column_major else reversed(sides))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports whatever a library raises on a damaged file as an `InputError`."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is damaged, cut off or in another format: {cause}") from error
