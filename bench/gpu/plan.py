"""What `make gpu-check` measures, the most wanted first."""

from functools import partial

from channelkan_fast import Config

from .. import cases, suites
from . import contests, cupy_peer, device_time, sweep
from .jobs import Job

PRECISIONS = ("fp32", "bf16")


def full() -> dict[str, Job]:
    def timed(make: partial[cases.Contest], precision: str = "fp32") -> Job:
        return partial(contests.timed, make, precision, ("eager", "torch.compile"))

    def rows(suite: str) -> dict[str, partial[cases.Contest]]:
        return {row: partial(make) for row, make in suites.SUITES[suite]("cuda").items()}

    jobs: dict[str, Job] = {}
    for precision in PRECISIONS:
        jobs |= {f"{row}, {precision}": timed(m, precision) for row, m in rows("inference").items()}
    for preset, config in suites.PRESETS.items():
        for links in (256, 4096):
            make = partial(contests.graphed_training, config, links // suites.PORTS, suites.PORTS)
            jobs[f"{preset}, {links:,} links, training step"] = timed(make)
    jobs["bandwidth"] = partial(device_time.bandwidth, 2**17)
    jobs["one user, on the device"] = partial(device_time.one_user, suites.PRESETS, suites.PORTS)
    jobs |= {f"sweep: {row}": partial(sweep.sweep, row, 4096, None) for row in sweep.SWEEPS}
    for suite in ("ops", "streaming", "linear"):
        jobs |= {row: timed(make) for row, make in rows(suite).items()}
    for links in (1024, 32768):
        make = partial(cupy_peer.chebyshev_kan, suites.PRESETS["array"], links)
        jobs[f"chebyshev_kan, {links:,} links, forward"] = timed(make)
    return jobs


def rehearsal() -> dict[str, Job]:
    """Each kind of job, at sizes that the interpreter can bear, against eager alone."""
    small = Config(6, 2, 4, channels=(5,))
    makers = {
        "inference": partial(cases.inference, small, 1, 2),
        "training step": partial(contests.graphed_training, small, 1, 2),
        "chebyshev_kan": partial(cupy_peer.chebyshev_kan, small, 2),
    }
    jobs: dict[str, Job] = {
        row: partial(contests.timed, make, "fp32", ("eager",)) for row, make in makers.items()
    }
    jobs["bandwidth"] = partial(device_time.bandwidth, 8)
    jobs["one user, on the device"] = partial(device_time.one_user, {"small": small}, 1)
    return jobs | {f"sweep: {row}": partial(sweep.sweep, row, 1, 1) for row in sweep.SWEEPS}
