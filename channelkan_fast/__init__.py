"""Fast MIMO-OFDM channel prediction with ChannelKAN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.config import Config
from .core.doppler_config import DopplerConfig
from .core.errors import BackendError, InputError

if TYPE_CHECKING:
    from . import ops
    from .inference.alignment import align
    from .inference.engines.tracking import Forecast
    from .inference.predictor import Predictor
    from .inference.tracker import Tracker
    from .models.channelkan import ChannelKAN
    from .models.doppler import DopplerKAN
    from .models.layers import ChebyKAN, ChebyKANLinear, SpectralTopK

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "ChannelKAN",
    "ChebyKAN",
    "ChebyKANLinear",
    "Config",
    "DopplerConfig",
    "DopplerKAN",
    "Forecast",
    "InputError",
    "Predictor",
    "SpectralTopK",
    "Tracker",
    "align",
    "ops",
]

# These need torch, which takes seconds to import; `channelkan --help` must not wait for it.
_LAZY_NAMES = {
    "ChannelKAN": "models.channelkan",
    "DopplerKAN": "models.doppler",
    "ChebyKAN": "models.layers",
    "ChebyKANLinear": "models.layers",
    "SpectralTopK": "models.layers",
    "Predictor": "inference.predictor",
    "Forecast": "inference.engines.tracking",
    "Tracker": "inference.tracker",
    "align": "inference.alignment",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module(".ops", __name__)
    if name in _LAZY_NAMES:
        return getattr(import_module(f".{_LAZY_NAMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
