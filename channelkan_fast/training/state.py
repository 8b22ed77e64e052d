"""The file from which an interrupted run resumes. It lies beside the output until the run ends."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ..core import checkpoint
from ..core.errors import InputError
from ..core.kinds import Kind
from ..data import Dataset
from ..evaluation.metrics import decibels
from ..models.base import Model
from .recipe import Recipe

# Shares of the first validation NMSE: a gain that is none, and one that a run may make by chance
# before it goes astray.
NEGLIGIBLE, LUCK = 1e-4, 0.01


@dataclass
class Standing:
    """How far a run has come. `curve` has the step and the validation loss of each validation."""

    step: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        return min(self.curve, key=lambda point: point[1])

    def has_learned(self, loss_kind: str) -> bool:
        """Whether it is ahead of its first weights now, or ever was by more than luck."""
        first = self.curve[0][1]

        def ahead_by(share: float) -> float:
            return first + decibels(1 - share) if loss_kind == "db" else first * (1 - share)

        return self.curve[-1][1] < ahead_by(NEGLIGIBLE) or self.best[1] < ahead_by(LUCK)


class StateFile:
    """Holds one run's tensors and standing, and refuses to hand them to any other run."""

    def __init__(self, out: Path, model: Model, data: Sequence[Dataset], recipe: Recipe) -> None:
        self.path = out.with_name(f"{out.name}.resume")
        weights = (
            t.cpu().contiguous().view(-1).view(torch.uint8).numpy()
            for t in model.state_dict().values()
        )
        run = {
            "architecture": model.architecture,
            **asdict(model.config),
            **asdict(recipe),
            "first weights": _checksum(weights),
            "data": [_identity(part) for part in data],
        }
        self.run = json.dumps(run)

    def write(self, tensors: Mapping[str, Tensor], standing: Standing) -> None:
        stored = json.dumps(asdict(standing))
        checkpoint.write_tensors(self.path, Kind.RUN_STATE, tensors, run=self.run, standing=stored)

    def read(self) -> tuple[dict[str, Tensor], Standing] | None:
        """What `write` stored, or None if there is no unfinished run."""
        if not self.path.exists():
            return None
        try:
            with checkpoint.open_tensors(self.path, "run", "standing") as file:
                metadata = file.metadata()
                theirs = json.loads(metadata["run"])
                ours = json.loads(self.run)
                # An earlier release's state says less about its data.
                told = len(theirs["data"][0])
                ours["data"] = [identity[:told] for identity in ours["data"]]
                if changed := [name for name in ours if ours[name] != theirs.get(name)]:
                    differences = ", ".join(_with_value(name, theirs.get(name)) for name in changed)
                    raise InputError(
                        f"{self.path} holds an unfinished run that differs in {differences}"
                    )
                tensors = safetensors.torch.load(self.path.read_bytes())
                stored = json.loads(metadata["standing"])
                return tensors, Standing(stored["step"], [tuple(p) for p in stored["curve"]])
        except ValueError as error:
            raise InputError(f"{error}: pass --restart to discard it") from error


def _with_value(name: str, stored: Any) -> str:
    return name if name in ("data", "first weights") else f"{name} (it has {stored})"


def _identity(part: Dataset) -> tuple[Any, ...]:
    ends = _checksum(part.read(0, 1) + part.read(len(part) - 1, len(part)))
    contents = [tracks.survey.checksum for tracks in part.sources]
    return len(part), ends, contents, _checksum([part.users]), part.other_band


def _checksum(arrays: Iterable[Any]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.tobytes(), total)
    return total
