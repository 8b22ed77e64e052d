"""`python -m bench.doppler`: DopplerKAN's time beside ChannelKAN's and its own reference's."""

from collections.abc import Callable
from typing import Any

import click
import numpy as np
import torch

import channelkan_fast as ck
from channelkan_fast.checks.verification import random_model
from channelkan_fast.core.console import print_table
from channelkan_fast.data.simulate import Scenario, simulate

from . import timing
from .study.doppler import with_noise
from .study.doppler_cells import with_ports

INPUTS = 4  # rotated, so that no contender times one warm buffer
LOST = [1, 4, 7, 8, 12]
Runs = dict[str, Callable[[int], Any]]


def users(ports: int, subcarriers: int) -> np.ndarray:
    """Simulated at 18 dB, because white noise would keep fewer cells than a channel does."""
    scenario = with_ports(Scenario(subcarriers=subcarriers), ports)
    return with_noise(torch.tensor(simulate(INPUTS, scenario, 0).read(0, INPUTS)[0]), 18)


def rotating(function: Callable[[Any], Any], inputs: Any) -> Callable[[int], Any]:
    return lambda call: function(inputs[call % INPUTS])


def beside_channelkan(ports: int, subcarriers: int) -> Runs:
    """`uma-array` at its own 48 subcarriers, and otherwise its preset."""
    histories, ours = users(ports, subcarriers), ck.Predictor()
    preset = random_model(ck.Config.preset("array", subcarriers=subcarriers), "reference")
    lossy = histories.copy()
    lossy[:, :, LOST] = 0
    return {
        "doppler": rotating(ours, histories),
        "ChannelKAN": rotating(
            ck.Predictor("uma-array" if subcarriers == 48 else preset), histories
        ),
        "doppler, with its error": rotating(ours.forecast, histories),
        "doppler, 5 snapshots lost": rotating(ours, lossy),
    }


def beside_torch(compiled: bool) -> Runs:
    """Inductor takes minutes on the reference, and leaves its complex operators to torch."""
    histories, ours = torch.from_numpy(users(32, 48)), ck.Predictor()
    model = ck.DopplerKAN.load("doppler").requires_grad_(False)
    peer = torch.compile(model, dynamic=False) if compiled else model
    expected = peer(histories[0])
    if (ours(histories[0]) - expected).norm() > 1e-3 * expected.norm():
        raise AssertionError("the kernels differ from the reference")
    return {"doppler": rotating(ours, histories), "the reference": rotating(peer, histories)}


def scaling() -> Runs:
    ours, few = ck.Predictor(), users(32, 48)
    runs = {f"32 x {width}": rotating(ours, users(32, width)) for width in (48, 192, 768)}
    for count in (4, 64):
        runs[f"{count} users of 32 x 48"] = rotating(
            ours, [few.repeat(count // INPUTS, 0)] * INPUTS
        )
    return runs


CONTESTS: dict[str, Callable[[], Runs]] = {
    "32x48": lambda: beside_channelkan(32, 48),
    "64x273": lambda: beside_channelkan(64, 273),
    "scaling": scaling,
    "eager": lambda: beside_torch(compiled=False),
    "compiled": lambda: beside_torch(compiled=True),
}


@click.command(context_settings={"show_default": True})
@click.argument("contest", type=click.Choice(CONTESTS), nargs=-1)
@click.option("--threads", type=click.IntRange(1), multiple=True, default=(1, 2))
@click.option("--seconds", default=1.0, help="Timed for each contender.")
def main(contest: tuple[str, ...], threads: tuple[int, ...], seconds: float) -> None:
    """Time the shipped DopplerKAN through `Predictor`, on 16 snapshots and 4 instants."""
    click.echo("; ".join(f"{key}: {value}" for key, value in timing.machine("cpu").items()))
    for name in contest or CONTESTS:
        runs, columns = CONTESTS[name](), []
        for count in threads:
            torch.set_num_threads(count)
            for run in runs.values():
                run(0)  # torch compiles again for each number of threads
            columns.append(timing.race(runs, seconds, "cpu"))
        rows = [[run, *(f"{column[run].p50_ms:.2f}" for column in columns)] for run in runs]
        print_table(f"{name}: median ms, by threads", ["", *map(str, threads)], rows)


if __name__ == "__main__":
    main()
