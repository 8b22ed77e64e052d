"""MATLAB's cell arrays, which are stacked if their cells are alike."""

from collections import Counter
from collections.abc import Sequence

import numpy as np


def odd_cell(forms: Sequence[str], shape: tuple[int, ...]) -> str | None:
    """Names the first cell unlike most, as MATLAB would index it. `forms` is in row-major order."""
    usual, count = Counter(forms).most_common(1)[0]
    if count == len(forms):
        return None
    odd = next(index for index, form in enumerate(forms) if form != usual)
    place = np.unravel_index(odd, shape) if max(shape) < len(forms) else [odd]
    return (
        f"has cells that differ: cell {{{','.join(str(index + 1) for index in place)}}} is "
        f"{forms[odd]}, and {count} of the {len(forms)} are {usual}. Cut them to one size, or "
        "leave that cell out"
    )
