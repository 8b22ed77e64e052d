"""The file from which an interrupted run resumes. It lies beside the output until the run ends."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import checkpoint
from ..architectures import Model
from ..data import Dataset
from ..errors import InputError
from .recipe import Recipe


@dataclass
class Standing:
    """How far a run has come. `curve` has the step and the validation loss of each validation."""

    step: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        return min(self.curve, key=lambda point: point[1])


class StateFile:
    """Holds one run's tensors and standing, and refuses to hand them to any other run."""

    def __init__(self, out: Path, model: Model, data: Sequence[Dataset], recipe: Recipe) -> None:
        self.path = out.with_name(f"{out.name}.resume")
        weights = (tensor.cpu().numpy() for tensor in model.state_dict().values())
        run = {
            "architecture": model.architecture,
            **asdict(model.config),
            **asdict(recipe),
            "first weights": _checksum(weights),
            "data": [
                (len(part), _checksum(part.read(0, 1) + part.read(len(part) - 1, len(part))))
                for part in data
            ],
        }
        self.run = json.dumps(run)

    def write(self, tensors: Mapping[str, Tensor], standing: Standing) -> None:
        stored = json.dumps(asdict(standing))
        checkpoint.write_tensors(self.path, tensors, run=self.run, standing=stored)

    def read(self) -> tuple[dict[str, Tensor], Standing] | None:
        """What `write` stored, or None if there is no unfinished run."""
        if not self.path.exists():
            return None
        try:
            with checkpoint.open_tensors(self.path, "run", "standing") as file:
                metadata = file.metadata()
                theirs = {"optimiser": "adam"} | json.loads(metadata["run"])  # 0.1.0 names none
                ours = json.loads(self.run)
                if changed := [name for name in ours if ours[name] != theirs.get(name)]:
                    raise InputError(
                        f"{self.path} holds an unfinished run that differs in {', '.join(changed)}"
                    )
                tensors = {name: torch.tensor(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
                stored = json.loads(metadata["standing"])
                return tensors, Standing(stored["step"], [tuple(p) for p in stored["curve"]])
        except ValueError as error:
            raise InputError(f"{error}: pass --restart to discard it") from error


def _checksum(arrays: Iterable[Any]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.tobytes(), total)
    return total
