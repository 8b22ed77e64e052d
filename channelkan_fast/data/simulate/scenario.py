"""The settings of a simulated cell."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core import limits
from ...core.config import Config
from ...core.errors import InputError
from ...core.limits import checked_size

MAX_SPEED = 2_000  # km/h
PROFILES = ("A", "B", "C", "D", "E")
CHANNELS = ("uma", "umi", "rma", *(f"cdl-{profile.lower()}" for profile in PROFILES))


@dataclass(frozen=True)
class Scenario:
    """3GPP TR 38.901, outdoors. The defaults are LLM4CP's set-up, which the paper follows.

    `speed` is in km/h: one value, a list (`10,50,100`) that the users take in turn, or a range
    (`10:100`) to draw from. A `directional` antenna points along the user's heading. With `fdd`,
    the targets lie in the band just above the history's. The antenna axis holds the base
    station's ports for each of the `user_antennas` in turn.

    The last seven fields impair the history. Each sounding gets a gain, phase and timing offset
    drawn within `gain_db`, `phase_deg` and `timing_taps` either way. Each user gets one gain step,
    a carrier offset and a drift in taps a period, of random signs. A sounding is lost, and so all
    zero, with the probability `loss`.
    """

    speed: str = "10:100"
    carrier_ghz: float = 2.4
    subcarriers: int = Config.subcarriers
    spacing_khz: float = 180
    rows: int = 4
    columns: int = 4
    polarisations: int = 2
    period_ms: float = 0.5
    history: int = Config.history
    horizon: int = Config.horizon
    antenna: Literal["directional", "omni"] = "directional"
    los: bool = False
    fdd: bool = False
    channel: str = "uma"
    delay_spread_ns: float | None = None  # of a CDL channel, 300 by default
    user_antennas: int = 1
    gain_db: float = 0
    phase_deg: float = 0
    timing_taps: float = 0
    gain_step_db: float = 0
    carrier_offset_hz: float = 0
    drift_taps: float = 0
    loss: float = 0

    def __post_init__(self) -> None:
        checked_size("subcarriers", self.subcarriers, limits.MAX_SUBCARRIERS)
        checked_size("history", self.history, limits.MAX_HISTORY)
        checked_size("horizon", self.horizon, limits.MAX_HORIZON)
        checked_size("rows", self.rows, limits.MAX_ANTENNAS)
        checked_size("columns", self.columns, limits.MAX_ANTENNAS)
        checked_size("polarisations", self.polarisations, 2)
        checked_size("the user's antennas", self.user_antennas, limits.MAX_ANTENNAS)
        checked_size("the number of antennas", self.antennas, limits.MAX_ANTENNAS)
        top_ghz = 30 if self.channel == "rma" else 100  # TR 38.901's ranges
        for name, value, least, most in [
            ("the carrier in GHz", self.carrier_ghz, 0.5, top_ghz),
            ("the subcarrier spacing in kHz", self.spacing_khz, 0.001, 1_000_000),
            ("the pilot period in ms", self.period_ms, 0.0001, 10_000),
            ("the gain in dB", self.gain_db, 0, 60),
            ("the phase in degrees", self.phase_deg, 0, 180),
            ("the timing in taps", self.timing_taps, 0, self.subcarriers),
            ("the gain step in dB", self.gain_step_db, 0, 60),
            ("the carrier offset in Hz", self.carrier_offset_hz, 0, 1_000_000),
            ("the drift in taps", self.drift_taps, 0, self.subcarriers),
            ("the probability of a loss", self.loss, 0, 0.99),
        ]:
            if not least <= value <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {value}")
        if self.antenna not in ("directional", "omni"):
            raise InputError(f"the antenna must be directional or omni, not {self.antenna!r}")
        self._speed_values()
        self._check_channel()

    def _check_channel(self) -> None:
        if self.channel not in CHANNELS:
            raise InputError(f"unknown channel {self.channel!r}: choose from {', '.join(CHANNELS)}")
        if self.profile and self.los:
            raise InputError("a CDL profile decides on the line of sight: cdl-d and cdl-e have one")
        if (spread := self.delay_spread_ns) is not None:
            if not self.profile:
                raise InputError(f"the delay spread is for CDL: {self.channel} draws its own")
            if not 0 < spread <= 100_000:
                raise InputError(f"the delay spread must be from 0 to 100,000 ns, not {spread}")

    @property
    def profile(self) -> str:
        """The letter of a CDL channel, or else nothing."""
        return self.channel.partition("-")[2].upper()

    @property
    def antennas(self) -> int:
        return self.rows * self.columns * self.polarisations * self.user_antennas

    def speeds(self, users: int, random: np.random.Generator) -> np.ndarray:
        """Each user's km/h."""
        values = self._speed_values()
        if ":" in str(self.speed):
            return random.uniform(values[0], values[1], users)
        return np.resize(values, users)

    def _speed_values(self) -> list[float]:
        is_range = ":" in str(self.speed)
        try:
            values = [float(part) for part in str(self.speed).split(":" if is_range else ",")]
        except ValueError:
            values = [math.nan]
        in_order = not is_range or (len(values) == 2 and values[0] <= values[1])
        if not in_order or not all(0 <= value <= MAX_SPEED for value in values):
            raise InputError(
                f"the speed must be from 0 to {MAX_SPEED:,} km/h, as one value (60), a list "
                f"(10,50,100) or a range (10:100), not {self.speed!r}"
            )
        return values
