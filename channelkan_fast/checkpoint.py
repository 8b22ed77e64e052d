"""Checkpoints: one safetensors file, with the format version and the config in its metadata."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor, nn

from .atomic import atomic_output
from .config import Config
from .errors import InputError

FORMAT_VERSION = 1
SHIPPED_MODEL = "uma-array"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's contents. `architecture` is `channelkan` or the name of a baseline."""

    path: Path
    architecture: str
    config: Config
    tensors: dict[str, Tensor]

    def restore(self, module: nn.Module) -> None:
        """Loads the weights into `module`, or raises if they don't fit it."""
        try:
            module.load_state_dict(self.tensors)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{self.path} doesn't match its own config: {cause}") from error


def write(path: PathLike, architecture: str, config: Config, tensors: Mapping[str, Tensor]) -> None:
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": architecture,
        "config": json.dumps(asdict(config)),
    }
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_output(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(stored, metadata))


def read(path: PathLike) -> Checkpoint:
    """Reads a checkpoint file, or the shipped weights if `path` is `uma-array`."""
    if path == SHIPPED_MODEL:
        path = Path(__file__).parent / "weights" / f"{SHIPPED_MODEL}.safetensors"
    path = Path(path)
    if not path.is_file():
        raise InputError(f"no checkpoint at {path}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            config = _read_config(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or isn't a safetensors file: {error}") from error
    return Checkpoint(path, metadata["architecture"], config, tensors)


def _read_config(path: Path, metadata: Mapping[str, str]) -> Config:
    if not {"format_version", "architecture", "config"} <= metadata.keys():
        raise InputError(f"{path} isn't a channelkan checkpoint: its metadata has no config")
    if metadata["format_version"] != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {metadata['format_version']}, and this release reads "
            f"version {FORMAT_VERSION}: upgrade channelkan-fast"
        )
    try:
        return Config(**json.loads(metadata["config"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} has an unusable config: {error}") from error
