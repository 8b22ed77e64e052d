"""What `Predictor.forecast` and `Tracker` ask of an engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from ...core.checkpoint import DOPPLER
from ...core.errors import InputError
from . import Engine, Plan


class Forecast(NamedTuple):
    """A predicted `channel`, complex `[..., A, P, K]`, and its expected NMSE, float32 `[..., P]`.

    An `error` of 1 is no better than predicting zero.
    """

    channel: Any
    error: Any


class TrackingEngine(Engine, Protocol):
    """Every array but `ahead` is of the engine's own kind, so a GPU's need never visit the host."""

    def forecast(self, history: Any, ahead: Any = None) -> tuple[Any, Any]:
        """`predict`'s result, and its expected error `[..., P]`."""

    def keep(self, sounding: Any) -> Any:
        """A copy of an adopted `[..., A, K]`."""

    def stack(self, windows: Sequence[Sequence[Any | None]]) -> Any:
        """`[U, A, T, K]` from windows of T kept soundings of one shape, with zeros for None.

        U counts the soundings' leading axes too, which vary fastest.
        """

    def fit(self, history: Any) -> Sequence[Any]:
        """A state for each user of `[U, A, T, K]`, which nothing changes afterwards."""

    def extrapolate(self, states: Sequence[Any], ahead: np.ndarray) -> tuple[Any, Any]:
        """`[U, A, P, K]` and its error `[U, P]` at float64 `[U, P]`. The states may differ in T."""

    def hand_back_error(self, error: Any, like: Any) -> Any:
        """As `hand_back`, but in float32."""


def tracking(engine: Engine, plan: Plan, caller: str) -> TrackingEngine:
    """The engine, if its model can serve `caller`."""
    if plan.architecture != DOPPLER:
        raise InputError(
            f"{caller} needs a DopplerKAN, such as `doppler`: this model predicts whole periods "
            "alone, and has no expected error"
        )
    if plan.module:
        raise InputError(
            f"{caller} can't take a model with its own forward or hooks, whose error is unknown"
        )
    return cast(TrackingEngine, engine)
