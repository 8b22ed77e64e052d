"""Where one user's soundings lie in time. Nothing here looks inside a sounding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.doppler_config import DopplerConfig
from ..core.errors import InputError

ROWS = DopplerConfig.history
LONGEST_SILENCE = 16  # periods; a user who returns later starts afresh
# Periods off the grid. This turns the fastest wave that a period can resolve by under 4 degrees.
JITTER = 0.02


@dataclass(frozen=True)
class Window:
    """`soundings` by their age in whole periods; that of age 0 was taken at `time` seconds.

    The rows lie `stride` periods apart. A user who sounds every fourth period thus has a complete
    history, and not one with gaps, in which four Doppler shifts would look alike.
    """

    period: float
    time: float = 0
    soundings: Mapping[int, Any] = field(default_factory=dict)
    stride: int = 1

    @property
    def spacing(self) -> float:
        """The seconds between rows. With no soundings, every instant is alike."""
        return self.stride * self.period if self.soundings else math.inf

    def rows(self) -> list[Any | None]:
        """From the oldest sounding to the newest, with None for each that is missing."""
        if len(self.soundings) == 2 and self.stride > 2:  # one long gap: a silence, not a schedule
            return [self.soundings[0]]
        return [self.soundings.get(age) for age in range(max(self.soundings), -1, -self.stride)]

    def added(self, sounding: Any, time: float) -> "Window":
        """A new window, with `sounding` in its place among the others."""
        periods = (time - self.time) / self.period
        if not self.soundings or periods > LONGEST_SILENCE + JITTER:
            return Window(self.period, time, {0: sounding})
        later = round(max(periods, -ROWS * LONGEST_SILENCE))
        if later > 0:  # the grid follows the newest sounding, so a clock may drift
            aged = {age + later: earlier for age, earlier in self.soundings.items()}
            window = Window(self.period, time, *_newest({0: sounding} | aged))
        else:
            window = Window(self.period, self.time, *_newest({-later: sounding, **self.soundings}))
            if -later not in window.soundings:
                raise InputError(
                    f"{time} s is too long before the last sounding, at {self.time} s, to join "
                    "its history: drop the user if its clock has restarted"
                )
        if abs(periods - later) > JITTER:
            raise InputError(
                f"{time} s is {periods:.3f} periods of {self.period} s from the last sounding, at "
                f"{self.time} s, and must be within {JITTER} of a whole number: drop the user if "
                "its schedule has changed"
            )
        if -later in self.soundings:
            raise InputError(f"there is already a sounding at {time} s")
        return window


def _newest(soundings: Mapping[int, Any]) -> tuple[dict[int, Any], int]:
    """As many of the newest soundings as fit in evenly spaced rows, and those rows' spacing."""
    kept, stride, last = {}, 0, 0
    for age in sorted(soundings):
        finer = math.gcd(stride, age)
        if age - last > LONGEST_SILENCE or age > finer * (ROWS - 1):
            break
        kept[age], stride, last = soundings[age], finer, age
    return kept, stride or 1
