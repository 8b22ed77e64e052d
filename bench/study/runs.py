"""The study's stages. Each leaves a record in the work folder, and a rerun skips those done."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from channelkan_fast.catalog import UNTRAINED, Forecaster, build_model, load_predictor
from channelkan_fast.core.config import Config
from channelkan_fast.core.console import note
from channelkan_fast.core.errors import InputError
from channelkan_fast.core.paths import atomic_output
from channelkan_fast.data import Dataset, open_dataset
from channelkan_fast.data.simulate import Scenario, simulate_to_file
from channelkan_fast.evaluation import evaluate
from channelkan_fast.models.baselines import BASELINES
from channelkan_fast.training import NothingLearned, Recipe, train
from channelkan_fast.training.processes import join

from . import plan

Record = dict[str, Any]


class Study:
    def __init__(self, budget: plan.Budget, folder: Path, device: str) -> None:
        self.budget, self.folder, self.device = budget, folder, device
        folder.mkdir(parents=True, exist_ok=True)
        settings = json.dumps(asdict(budget))
        if self.once("budget", lambda: {"settings": settings})["settings"] != settings:
            raise InputError(f"{folder} holds a study with another budget: choose another --work")
        self.training, self.validation, self.test = map(self._simulate, range(3))

    def once(self, name: str, stage: Callable[[], Record]) -> Record:
        """What `stage` returns, and its CPU time; from the folder if it has run before."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            note(f"== {name}")
            start = time.process_time()
            record = stage() | {"cpu_seconds": round(time.process_time() - start, 1)}
            with atomic_output(path) as scratch:
                scratch.write_text(json.dumps(record))
        return json.loads(path.read_text())

    def cpu_minutes(self) -> float:
        records = (json.loads(path.read_text()) for path in self.folder.glob("[!.]*.json"))
        return round(sum(record["cpu_seconds"] for record in records) / 60, 1)

    def train(
        self, kind: str, steps: int, rate: float, seed: int = 0, switches: Record | None = None
    ) -> Record:
        """Trains a preset or a baseline, as `channelkan train` does. `run` names its weights."""
        switches = switches or {}
        run = "-".join([kind, *(f"no-{part}" for part in switches), f"{steps}-{rate:g}-{seed}"])

        def stage() -> Record:
            config = Config.preset("array" if kind == "array" else "paper", **switches)
            batch = self.budget.batch * (2 if config.prior else 1)  # 64 links are only two users
            recipe = Recipe.for_model(
                config, steps=steps, batch=batch, rate=rate, seed=seed, optimiser="adam"
            )
            model = build_model(kind if kind in BASELINES else "channelkan", config, seed=seed)
            splits = [(self.training, self.validation)]
            weights = self._weights(run)
            with join(self.device) as processes:
                try:
                    outcome = train(model, splits, recipe, weights, processes=processes)
                except NothingLearned as failure:  # in a search of rates, that is a result too
                    outcome = failure.outcome
                    model.save(weights)
            size = sum(weight.numel() for weight in model.parameters())
            return {"run": run, "recipe": asdict(recipe), "parameters": size, **asdict(outcome)}

        return self.once(run, stage)

    def forecaster(self, run: str) -> Forecaster:
        model = run if run in (*UNTRAINED, plan.SHIPPED) else self._weights(run)
        sizes = self.test.history, self.test.horizon, self.test.subcarriers
        return load_predictor(model, *sizes, device=self.device)

    def score(self, run: str, snrs: Sequence[float]) -> list[Record]:
        """Results on the test users, who get the same noise for every model."""

        def stage() -> Record:
            results = evaluate(self.test, [self.forecaster(run)], snrs, label="Evaluating")
            return {"results": [result.as_json() for result in results]}

        return self.once(f"score-{run}-at-{len(snrs)}-levels", stage)["results"]

    def _weights(self, run: str) -> Path:
        return self.folder / f"{run}.safetensors"

    def _simulate(self, index: int) -> Dataset:
        part = ("training", "validation", "test")[index]
        path = self.folder / f"{part}.h5"
        scenario = Scenario(speed=plan.TEST_SPEEDS) if part == "test" else Scenario()

        def stage() -> Record:
            simulate_to_file(path, self.budget.users[index], scenario, seed=index)
            return {}

        self.once(f"simulate-{part}", stage)
        return open_dataset(path)
