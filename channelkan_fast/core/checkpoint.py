"""Checkpoints: one safetensors file, with the format version and the config in its metadata.

Reading an fp32 checkpoint doesn't import torch.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors

from .config import Config, ModelConfig
from .doppler_config import DopplerConfig
from .errors import InputError
from .kinds import Kind
from .paths import PathLike, atomic_output, check_file

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
CHANNELKAN, DOPPLER, OWN = "channelkan", "doppler", "own"
# The families whose configs give their weights' shapes. A baseline takes its sizes from a `Config`.
CONFIGS: dict[str, type[ModelConfig]] = {CHANNELKAN: Config, DOPPLER: DopplerConfig}
DEFAULT_MODEL = "doppler"
SHIPPED = {
    name: Path(__file__).parents[1] / "weights" / f"{name}.safetensors"
    for name in (DEFAULT_MODEL, "uma-array")
}
_BANDS = {False: "same", True: "other"}


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's contents, in fp32. `architecture` names its family.

    `other_band` is whether it was trained on targets in another band (FDD); None if it doesn't say.
    """

    path: Path
    architecture: str
    config: ModelConfig
    weights: dict[str, np.ndarray]
    other_band: bool | None = None

    def check_shapes(self, wanted: Mapping[str, tuple[int, ...]]) -> None:
        stored = {name: array.shape for name, array in self.weights.items()}
        for name in sorted(wanted.keys() | stored.keys()):
            if wanted.get(name) != stored.get(name):
                raise InputError(
                    f"{self.path} doesn't match its own config: {name!r} is "
                    f"{stored.get(name, 'missing')}, and should be {wanted.get(name, 'absent')}"
                )


def write(
    path: PathLike,
    architecture: str,
    config: ModelConfig,
    tensors: Mapping[str, "Tensor"],
    other_band: bool | None = None,
) -> None:
    """Writes a checkpoint, atomically."""
    metadata = {"architecture": architecture, "config": json.dumps(asdict(config))}
    if other_band is not None:
        metadata["target_band"] = _BANDS[other_band]
    write_tensors(path, Kind.CHECKPOINT, tensors, **metadata)


def read(path: PathLike, own: bool = False) -> Checkpoint:
    """Reads a checkpoint file, or the shipped weights if `path` is a string that names them.

    With `own`, it reads all but the weights, which may have any type, of a user's own model.
    """
    path = SHIPPED.get(path, Path(path)) if isinstance(path, str) else Path(path)
    with open_tensors(path, "architecture", "config") as file:
        metadata = file.metadata()
        architecture = metadata["architecture"]
        if own and architecture != OWN:
            raise InputError(f"{path} holds a whole {architecture} model: name it with no factory")
        if architecture == OWN and not own:
            raise InputError(
                f"{path} holds the weights of a model of your own, without its code: "
                f"name it as package.module:factory@{path}"
            )
        config = _parse_config(path, CONFIGS.get(architecture, Config), metadata["config"])
        weights = {name: _read_weights(path, file, name) for name in ([] if own else file.keys())}
    band = metadata.get("target_band", _BANDS[False] if config.extrapolates else None)
    other_band = None if band is None else band == _BANDS[True]
    stored = Checkpoint(path, architecture, config, weights, other_band)
    if architecture in CONFIGS:
        stored.check_shapes(config.weight_shapes)
    return stored


def write_tensors(
    path: PathLike, kind: Kind, tensors: Mapping[str, "Tensor"], **metadata: str
) -> None:
    """Writes a safetensors file with the format version in its metadata, atomically."""
    from safetensors.torch import save

    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = save(stored, {"format_version": str(FORMAT_VERSION), **metadata})
    with atomic_output(path, kind) as scratch:
        scratch.write_bytes(content)


@contextmanager
def open_tensors(path: Path, *required: str) -> Iterator[Any]:
    """Opens what `write_tensors` wrote, after checking its version and `required` metadata."""
    check_file(path, "checkpoint")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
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


def _parse_config(path: Path, kind: type[ModelConfig], text: str) -> ModelConfig:
    try:
        return kind(**json.loads(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} has an unusable config: {error}") from error


def _read_weights(path: Path, file: Any, name: str) -> np.ndarray:
    array = (
        file.get_tensor(name) if file.get_slice(name).get_dtype() == "F32" else _widened(path, name)
    )
    if not np.isfinite(array).all():
        raise InputError(f"{path} is damaged: {name!r} holds NaN or Inf")
    return array.copy()  # it may map the file, which can change later


def _widened(path: Path, name: str) -> np.ndarray:
    """Through torch, since NumPy has no bf16."""
    with safetensors.safe_open(path, framework="pt") as file:
        tensor = file.get_tensor(name)
    if not tensor.is_floating_point():
        raise InputError(f"{path} is damaged: {name!r} holds {tensor.dtype}, not real numbers")
    return tensor.float().numpy()
