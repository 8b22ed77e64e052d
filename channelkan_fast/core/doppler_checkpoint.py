"""DopplerKAN's checkpoints, in the package's one container. Reading doesn't import torch."""

import json
from pathlib import Path

import numpy as np

from .checkpoint import _read_weights, open_tensors
from .doppler_config import DopplerConfig
from .errors import InputError
from .paths import PathLike

ARCHITECTURE = "doppler"  # also the name of the shipped weights
SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights" / f"{ARCHITECTURE}.safetensors"


def read(path: PathLike = ARCHITECTURE) -> tuple[DopplerConfig, dict[str, np.ndarray]]:
    """The config and fp32 weights in a file, or the shipped ones if `path` is `doppler`."""
    path = SHIPPED_WEIGHTS if path == ARCHITECTURE else Path(path)
    with open_tensors(path, "architecture", "config") as file:
        metadata = file.metadata()
        if metadata["architecture"] != ARCHITECTURE:
            raise InputError(f"{path} holds a {metadata['architecture']} model, not a DopplerKAN")
        try:
            config = DopplerConfig(**json.loads(metadata["config"]))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{path} has an unusable config: {error}") from error
        weights = {name: _read_weights(path, file, name) for name in file.keys()}  # noqa: SIM118
    if {name: array.shape for name, array in weights.items()} != config.weight_shapes:
        raise InputError(f"{path} is damaged: its weights don't have a DopplerKAN's shapes")
    return config, weights
