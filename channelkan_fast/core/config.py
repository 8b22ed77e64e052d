"""What every family's config tells, and ChannelKAN's: sizes, presets and ablation switches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, ClassVar, Literal, NoReturn, Protocol

from . import limits
from .errors import InputError
from .limits import checked_size
from .shapes import check_history

PRESETS: dict[str, dict[str, Any]] = {
    "array": {},
    "paper": {"channels": (64, 64), "fusion": "dense", "prior": False},
}


class ModelConfig(Protocol):
    """A family's frozen dataclass: what a caller may know of a model without importing torch."""

    # Whether one set of weights serves any history, horizon and subcarriers.
    any_shape: ClassVar[bool]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def history(self) -> int:
        """The snapshots that a stream keeps."""

    @property
    def horizon(self) -> int: ...

    @property
    def subcarriers(self) -> int | None: ...

    @property
    def longest_history(self) -> int: ...

    @property
    def most_antennas(self) -> int: ...

    @property
    def extrapolates(self) -> bool:
        """Whether it carries on the history's own band, from all of a user's antennas at once."""

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]: ...

    def check_history(self, history: Any) -> None: ...

    def instants(self, ahead: Any) -> Any:
        """`ahead` as the model takes it. It raises if the model can't predict those instants."""


def forecast_order(history: int, horizon: int) -> int:
    """The order of the `ar` forecast: 10 for a history of 16 and a horizon of 4."""
    if history <= horizon:
        raise InputError(
            f"the history is too short: the ar forecast of {horizon} steps needs at least "
            f"{horizon + 1} snapshots, not {history}"
        )
    # The cap bounds the solves, whose cost is cubic in the order.
    return max(1, min(5 * (history - horizon) // 6, 16))


def checked_keep(keep: object) -> tuple[int, ...]:
    """Returns the bins kept at each scale as a tuple, or raises."""
    if not isinstance(keep, Sequence):
        raise InputError(f"keep must be a sequence of bin counts, not {keep!r}")
    checked_size("the number of scales in keep", len(keep), limits.MAX_SCALES)
    return tuple([checked_size("each keep", count, 2**31 - 1) for count in keep])


@dataclass(frozen=True)
class Config:
    """Sizes and switches of a `ChannelKAN`. The defaults are the `array` preset.

    >>> Config.preset("paper", subcarriers=72).channels
    (64, 64)
    """

    any_shape: ClassVar[bool] = False
    most_antennas: ClassVar[int] = limits.MAX_ANTENNAS

    history: int = 16
    horizon: int = 4
    subcarriers: int = 48
    keep: tuple[int, ...] = (2, 4, 9)
    channels: tuple[int, ...] = (32, 32)
    degree: int = 4
    fusion: Literal["dense", "tap"] = "tap"
    prior: bool = True
    # The ablations of the paper's Table II: False removes that part.
    multi_scale: bool = True
    cnn_kan: bool = True
    dual_domain: bool = True
    kan: bool = True
    # Confines the CNN to one time step, as the paper's prose has it.
    cnn_per_step: bool = False

    @classmethod
    def preset(cls, name: str = "array", **changes: Any) -> "Config":
        """The preset `array` or `paper`, with any fields changed."""
        if name not in PRESETS:
            raise InputError(f"unknown preset {name!r}: choose {' or '.join(PRESETS)}")
        return cls(**(PRESETS[name] | changes))

    def __post_init__(self) -> None:
        if not isinstance(self.channels, Sequence):
            raise InputError(f"channels must be a sequence of widths, not {self.channels!r}")
        checked_size("the number of hidden layers", len(self.channels), limits.MAX_LAYERS, least=0)
        checked = {
            "history": checked_size("history", self.history, limits.MAX_HISTORY),
            "horizon": checked_size("horizon", self.horizon, limits.MAX_HORIZON),
            "subcarriers": checked_size("subcarriers", self.subcarriers, limits.MAX_SUBCARRIERS),
            "degree": checked_size("degree", self.degree, limits.MAX_DEGREE),
            "keep": checked_keep(self.keep),
            "channels": tuple(
                checked_size("each width in channels", width, limits.MAX_CHANNELS)
                for width in self.channels
            ),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for field in fields(self):
            if field.type is bool and not isinstance(getattr(self, field.name), bool):
                raise InputError(f"{field.name} must be True or False")
        if self.fusion not in ("dense", "tap"):
            raise InputError(f"fusion must be 'dense' or 'tap', not {self.fusion!r}")
        if self.prior:
            forecast_order(self.history, self.horizon)
        if (count := math.prod(self.fusion_shape)) > limits.MAX_PARAMETERS:
            raise InputError(
                f"the dense fusion would have {count:,} weights at {self.subcarriers} subcarriers, "
                f"and the limit is {limits.MAX_PARAMETERS:,}: use fusion='tap' (the array preset), "
                "whose cost is linear in the subcarriers"
            )

    def check_history(self, history: Any) -> None:
        check_history(history, self.history, self.subcarriers)

    def instants(self, ahead: Any) -> NoReturn:
        raise InputError(
            f"this model predicts the next {self.horizon} snapshots alone, so it takes no ahead: "
            "the model `doppler` predicts any instant"
        )

    @property
    def longest_history(self) -> int:
        return self.history

    @property
    def extrapolates(self) -> bool:
        return self.prior

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the branches."""
        return ("frequency", "delay") if self.dual_domain else ("frequency",)

    @property
    def conv_widths(self) -> list[tuple[int, int]]:
        """The input and output channels of each convolution in a branch."""
        ends = 2 if self.cnn_per_step else 2 * self.history
        return list(pairwise((ends, *self.channels, ends))) if self.cnn_kan else []

    def branches(self, weights: Mapping[str, Any]) -> list[tuple[Any, Any, Any, Any]]:
        """Each branch's mix, convolution weights, biases and coeffs, from a checkpoint's names."""
        layers = range(len(self.conv_widths))
        return [
            (
                weights.get(f"{domain}.mix"),
                [weights[f"{domain}.convs.{layer}.weight"] for layer in layers],
                [weights[f"{domain}.convs.{layer}.bias"] for layer in layers],
                weights.get(f"{domain}.coeffs"),
            )
            for domain in self.domains
        ]

    @property
    def fusion_shape(self) -> tuple[int, ...]:
        """The shape of `fusion.weight`."""
        branches, rows_in, rows_out = len(self.domains), 2 * self.history, 2 * self.horizon
        if self.fusion == "tap":
            return (branches, rows_out, rows_in)
        return (rows_out * self.subcarriers, branches * rows_in * self.subcarriers)

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each tensor in a checkpoint."""
        branch: dict[str, tuple[int, ...]] = {}
        if self.multi_scale:
            branch["mix"] = (len(self.keep), self.history, self.history)
        if self.cnn_kan and self.kan:
            branch["coeffs"] = (self.degree + 1, 2 * self.history, self.subcarriers)
        for layer, (inputs, outputs) in enumerate(self.conv_widths):
            branch[f"convs.{layer}.weight"] = (outputs, inputs, 3)
            branch[f"convs.{layer}.bias"] = (outputs,)
        shapes = {f"{domain}.{name}": branch[name] for domain in self.domains for name in branch}
        shapes["fusion.weight"] = self.fusion_shape
        return shapes | ({"fusion.bias": self.fusion_shape[:1]} if self.fusion == "dense" else {})
