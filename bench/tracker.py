"""`python -m bench.tracker`: a cell's users come, go, sound and are scheduled, slot by slot."""

import mmap
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from channelkan_fast import Tracker

from . import timing

RAYS = 40
MOST_DOPPLER = 0.2  # cycles a period
NOISE = 10 ** (-18 / 20)
MISSED = 0.02  # of the soundings
MEAN_STAY = 10  # seconds
CHECK_EVERY = 97  # slots


class User:
    """Plane waves, which give the true channel at any instant of a long run."""

    def __init__(self, shape: tuple[int, int], period: float, random: np.random.Generator) -> None:
        angle, heading, delay, phase = random.random((4, RAYS))
        ports, tones = (np.arange(size)[:, None] for size in shape)
        gains = np.exp(-3 * delay + 2j * np.pi * phase)
        self._ports = np.exp(0.6j * ports * angle) * gains / np.linalg.norm(gains)
        self._tones = np.exp(-1j * tones * delay).T.astype(np.complex64)
        fastest = random.uniform(0, MOST_DOPPLER) / period
        self._rates = 2j * np.pi * fastest * np.cos(2 * np.pi * heading)
        self.last_sounding: np.ndarray | None = None
        self.has_news = False

    def channel(self, now: float) -> np.ndarray:
        return (self._ports * np.exp(self._rates * now)).astype(np.complex64) @ self._tones


class Cell:
    """Times the tracker's calls alone, and scores some of its predictions."""

    def __init__(self, users: int, shape: tuple[int, int], period: float) -> None:
        self._random, self._shape, self._period = np.random.default_rng(0), shape, period
        self._noise = self._random.normal(0, NOISE / 2**0.5, (61, *shape, 2)).astype(np.float32)
        self._users = [User(shape, period, self._random) for _ in range(users)]
        self._tracker, self._spent = Tracker(period), 0.0
        self.seconds: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self.errors: list[tuple[float, float]] = []  # ours, and the last sounding's

    def _timed(self, name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = call(*arguments)
        taken = time.perf_counter() - start
        self.seconds[name].append(taken)
        self._spent += taken
        return result

    def sound(self, index: int, now: float) -> None:
        if self._random.random() < self._period / MEAN_STAY:
            self._timed("drop", self._tracker.drop, self._users[index])
            self._users[index] = User(self._shape, self._period, self._random)
        if self._random.random() >= MISSED:
            user, noise = self._users[index], self._noise[self._random.integers(len(self._noise))]
            user.last_sounding = user.channel(now) + noise.view(np.complex64)[..., 0]
            user.has_news = True
            self._timed("update", self._tracker.update, user, user.last_sounding, now)

    def schedule(self, count: int, now: float, check: bool) -> None:
        known = [user for user in self._users if user.last_sounding is not None]
        chosen = [known[i] for i in self._random.permutation(len(known))[:count]]
        kind = "some fits" if any(user.has_news for user in chosen) else "no fit"
        result = self._timed(f"predict, {kind}", self._tracker.predict, chosen, [now])
        for user, predicted in zip(chosen, result.channel, strict=True):
            user.has_news = False
            if check:
                true = user.channel(now)
                self.errors.append((_nmse(predicted[:, 0], true), _nmse(user.last_sounding, true)))
        self.seconds["a slot's calls"].append(self._spent)
        self._spent = 0.0


def _nmse(estimate: Any, true: np.ndarray) -> float:
    return float(np.linalg.norm(estimate - true) / np.linalg.norm(true)) ** 2


def _resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


@click.command(context_settings={"show_default": True})
@click.option("--users", type=click.IntRange(1), default=64)
@click.option("--scheduled", type=click.IntRange(1), default=8, help="Users predicted in a slot.")
@click.option("--seconds", type=click.FloatRange(0.1), default=60.0, help="Of simulated time.")
@click.option("--slot-ms", type=click.FloatRange(0.01), default=1.0)
@click.option("--period", "slots_apart", type=click.IntRange(1), default=40, help="In slots.")
@click.option("--ports", type=click.IntRange(1), default=32)
@click.option("--subcarriers", type=click.IntRange(1), default=24)
def main(
    users: int,
    scheduled: int,
    seconds: float,
    slot_ms: float,
    slots_apart: int,
    ports: int,
    subcarriers: int,
) -> None:
    """Time a Tracker's calls over a simulated run, as fast as they will go."""
    slots, slot_seconds = max(2, round(1e3 * seconds / slot_ms)), slot_ms / 1e3
    cell = Cell(users, (ports, subcarriers), slots_apart * slot_seconds)
    memory = [_resident_megabytes()]
    for slot in range(slots):
        for index in range(slot % slots_apart, users, slots_apart):
            cell.sound(index, slot * slot_seconds)
        cell.schedule(scheduled, (slot + 1) * slot_seconds, check=slot % CHECK_EVERY == 0)
        if slot + 1 in (slots // 2, slots):
            memory.append(_resident_megabytes())
    ours, stale = np.mean(cell.errors, 0)
    if not ours < stale:
        sys.exit(f"the tracker's NMSE is {ours:.3g}, and the last sounding's {stale:.3g}")
    print("; ".join(f"{key}: {value}" for key, value in timing.machine("cpu").items()), end="\n\n")
    print("| Call | Count | p50, ms | p99, ms |\n|---|---|---|---|")
    for name, times in sorted(cell.seconds.items(), reverse=True):
        p50, p99 = 1e3 * np.percentile(times, [50, 99])
        print(f"| {name} | {len(times):,} | {p50:.3g} | {p99:.3g} |")
    spent = sum(cell.seconds["a slot's calls"])
    print(
        f"\n{spent:.1f} s for {seconds:g} simulated. NMSE {ours:.3g}, against {stale:.3g} if stale."
    )
    start, halfway, end = memory
    print(f"Memory grew by {halfway - start:.0f} MB to halfway, and {end - start:.0f} to the end.")


if __name__ == "__main__":
    main()
