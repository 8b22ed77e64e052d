"""What `make gpu-check` measures, in stages. A stage's rows take about as long to compile."""

from collections.abc import Callable
from functools import partial

from channelkan_fast import Config

from .. import cases, suites
from . import contests, cupy_peer, device_time, doppler, sweep
from .jobs import Job

Stage = tuple[float, dict[str, Job]]  # its share of the time, and its rows


def _timed(make: Callable[[cases.Setting], cases.Contest], precision: str = "fp32") -> Job:
    return partial(contests.timed, make, precision, ("eager", "torch.compile"))


def full() -> list[Stage]:
    ours: dict[str, Job] = {
        "bandwidth": partial(device_time.bandwidth, 2**17),
        "one user, on the device": partial(device_time.one_user, suites.PRESETS, suites.PORTS),
        "doppler, one user of 32 x 48": partial(doppler.one_user, 32, 48),
        "doppler, one user of 64 x 273": partial(doppler.one_user, 64, 273),
        **{f"sweep: {row}": partial(sweep.sweep, row, 4096, None) for row in sweep.SWEEPS},
    }
    models = {
        f"{row}, {precision}": _timed(make, precision)
        for precision in ("fp32", "bf16")
        for row, make in suites.inference("cuda").items()
    }
    for preset, config in suites.PRESETS.items():
        for links in (256, 4096):
            step = partial(contests.graphed_training, config, links // suites.PORTS, suites.PORTS)
            models[f"{preset}, {links:,} links, training step"] = _timed(step)
    ops = suites.ops("cuda") | suites.linear("cuda")
    for links in (1024, 32768):
        with_cupy = partial(cupy_peer.chebyshev_kan, suites.PRESETS["array"], links)
        ops[f"chebyshev_kan, {links:,} links, forward"] = with_cupy
    others = {
        f"doppler, {users * suites.PORTS:,} links": _timed(
            partial(doppler.inference, users, suites.PORTS, 48)
        )
        for users in (1, 32)
    }
    others |= {row: _timed(make) for row, make in ops.items()}
    return [(2, ours), (3, models), (3, others)]


def rehearsal() -> list[Stage]:
    """Each kind of job, at sizes that the interpreter can bear, against eager alone."""
    small = Config(6, 2, 4, channels=(5,))
    makers = {
        "inference": partial(cases.inference, small, 1, 2),
        "doppler": partial(doppler.inference, 1, 2, 2),
        "training step": partial(contests.graphed_training, small, 1, 2),
        "chebyshev_kan": partial(cupy_peer.chebyshev_kan, small, 2),
    }
    ours: dict[str, Job] = {
        "bandwidth": partial(device_time.bandwidth, 8),
        "one user, on the device": partial(device_time.one_user, {"small": small}, 1),
        "doppler, one user": partial(doppler.one_user, 2, 2),
        **{f"sweep: {row}": partial(sweep.sweep, row, 1, 1) for row in sweep.SWEEPS},
    }
    models: dict[str, Job] = {
        row: partial(contests.timed, make, "fp32", ("eager",)) for row, make in makers.items()
    }
    return [(2, ours), (1, models)]
