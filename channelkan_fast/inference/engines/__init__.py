"""Inference engines behind `Predictor`: each holds packed weights and runs the whole model."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...core.checkpoint import CHANNELKAN, DOPPLER, Checkpoint
from ...core.errors import BackendError, InputError

if TYPE_CHECKING:
    import torch

    from ...models.base import Model

# Each family's fused engines, imported when used. `ModuleEngine` is every family's reference.
ENGINES = {
    CHANNELKAN: {"native": "native.NativeEngine", "triton": "triton.TritonEngine"},
    DOPPLER: {"native": "native_doppler.NativeDoppler", "triton": "triton_doppler.TritonDoppler"},
}


@dataclass(frozen=True)
class Plan:
    """What an engine runs: a stock model's checkpoint, or a copy of a customised one in `module`.

    With neither, it is the `ar` forecast alone.
    """

    architecture: str
    config: Any
    precision: str = "fp32"
    stored: Checkpoint | None = None
    module: "Model | None" = None

    @property
    def weights(self) -> dict[str, np.ndarray] | None:
        return self.stored.weights if self.stored else None


class Engine(Protocol):
    """Works on its own kind of array; `Predictor` has checked shapes and dtypes beforehand."""

    def adopt(self, array: Any) -> Any:
        """A caller's complex array as this engine's kind, without a copy where it can be."""

    def slide(self, window: Any | None, snapshot: Any) -> Any:
        """A stream's window (None at first), moved on by an adopted snapshot `[..., A, K]`."""

    @property
    def predict(self) -> Callable[..., Any]:
        """A new array `[..., A, P, K]` from an adopted history or a window.

        It gets `ahead` too, if the caller gave that and the family's config took it.
        """

    def hand_back(self, future: Any, like: Any) -> Any:
        """A result as the kind of array, with the dtype and device, of the caller's `like`."""


def make_engine(plan: Plan, device: "str | torch.device", backend: str) -> Engine:
    """The engine for that device and back end. The native ones don't import torch."""
    fused = ENGINES.get(plan.architecture, {})
    if device == "cpu" and backend in ("auto", "native") and "native" in fused and not plan.module:
        return _imported(fused["native"])(plan, device)

    import torch

    from ...ops.backends import checked_device, resolve
    from .module import ModuleEngine

    device = checked_device(device)
    if not fused:
        if plan.precision != "fp32":
            raise InputError(f"a {plan.architecture} baseline runs in fp32 only")
        return ModuleEngine(plan, device, "reference")
    chosen = resolve(backend, device, torch.float32)
    if chosen == "reference" and plan.precision != "fp32":
        raise BackendError(f"the reference back end has no {plan.precision} precision")
    if chosen in fused and not plan.module:
        return _imported(fused[chosen])(plan, device)
    if backend not in ("auto", "reference", *fused):
        raise BackendError(
            f"a {plan.architecture} model has no {backend} back end: use auto, or `uma-array`"
        )
    return ModuleEngine(plan, device, chosen)


def _imported(name: str) -> Callable[[Plan, Any], Engine]:
    module, _, engine = name.partition(".")
    return getattr(import_module(f".{module}", __name__), engine)
