"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..catalog import SIZES, check_band
from ..core.config import Config
from ..core.console import note, track
from ..core.errors import InputError
from ..core.kinds import Kind
from ..core.paths import PathLike, claim
from ..data import Dataset, as_dataset
from ..data.noise import seeded_generator
from ..graphed_step import GraphedStep
from ..models.base import Model
from ..models.own import OwnModel
from ..models.stock import Customised
from .batches import Batches
from .processes import Processes
from .recipe import Recipe
from .state import Standing, StateFile
from .step import Step, loss_of

VALIDATIONS = 10
HELD_OUT = 0.1
STEPS_BETWEEN_CHECKS = 25  # reading the loss makes the host wait for a GPU
SECONDS_BETWEEN_SAVES = 20

Split = tuple[Dataset, Dataset]


@dataclass(frozen=True)
class Outcome:
    """The step whose weights were kept, its validation loss, and every validation's."""

    best_step: int
    validation_loss: float
    curve: list[tuple[int, float]]


class NothingLearned(InputError):
    """A run that didn't improve on its first weights, and so wrote nothing."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome = outcome

    def __reduce__(self) -> tuple[type, tuple[str, Outcome]]:  # to cross a process pool
        return type(self), (str(self), self.outcome)


def train(
    model: nn.Module,
    splits: Sequence[tuple[Any, Any]] | Any,
    recipe: Recipe,
    out: PathLike,
    *,
    processes: Processes | None = None,
    resume: bool = True,
) -> Outcome:
    """Trains on each `(training, validation)` pair in turn, and writes the best weights to `out`.

    `model` is one of ours, or any module from complex `[N, A, T, K]` to `[N, A, P, K]`, and ends
    with those weights. The data is ours, or anything that `as_dataset` takes. Of one data set in
    place of the pairs, a tenth is held out.

    The same call after an interruption goes on from the last saved state, to the weights of an
    unbroken run. A run that learns nothing writes nothing, and raises `NothingLearned`.
    """
    processes = processes or Processes(torch.device("cpu"))
    if isinstance(splits, list | tuple) and all(not hasattr(pair[0], "shape") for pair in splits):
        splits = [(as_dataset(part), as_dataset(held_out)) for part, held_out in splits]
    else:
        splits = [as_dataset(splits).split(HELD_OUT, recipe.seed)]
    model = _as_model(model, [part for split in splits for part in split])
    if len({dataset.other_band for dataset, _ in splits}) > 1:
        raise InputError(
            "some of the data has targets in another band (FDD), and some in the history's own: "
            "train a model for each"
        )
    out = Path(out)
    model.to(processes.device)
    with (
        claim(out, Kind.CHECKPOINT) if processes.leads else nullcontext(),
        # The same algorithms every time, so that one seed gives one result on a GPU too.
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        torch.random.fork_rng([processes.device] if processes.device.type == "cuda" else []),
    ):
        run = _Run(model, splits, recipe, out, processes)
        if model.closed_form:
            run.fit()
        else:
            run.descend(resume)
    outcome = Outcome(*run.standing.best, run.standing.curve)
    if not run.standing.has_learned(recipe.loss):
        first, last = (recipe.describe_loss(outcome.curve[i][1]) for i in (0, -1))
        raise NothingLearned(
            f"the run learned nothing, so {out} is untouched: the validation NMSE went from "
            f"{first} to {last}. Try a lower --rate or more --steps; `channelkan inspect DATA` "
            "says whether the data can be predicted",
            outcome,
        )
    return outcome


def _as_model(module: nn.Module, datasets: Sequence[Dataset]) -> Model:
    """One of ours that a checkpoint describes, or else `module` as an `OwnModel`."""
    if not datasets:
        raise InputError("there is no data to train on")
    if not isinstance(module, nn.Module) or not module.state_dict():
        raise InputError(f"train takes an nn.Module with weights, not {type(module).__name__}")
    first = datasets[0]
    sizes = Config(first.history, first.horizon, first.subcarriers, prior=False)
    model = module if isinstance(module, Model) else OwnModel(module, sizes)
    if model.config.any_shape:
        model.config = replace(model.config, horizon=first.horizon)
    for dataset in datasets:
        _check_fit(model, dataset)
    if not isinstance(model, OwnModel):
        try:
            model.stock_weights()
        except Customised as change:
            note(f"Since {change}, the checkpoint will hold the state_dict alone.")
            return OwnModel(model, sizes)
    return model


def _check_fit(model: Model, dataset: Dataset) -> None:
    config = model.config
    if config.extrapolates and dataset.other_band:
        raise InputError(
            "the targets are in another band (FDD), and this model carries on the history's own "
            "band: use `--preset paper`, which doesn't"
        )
    check_band("the model", model.other_band, dataset.other_band)
    for size in ("horizon",) if config.any_shape or isinstance(model, OwnModel) else SIZES:
        if getattr(config, size) != getattr(dataset, size):
            raise InputError(
                f"the model's {size} is {getattr(config, size)}, and the data's is "
                f"{getattr(dataset, size)}: train a new model on data of one shape"
            )


class _Run:
    def __init__(
        self, model: Model, splits: Sequence[Split], recipe: Recipe, out: Path, processes: Processes
    ) -> None:
        self.model, self.recipe, self.out, self.processes = model, recipe, out, processes
        self.training, self.validation = (
            Batches(parts, recipe, model.whole_users, processes)
            for parts in zip(*splits, strict=True)
        )
        # About a twentieth of the run's time, and as much for each data set.
        turns = math.ceil(min(max(recipe.steps // 64, 4), 400) / len(splits))
        self.validation_batches = turns * len(splits)
        if not any(self.validation.draw(i)[1].any() for i in range(self.validation_batches)):
            raise InputError("there is nothing to learn: the validation targets are all zero")
        self._seed(-1)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            with torch.no_grad():
                model(self.validation.draw(0)[0])
        self.file = StateFile(out, model, [part for split in splits for part in split], recipe)
        self.other_band = splits[0][0].other_band
        self.standing = Standing()
        self.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def fit(self) -> None:
        if self.processes.count > 1:
            raise InputError("the Wiener filter is fitted in one process: leave out torchrun")
        self._validate()
        self.model.fit(map(self.training.draw, track(range(self.recipe.steps), "Fitting")))
        self.standing.step = self.recipe.steps
        self._validate()
        self._write_if_learned()

    def descend(self, resume: bool) -> None:
        step = Step(self.model, self.recipe, self.processes)
        state = step.state() | {f"best/{name}": tensor for name, tensor in self.best.items()}
        kept = self.model.state_dict()
        state |= {
            f"buffers/{name}": kept[name] for name, _ in self.model.named_buffers() if name in kept
        }
        if not (resume and self._restore(state)):
            self._validate()
            self._save(state)  # an unwritable output shows now, not at the end
        try:
            self._take_steps(step, state)
        except KeyboardInterrupt:
            note(f"Interrupted. The same command resumes from {self.file.path}.")
            raise
        self._write_if_learned()
        self._discard_state()

    def _take_steps(self, step: Step, state: dict[str, Tensor]) -> None:
        steps, standing = self.recipe.steps, self.standing
        validate_at = {math.ceil(steps * (i + 1) / VALIDATIONS) for i in range(VALIDATIONS)}
        graphed = self.model.capturable and self.processes.count == 1
        update: Callable[[Tensor, Tensor], Tensor] = GraphedStep(step) if graphed else step
        remaining = range(standing.step, steps)
        saved_at = time.monotonic()
        for index in track(remaining, "Training") if self.processes.leads else remaining:
            step.prepare(index)
            if not graphed:
                self._seed(index)
            loss = update(*self.training.draw(index))
            standing.step = index + 1
            validates = standing.step in validate_at
            if not validates and standing.step % STEPS_BETWEEN_CHECKS:
                continue
            # NaN never leaves Adam's state, so a look now and then misses nothing.
            self._check_finite(self.processes.mean(loss))
            if validates:
                self._validate()
            if validates or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                self._save(state)
                saved_at = time.monotonic()

    def _seed(self, step: int) -> None:
        """So that a module's own draws, such as dropout's, repeat and resume too."""
        seed = seeded_generator(self.recipe.seed, step, self.processes.rank).initial_seed()
        torch.default_generator.manual_seed(seed)
        if (device := self.processes.device).type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)

    @torch.no_grad()
    def _validate(self) -> None:
        self.model.eval()
        batches = map(self.validation.draw, range(self.validation_batches))
        losses = [loss_of(self.model(h), target, self.recipe.loss) for h, target in batches]
        self.model.train()
        loss = self.processes.mean(torch.stack(losses).mean())
        self._check_finite(loss)
        standing = self.standing
        standing.curve.append((standing.step, loss))
        if standing.best[0] == standing.step:
            for name, tensor in self.model.state_dict().items():
                self.best[name].copy_(tensor)
        if self.processes.leads:
            score = self.recipe.describe_loss(loss)
            note(f"Step {standing.step:,}: validation NMSE {score}")

    def _check_finite(self, loss: float) -> None:
        if math.isfinite(loss):
            return
        standing = self.standing
        if not standing.curve:
            raise InputError(f"the loss is {loss} before any training: check the targets' units")
        kept = f"no step had helped, so {self.out} is untouched"
        if self._write_if_learned():
            kept = f"the best weights, from step {standing.best[0]:,}, are in {self.out}"
        self._discard_state()
        raise InputError(f"the loss turned {loss} by step {standing.step:,} ({kept}): lower --rate")

    def _restore(self, state: dict[str, Tensor]) -> bool:
        stored = self.processes.from_leader(self.file.read() if self.processes.leads else None)
        if stored is None:
            return False
        tensors, self.standing = stored
        for name, tensor in state.items():
            tensor.copy_(tensors[name])
        if self.processes.leads:
            note(f"Resuming at step {self.standing.step:,} from {self.file.path}")
        return True

    def _save(self, state: dict[str, Tensor]) -> None:
        if self.processes.leads:
            self.file.write(state, self.standing)

    def _write_if_learned(self) -> bool:
        model = self.model
        model.load_state_dict(self.best)
        if not self.standing.has_learned(self.recipe.loss):
            return False
        model.other_band = self.other_band
        if self.processes.leads:
            model.save(self.out)
        return True

    def _discard_state(self) -> None:
        if self.processes.leads:
            self.file.path.unlink(missing_ok=True)
        self.processes.wait()  # torchrun kills the leader, mid-write, if another fails first
