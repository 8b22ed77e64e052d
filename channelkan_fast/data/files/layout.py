"""What each axis of a stored array means."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ...core import limits
from ...core.errors import InputError
from .orientation import likeliest_order
from .variable import Variable

OWN_AXES = "sample,antenna,time,subcarrier"
LLM4CP_AXES = "speed,sample,time,subcarrier,antenna,antenna,antenna"
SIONNA_AXES = "sample,sample,antenna,sample,antenna,time,subcarrier"

# Each name's place in the order [sample, antenna, time, subcarrier, complex].
_PLACES = {"speed": 0, "sample": 0, "antenna": 1, "time": 2, "subcarrier": 3, "complex": 4}
_LLM4CP_NAME = re.compile(r"H_[UD]_(his|pre)(?![a-z])", re.IGNORECASE)


class UnclearLayoutError(InputError):
    """The axes can't be told from the file. `likeliest` is the `--axes` to try first."""

    def __init__(self, problem: str, readings: list[str]) -> None:
        options = " or ".join(f"--axes {reading}" for reading in readings)
        super().__init__(f"{problem}: name the axes in order, as in {options}")
        self.likeliest = readings[0]


@dataclass(frozen=True)
class Layout:
    """`shape` is the stored shape with any axes of length 1 that MATLAB dropped."""

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    origin: str
    assumed: bool = False  # from the shape alone

    def __str__(self) -> str:
        sizes = ", ".join(
            f"{name} {size}" for name, size in zip(self.axes, self.shape, strict=True)
        )
        return f"[{sizes}] ({self.origin})"

    @property
    def order(self) -> list[int]:
        """The stored axes, sorted into samples, antennas, time, subcarrier and complex."""
        return sorted(range(len(self.axes)), key=lambda axis: _PLACES[self.axes[axis]])

    def sizes(self, name: str) -> tuple[int, ...]:
        """The lengths of the axes of that kind; a speed axis is one of the sample axes."""
        pairs = zip(self.axes, self.shape, strict=True)
        return tuple(size for axis, size in pairs if _PLACES[axis] == _PLACES[name])

    @property
    def steps(self) -> int:
        return self.sizes("time")[0]

    def speeds(self) -> np.ndarray | None:
        """Each sample's km/h. Only LLM4CP's ten speeds are known without being stored."""
        kinds = [axis for axis in self.axes if _PLACES[axis] == 0]
        if "speed" not in kinds or self.shape[self.axes.index("speed")] != 10:
            return None
        return 10.0 * (np.indices(self.sizes("sample"))[kinds.index("speed")].ravel() + 1)


def find_layout(variable: Variable, axes: str | None) -> Layout:
    """The layout that `axes` names, or else the one that the variable is known to have."""
    variable.check_readable()
    if 0 in variable.shape:
        raise InputError(f"{variable} is empty: its shape is {variable.shape}")
    if not variable.is_complex and not variable.is_real:
        raise InputError(
            f"{variable} holds {variable.type_name} values, not numbers: save one complex array"
        )
    if len(variable.shape) < 2:
        raise InputError(
            f"{variable} is a vector or a number, and a channel has a time and a subcarrier axis"
        )
    if axes is not None:
        return _named(variable, axes, "as given")
    if variable.is_complex:
        known, origin = _known_axes(variable)
        return replace(_named(variable, known, origin), assumed=known != LLM4CP_AXES)
    if variable.shape[-1] == 2 and len(variable.shape) > 2:
        readings = [f"{axes},complex" for axes in likely_axes(variable.shape[:-1])]
        problem = f"{variable} is real-valued. If its last axis holds real and imaginary parts"
        raise UnclearLayoutError(problem, readings)
    raise _real_valued(variable)


def _real_valued(variable: Variable) -> InputError:
    return InputError(
        f"{variable} is real-valued ({variable.type_name}), and a channel is complex. If one axis "
        "holds the real and imaginary parts, name it `complex` in --axes"
    )


