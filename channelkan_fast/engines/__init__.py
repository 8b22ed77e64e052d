"""Inference engines behind `Predictor`: each holds packed weights and runs the whole model."""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from ..config import Config


@dataclass(frozen=True)
class Plan:
    """What an engine runs. `weights` is a `state_dict`, or None for the `ar` forecast alone."""

    config: Config
    weights: dict[str, Tensor] | None
    precision: str


class Engine(Protocol):
    """Works on its own kind of array; `Predictor` has checked shapes and dtypes beforehand."""

    def adopt(self, array: Any) -> Any:
        """A caller's complex array as this engine's kind, without a copy where it can be."""

    def slide(self, window: Any | None, snapshot: Any) -> Any:
        """A stream's window (None at first), moved on by an adopted snapshot `[..., A, K]`."""

    def predict(self, history: Any) -> Any:
        """A new array `[..., A, P, K]` from an adopted history or a window."""

    def hand_back(self, future: Any, like: Any) -> Any:
        """A result as the kind of array, with the dtype and device, of the caller's `like`."""
