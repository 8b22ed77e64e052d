"""The model families, by the names that checkpoints record."""

from ..core.checkpoint import Checkpoint
from ..core.errors import InputError
from .base import Model
from .baselines import BASELINES
from .channelkan import ChannelKAN
from .doppler import DopplerKAN

_CLASSES: list[type[Model]] = [ChannelKAN, DopplerKAN, *BASELINES.values()]
FAMILIES = {family.architecture: family for family in _CLASSES}


def restore_model(stored: Checkpoint, backend: str = "auto") -> Model:
    if stored.architecture not in FAMILIES:
        raise InputError(
            f"{stored.path} holds a model of the unknown architecture {stored.architecture!r}: "
            "upgrade channelkan-fast"
        )
    return FAMILIES[stored.architecture].restore(stored, backend)
