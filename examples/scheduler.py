"""A base station precodes for eight users in every 0.5 ms slot, from soundings 5 ms apart.

    python examples/scheduler.py

It prints and plots the zero-forcing sum rate against the users' speed, for each source of CSI.
"""

from collections import defaultdict, deque
from pathlib import Path

import click
import numpy as np
import torch
from scipy.interpolate import CubicSpline

import channelkan_fast as ck
from channelkan_fast.data.simulate import Scenario, simulate
from channelkan_fast.evaluation.plots import figure_at
from channelkan_fast.evaluation.precoding import sum_rate

USERS = 8
SLOT = 0.5e-3  # seconds
SLOTS_PER_PERIOD = 10
PERIOD = SLOT * SLOTS_PER_PERIOD
HISTORY = 16  # soundings
SLOTS = 200  # of which those after the first HISTORY periods are served
SOUNDING_SNR_DB = 18
SOURCES = ("perfect", "Tracker", "ar", "stale")


def cell(speed: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The true channel `[slot, user, antenna, subcarrier]`, and as a sounding would measure it."""
    half = SLOTS // 2
    scenario = Scenario(
        str(speed),
        carrier_ghz=3.5,
        period_ms=1e3 * SLOT,
        history=half,
        horizon=half,
        antenna="omni",
    )
    true = np.concatenate(simulate(USERS, scenario, seed).read(0, USERS), axis=-2)
    true /= np.sqrt(np.mean(abs(true) ** 2, axis=(1, 2, 3), keepdims=True))
    noise = torch.randn(true.shape, dtype=torch.complex64, generator=torch.manual_seed(seed))
    measured = true + 10 ** (-SOUNDING_SNR_DB / 20) * noise.numpy()
    return np.moveaxis(true, 2, 0), np.moveaxis(measured, 2, 0)


class InterpolatedAR:
    """`ar` predicts whole periods, so a spline through its forecast gives the slots between."""

    def __init__(self) -> None:
        self.predictor = ck.Predictor("ar")
        self.soundings: deque[np.ndarray] = deque(maxlen=HISTORY)

    def update(self, sounding: np.ndarray, time: float) -> None:
        self.soundings.append(sounding)
        if len(self.soundings) == HISTORY:
            history = np.stack(self.soundings, axis=1)
            known = np.concatenate([history[:, -4:], self.predictor(history)], axis=1)
            self.at = CubicSpline(time + PERIOD * np.arange(-3, 5), known, axis=1)


def serve(true: np.ndarray, measured: np.ndarray) -> dict[str, float]:
    """The mean sum rate in bit/s/Hz with each source of CSI."""
    tracker = ck.Tracker(period=PERIOD)
    autoregressive = [InterpolatedAR() for _ in range(USERS)]
    last_sounding = np.zeros_like(true[0])
    rates = defaultdict(list)
    for slot in range(len(true)):
        now = slot * SLOT
        if slot >= HISTORY * SLOTS_PER_PERIOD:
            csi = {
                "perfect": true[slot],
                "Tracker": tracker.predict(range(USERS), [now]).channel[:, :, 0],
                "ar": np.stack([each.at(now) for each in autoregressive]),
                "stale": last_sounding,
            }
            channel = torch.from_numpy(true[slot])[:, :, None]
            for source, estimate in csi.items():
                rates[source].append(sum_rate(torch.from_numpy(estimate)[:, :, None], channel))
        # The users take turns to sound, and a sounding is ready for the next slot.
        if (user := slot % SLOTS_PER_PERIOD) < USERS:
            tracker.update(user, measured[slot, user], now)
            autoregressive[user].update(measured[slot, user], now)
            last_sounding[user] = measured[slot, user]
    return {source: float(torch.cat(each).mean()) for source, each in rates.items()}


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--speed", "speeds", multiple=True, default=[0.0, 3, 6, 10, 15, 20, 30, 45, 60])
@click.option("--cells", type=click.IntRange(1), default=3, help="Draws of users at each speed.")
@click.option("--plot", type=click.Path(path_type=Path), default="sum-rate.png")
def main(speeds: tuple[float, ...], cells: int, plot: Path) -> None:
    speeds, curves = tuple(sorted(speeds)), defaultdict(list)
    print("km/h", *(f"{source:>8}" for source in SOURCES))
    for speed in speeds:
        served = [serve(*cell(speed, seed)) for seed in range(cells)]
        for source in SOURCES:
            curves[source].append(np.mean([rates[source] for rates in served]))
        print(f"{speed:4g}", *(f"{curves[source][-1]:8.1f}" for source in SOURCES))
    with figure_at(plot, 6.4, 3.8) as figure:
        axes = figure.add_subplot(xlabel="Speed (km/h)", ylabel="Sum rate (bit/s/Hz)")
        for source, rates in curves.items():
            axes.plot(speeds, rates, marker="o", markersize=4, label=source)
        axes.set(title="8 users, 32 ports, 3.5 GHz, a sounding every 5 ms", ylim=(0, None))
        figure.legend(loc="outside right upper")


if __name__ == "__main__":
    main()
