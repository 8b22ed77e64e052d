"""The settings of a training run."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..core.config import ModelConfig
from ..core.errors import InputError
from ..core.limits import checked_size

MAX_STEPS = 10**9
MAX_BATCH = 2**20
WARM_UP = 0.1
FINE_TUNING_RATE = 1e-3


@dataclass(frozen=True)
class Recipe:
    """With the data and the first weights, it decides the result.

    `batch` counts links over all processes. `snr` is the range in dB of the noise added to each
    history, or None for no noise. The loss `db` averages each sample's NMSE in dB, so that an easy
    channel counts as much as a hard one.
    """

    steps: int = 5000
    batch: int = 64
    rate: float = 3e-3
    clip: float = 1.0
    snr: tuple[float, float] | None = (5.0, 30.0)
    loss: Literal["nmse", "db"] = "nmse"
    seed: int = 0
    optimiser: Literal["adam", "soap"] = "adam"

    @classmethod
    def for_model(cls, config: ModelConfig, **changes: Any) -> "Recipe":
        """The defaults that suit a model, with any fields changed."""
        suited = cls(batch=128, clip=0.1) if config.extrapolates else cls()
        return replace(replace(suited, optimiser="soap"), **changes)

    def __post_init__(self) -> None:
        checked_size("steps", self.steps, MAX_STEPS)
        checked_size("batch", self.batch, MAX_BATCH)
        checked_size("seed", self.seed, 2**63 - 1, least=0)
        for name in ("rate", "clip"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above zero, not {getattr(self, name)}")
        if self.snr is not None and not -math.inf < self.snr[0] <= self.snr[1] < math.inf:
            raise InputError(f"the SNR range must go from low to high, not {self.snr}")
        if self.loss not in ("nmse", "db"):
            raise InputError(f"loss must be 'nmse' or 'db', not {self.loss!r}")
        if self.optimiser not in ("adam", "soap"):
            raise InputError(f"optimiser must be 'adam' or 'soap', not {self.optimiser!r}")

    def describe_loss(self, loss: float) -> str:
        return f"{loss:.2f} dB" if self.loss == "db" else f"{loss:.4g}"

    def rate_at(self, step: int) -> float:
        """One cycle: a linear rise over the first tenth, then a cosine down to zero."""
        done = (step + 0.5) / self.steps
        if done < WARM_UP:
            return self.rate * done / WARM_UP
        return self.rate * math.cos(math.pi / 2 * (done - WARM_UP) / (1 - WARM_UP)) ** 2
