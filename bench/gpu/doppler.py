"""DopplerKAN's rows: beside its reference, and on the device alone, launch by launch."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

import channelkan_fast as ck
from channelkan_fast.checks.verification import DOPPLER_TOLERANCE, relative_error, soundings

from ..cases import INPUTS, OURS, Contest, Setting, rotating
from .device_time import REPEATS, microseconds, replayed
from .jobs import Turn


def _expected(history: Tensor) -> Tensor:
    return ck.Predictor(backend="reference")(history.to("cpu", torch.complex128))


def inference(users: int, antennas: int, subcarriers: int, setting: Setting) -> Contest:
    """On clean users. The reference branches on its data, so it compiles into several graphs."""
    user = soundings(antennas, 16, subcarriers)[0]
    history, expected = user.repeat(users, 1, 1, 1).to(setting.device), _expected(user)
    model = ck.DopplerKAN.load("doppler").to(setting.device).requires_grad_(False)
    compiled = torch.compile(copy.deepcopy(model), dynamic=False, mode="reduce-overhead")
    peers: dict[str, Any] = {"eager": model, "torch.compile": compiled}
    predictors = {name: peers[name] for name in setting.peers}
    predictors[OURS] = ck.Predictor(device=setting.device, backend="triton")
    runs = {name: rotating(run, [history] * INPUTS) for name, run in predictors.items()}
    return Contest(
        runs, lambda name: relative_error(runs[name](0)[-1], expected), DOPPLER_TOLERANCE
    )


def one_user(antennas: int, subcarriers: int, turn: Turn) -> dict[str, Any]:
    predictor, runs = ck.Predictor(device=turn.device, backend="triton"), {}
    users = soundings(antennas, 16, subcarriers).to(turn.device)
    for name, history in zip(("clean", "impaired"), users, strict=True):
        assert relative_error(predictor(history), _expected(history)) <= DOPPLER_TOLERANCE
        runs[name] = replayed(partial(predictor, history), turn.device)
    times = microseconds(runs, turn)
    with torch.profiler.profile() as profile:
        runs["clean"](0)
    # A kernel starts early, so its time includes some of the wait for the one before.
    kernels = [each for each in profile.key_averages() if each.key.endswith("_kernel")]
    return {"us": times, "by launch": {k.key: k.device_time_total / REPEATS for k in kernels}}