def _known_axes(variable: Variable) -> tuple[str, str]:
    shape = variable.shape
    named = _LLM4CP_NAME.search(f"{variable.name} {variable.path.name}")
    if named and (len(shape) == 7 or (variable.from_matlab and 3 <= len(shape) < 7)):
        return LLM4CP_AXES, "LLM4CP's layout"
    # A wide second axis before a narrow last one is rather [time, subcarrier, antenna, antenna].
    if len(shape) == 4 and (shape[1] < 16 or shape[3] > 4 or variable.name == "history"):
        return OWN_AXES, "the default layout"
    if len(shape) == 7 and shape[-1] > 2:  # LLM4CP's last axis is the polarisation
        return SIONNA_AXES, "Sionna's layout"
    problem = f"the layout of {variable} is ambiguous, with the shape {shape}"
    if len(shape) == 2 and 1 in shape:
        problem = f"{variable} is only a vector, {shape}. If it is one subcarrier's snapshots"
    raise UnclearLayoutError(problem, likely_readings(variable))


def likely_readings(variable: Variable) -> list[str]:
    """`likely_axes`, led by the order that the values bear out. None is ever applied unasked."""
    by_shape = likely_axes(variable.shape)
    by_values = likeliest_order(variable) if len(variable.shape) < 7 else None
    return list(dict.fromkeys(filter(None, [by_values, *by_shape])))


def likely_axes(shape: tuple[int, ...]) -> list[str]:
    """Readings to suggest for a shape, the likeliest first."""
    recording = ",".join(["time", "subcarrier"] + ["antenna"] * (len(shape) - 2))
    if len(shape) == 2:
        return ["subcarrier,time"] if shape[0] == 1 else [recording, "subcarrier,time"]
    if len(shape) == 7:
        return [SIONNA_AXES if shape[-1] > 2 else LLM4CP_AXES]
    time_first = ",".join(["time"] + ["antenna"] * (len(shape) - 2) + ["subcarrier"])
    recordings = [time_first, recording] if shape[-1] > shape[1] else [recording, time_first]
    samples = ["sample"] * (len(shape) > 3) + ["antenna"] * max(1, len(shape) - 3)
    windows = ",".join([*samples, "time", "subcarrier"])
    toolbox = ",".join(["subcarrier", "time"] + ["antenna"] * (len(shape) - 2))  # MATLAB's for 5G
    if shape[-2] >= 8 and shape[-1] >= 8:
        return [windows, *recordings, toolbox]
    return [*recordings, toolbox, windows]


def _named(variable: Variable, text: str, origin: str) -> Layout:
    axes = tuple(name.removesuffix("s") for name in re.findall(r"[^\s,\[\]()]+", text.lower()))
    if unknown := [name for name in axes if name not in _PLACES]:
        raise InputError(f"--axes has the unknown name {unknown[0]!r}: use {', '.join(_PLACES)}")
    if axes.count("time") != 1 or axes.count("subcarrier") != 1:
        raise InputError(f"--axes must name time and subcarrier once each, not {text!r}")
    dropped = len(axes) - len(variable.shape)
    if dropped < 0 or (dropped > 0 and not variable.from_matlab):
        raise InputError(f"--axes names {len(axes)} axes, but {variable} is {variable.shape}")
    layout = Layout(axes, variable.shape + (1,) * dropped, origin)
    parts = layout.sizes("complex")
    if variable.is_complex and parts:
        raise InputError(f"{variable} is complex already: leave `complex` out of --axes")
    if not variable.is_complex and not parts:
        raise _real_valued(variable)
    if parts not in ((), (2,)):
        raise InputError(f"the complex axis must be one axis of length 2: {variable} is {layout}")
    return layout


def parse_subcarriers(text: str, count: int) -> np.ndarray:
    """The indices in half-open ranges such as `6:32,33:59`, in the order given."""
    chosen: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{0,12}):(\d{0,12})\s*|\s*(\d{1,12})\s*", part)
        if match is None:
            raise InputError(f"--subcarriers takes ranges such as 6:32,33:59, not {text!r}")
        first, last, single = match.groups()
        start = int(single or first or 0)
        stop = start + 1 if single else int(last or count)
        if not start < stop <= count:
            raise InputError(
                f"--subcarriers {part.strip()} is empty or outside the file's 0:{count}"
            )
        limits.checked_size("subcarriers", len(chosen) + stop - start, limits.MAX_SUBCARRIERS)
        chosen += range(start, stop)
    if len(set(chosen)) < len(chosen):
        raise InputError(f"the ranges in --subcarriers {text} overlap")
    return np.array(chosen)
