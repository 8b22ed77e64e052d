"""The general benchmarks' contests as jobs, with the contenders that only a GPU has."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from channelkan_fast import Config
from channelkan_fast.checks.verification import model_error, random_model
from channelkan_fast.export.portable import PortableChannelKAN
from channelkan_fast.graphed_step import WARM_UP_STEPS, GraphedStep

from .. import cases, report
from ..cases import INPUTS, OURS, Contest, Setting
from .jobs import Turn


def timed(
    make: Callable[[Setting], Contest], precision: str, peers: tuple[str, ...], turn: Turn
) -> dict[str, Any]:
    contest = report.prepare(make, Setting(turn.device, precision, peers))
    for run in contest.runs.values():  # whatever compiles or records on its first calls
        for call in range(WARM_UP_STEPS + 2):
            run(call)
    timings = turn.race(contest.runs)
    result = report.Result("", timings, {}, 0)
    eager = result.fastest("eager")
    return {
        "p50 ms": {name: timing.p50_ms for name, timing in timings.items()},
        "speed-up": {
            "over the fastest peer": result.speedup,
            "over eager": eager and eager / timings[OURS].p50_ms,
        },
        "wrong": contest.wrong,
        "timings": {name: asdict(timing) for name, timing in timings.items()},
    }


def graphed_training(config: Config, users: int, antennas: int, setting: Setting) -> Contest:
    """A step as `channelkan train` runs it, in one CUDA graph. Eager torch gets one too."""
    plain, start = cases.training(config, users, antennas, setting), random_model(config)
    shape = (users, antennas, config.history + config.horizon, config.subcarriers, 2)
    batches = [
        [part.contiguous() for part in batch.split(config.history, dim=-3)]
        for batch in torch.randn(INPUTS, *shape, device=setting.device)
    ]
    runs, errors = plain.runs | {f"{OURS}, no graph": plain.runs[OURS]}, {}

    def enter(name: str, backend: str) -> None:
        model = random_model(config, backend).to(setting.device)
        portable = None if name == OURS else PortableChannelKAN(model)
        optimiser = torch.optim.Adam(model.parameters(), 1e-5, fused=True, capturable=True)

        def predict(pairs: Tensor) -> Tensor:
            if portable is not None:
                return portable(pairs)
            return torch.view_as_real(model(torch.view_as_complex(pairs)))

        def step(history: Tensor, target: Tensor) -> Tensor:
            optimiser.zero_grad(set_to_none=True)
            loss = torch.nn.functional.mse_loss(predict(history), target)
            loss.backward()
            optimiser.step()
            return loss

        with torch.no_grad():
            first = batches[0][0][:8]
            errors[name] = model_error(start, *map(torch.view_as_complex, (first, predict(first))))
        runs[name] = functools.partial(
            lambda run, call: run(*batches[call % INPUTS]), GraphedStep(step)
        )

    enter(OURS, "auto")
    enter("graphed eager", "reference")
    errors[f"{OURS}, no graph"] = plain.error(OURS)
    return Contest(
        runs, lambda name: errors[name] if name in errors else plain.error(name), plain.tolerance
    )
