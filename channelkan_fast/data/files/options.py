"""What a user can say about a data file."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ...core import limits
from ...core.errors import InputError
from ...core.limits import checked_size


@dataclass(frozen=True)
class FileOptions:
    """The command's file options, under the same names. None leaves a choice to the file."""

    variable: str | None = None
    axes: str | None = None
    subcarriers: str | None = None
    target: Path | None = None
    target_variable: str | None = None
    fdd: bool = False
    history: int | None = None
    horizon: int | None = None
    iq_offset: float | None = None
    no_targets: bool = False
    as_is: bool = False

    def __post_init__(self) -> None:
        if self.history is not None:
            checked_size("history", self.history, limits.MAX_HISTORY)
        if self.horizon is not None:
            checked_size("horizon", self.horizon, limits.MAX_HORIZON)
        if not math.isfinite(self.iq_offset or 0):
            raise InputError(f"--iq-offset must be a number, not {self.iq_offset}")
        if self.no_targets and (self.target or self.target_variable or self.fdd):
            raise InputError("--no-targets can't go with --target, --target-variable or --fdd")

    def sized(self, history: int, horizon: int) -> "FileOptions":
        """These options with a model's sizes wherever the user gave none."""
        return replace(self, history=self.history or history, horizon=self.horizon or horizon)
