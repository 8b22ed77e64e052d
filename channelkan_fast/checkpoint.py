"""Checkpoints: one safetensors file, with the format version and the config in its metadata."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .config import Config
from .errors import InputError
from .paths import atomic_output, check_file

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
        """Gives `module` the weights, or raises if they don't fit it.

        Build the module on the meta device, so that a false config allocates nothing.
        """
        wanted = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
        stored = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        for name in sorted(wanted.keys() | stored.keys()):
            if wanted.get(name) != stored.get(name):
                raise InputError(
                    f"{self.path} doesn't match its own config: {name!r} is "
                    f"{stored.get(name, 'missing')}, and should be {wanted.get(name, 'absent')}"
                )
        module.load_state_dict(self.tensors, assign=True)


def write(path: PathLike, architecture: str, config: Config, tensors: Mapping[str, Tensor]) -> None:
    """Writes a checkpoint, atomically."""
    write_tensors(path, tensors, architecture=architecture, config=json.dumps(asdict(config)))


def read(path: PathLike) -> Checkpoint:
    """Reads a checkpoint file, or the shipped weights if `path` is `uma-array`."""
    if path == SHIPPED_MODEL:
        path = Path(__file__).parent / "weights" / f"{SHIPPED_MODEL}.safetensors"
    path = Path(path)
    with open_tensors(path, "architecture", "config") as file:
        metadata = file.metadata()
        config = _parse_config(path, metadata["config"])
        tensors = {
            name: _checked_weights(path, name, file.get_tensor(name))
            for name in file.keys()  # noqa: SIM118
        }
    return Checkpoint(path, metadata["architecture"], config, tensors)


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    """Writes a safetensors file with the format version in its metadata, atomically."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = safetensors.torch.save(stored, {"format_version": str(FORMAT_VERSION), **metadata})
    try:
        with atomic_output(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error


@contextmanager
def open_tensors(path: Path, *required: str) -> Iterator[Any]:
    """Opens what `write_tensors` wrote, after checking its version and `required` metadata."""
    check_file(path, "checkpoint")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            _check_metadata(path, file.metadata() or {}, required)
            yield file
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or isn't a safetensors file: {error}") from error


def _check_metadata(path: Path, metadata: Mapping[str, str], required: tuple[str, ...]) -> None:
    version = metadata.get("format_version")
    if version not in (None, str(FORMAT_VERSION)):
        raise InputError(
            f"{path} has format version {version!r}, and this release reads "
            f"version {FORMAT_VERSION}: upgrade channelkan-fast"
        )
    for key in (*required, "format_version"):
        if key not in metadata:
            raise InputError(f"{path} isn't a channelkan checkpoint: its metadata has no {key}")


def _parse_config(path: Path, text: str) -> Config:
    try:
        return Config(**json.loads(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} has an unusable config: {error}") from error


def _checked_weights(path: Path, name: str, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        raise InputError(f"{path} is damaged: {name!r} holds {tensor.dtype}, not real numbers")
    # A copy, since the tensor may map the file, which can change later.
    tensor = tensor.to(torch.float32, copy=True)
    if not tensor.isfinite().all():
        raise InputError(f"{path} is damaged: {name!r} holds NaN or Inf")
    return tensor
