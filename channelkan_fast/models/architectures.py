"""ChannelKAN and the baselines as torch modules, by an architecture's name or from a file."""

import torch

from ..core import checkpoint
from ..core.config import Config
from ..core.errors import InputError
from ..core.paths import PathLike
from .baselines import BASELINES, Baseline
from .channelkan import ChannelKAN

Model = ChannelKAN | Baseline
ARCHITECTURES = (ChannelKAN.architecture, *BASELINES)


def build_model(architecture: str, config: Config, backend: str = "auto", seed: int = 0) -> Model:
    """An untrained ChannelKAN or baseline, whose weights depend on `seed` alone."""
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"unknown architecture {architecture!r}: choose from {', '.join(ARCHITECTURES)}"
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if architecture in BASELINES:
            return BASELINES[architecture](config)
        return ChannelKAN(config, backend)


def load_model(path: PathLike, backend: str = "auto") -> Model:
    """The model in a checkpoint of any architecture. `uma-array` names the shipped weights."""
    return restore_model(checkpoint.read(path), backend)


def restore_model(stored: checkpoint.Checkpoint, backend: str = "auto") -> Model:
    if stored.architecture not in ARCHITECTURES:
        raise InputError(
            f"{stored.path} holds a model of the unknown architecture {stored.architecture!r}: "
            "upgrade channelkan-fast"
        )
    with torch.device("meta"):
        model = build_model(stored.architecture, stored.config, backend)
    stored.restore(model)
    return model
