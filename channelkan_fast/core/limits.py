"""The largest sizes accepted, each well above real use."""

from numbers import Integral

from .errors import InputError

MAX_HISTORY = 128
MAX_HORIZON = 128
MAX_SUBCARRIERS = 16_384
MAX_ANTENNAS = 4_096
MAX_DEGREE = 32
MAX_SCALES = 16
MAX_LAYERS = 16
MAX_CHANNELS = 1_024
MAX_PARAMETERS = 2**28


def checked_size(name: str, value: object, most: int, least: int = 1) -> int:
    """Returns `value` as an int, or raises unless it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise InputError(f"{name} must be from {least} to {most:,}, not {value}")
    return int(value)


def check_terms(terms: int) -> None:
    """Raises unless a Chebyshev series of that many terms has an accepted degree."""
    if not 1 <= terms <= MAX_DEGREE + 1:
        raise InputError(f"the degree must be from 0 to {MAX_DEGREE}, not {terms - 1}")
