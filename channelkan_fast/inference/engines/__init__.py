"""Inference engines behind `Predictor`: each holds packed weights and runs the whole model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...core.config import Config

if TYPE_CHECKING:
    from ...models.channelkan import ChannelKAN


@dataclass(frozen=True)
class Plan:
    """What an engine runs. `weights` is fp32, by a `state_dict`'s names; None for `ar` alone.

    A customised model has no such weights either: `module` is a copy of it, for `ModuleEngine`.
    """

    config: Config
    weights: dict[str, np.ndarray] | None
    precision: str
    module: "ChannelKAN | None" = None


def split_branches(config: Config, weights: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Each branch's mix, convolution weights, biases and coeffs, from a `state_dict`'s names."""
    layers = range(len(config.conv_widths))
    return [
        (
            weights.get(f"{domain}.mix"),
            [weights[f"{domain}.convs.{layer}.weight"] for layer in layers],
            [weights[f"{domain}.convs.{layer}.bias"] for layer in layers],
            weights.get(f"{domain}.coeffs"),
        )
        for domain in config.domains
    ]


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
