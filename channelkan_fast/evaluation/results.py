"""What `evaluate` returns, and its form in JSON."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from .intervals import Estimate, estimate


@dataclass(frozen=True)
class Scores:
    """Means over users. `nmse_db` is None for an error of zero, which JSON can't hold in dB."""

    users: int
    nmse: float
    nmse_db: float | None
    nmse_by_step: list[float]
    # One for each of `scoring.measure`'s.
    sgcs: float
    spectral_efficiency: float
    bit_error_rate: float
    aligned_nmse: float | None = None  # absent from older reports
    retimed_nmse: float | None = None


class SumRate(NamedTuple):
    """Bit/s/Hz of so many users under zero-forcing, from a prediction and from two yardsticks."""

    users: int
    predicted: float
    stale: float
    perfect: float


class Errors(NamedTuple):
    """Each sample's NMSE, its user, and its level, by which other data is told apart."""

    nmse: np.ndarray
    users: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True)
class Result:
    """One predictor on one data set at one SNR (None: no noise added).

    `by_speed` is keyed by km/h. `nmse` has the mean's 95% interval, and `difference` that of this
    NMSE less the first predictor's, which `against` names. `sum_rate` takes several users and
    antennas.
    """

    model: str
    snr_db: float | None
    mean: Scores
    by_speed: dict[float, Scores]
    nmse: Estimate
    difference: Estimate | None = None
    against: str | None = None
    data: str = ""
    sum_rate: SumRate | None = None
    errors: Errors | None = field(default=None, compare=False, repr=False)

    @property
    def condition(self) -> str:
        return "no added noise" if self.snr_db is None else f"SNR {self.snr_db:g} dB"

    def minus(self, other: "Result") -> Estimate:
        """This NMSE less `other`'s, paired user by user."""
        ours, theirs = self.errors, other.errors
        if not (ours and theirs and np.array_equal(ours.levels, theirs.levels)):
            raise InputError("a paired difference takes two results of `evaluate` on the same data")
        return estimate(ours.nmse - theirs.nmse, ours.users)

    def as_json(self) -> dict[str, Any]:
        by_speed = [{"speed_kmh": speed, **asdict(s)} for speed, s in self.by_speed.items()]
        return {
            "data": self.data,
            "model": self.model,
            "snr_db": self.snr_db,
            **asdict(self.mean),
            "nmse_low": self.nmse.low,
            "nmse_high": self.nmse.high,
            "against": self.against,
            "difference": self.difference and self.difference._asdict(),
            "sum_rate": self.sum_rate and self.sum_rate._asdict(),
            "by_speed": by_speed,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Result":
        def scores(part: dict[str, Any]) -> Scores:
            return Scores(**{f.name: part[f.name] for f in fields(Scores) if f.name in part})

        return cls(
            record["model"],
            record["snr_db"],
            scores(record),
            {part["speed_kmh"]: scores(part) for part in record["by_speed"]},
            Estimate(record["nmse"], record.get("nmse_low"), record.get("nmse_high")),
            Estimate(**record["difference"]) if record.get("difference") else None,
            record.get("against"),
            record.get("data", ""),
            SumRate(**record["sum_rate"]) if record.get("sum_rate") else None,
        )
