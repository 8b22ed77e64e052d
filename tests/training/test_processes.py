import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from channelkan_fast.catalog import load_model
from channelkan_fast.training.processes import Processes
from tests.training import two_processes

ALONE = Processes(torch.device("cpu"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What two processes under torchrun left, having met on the loopback interface."""
    folder = tmp_path_factory.mktemp("torchrun")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [*torchrun, "-m", two_processes.__name__, folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        check=True,
        timeout=300,
    )
    return folder


def test_two_processes_give_the_gradients_and_the_model_of_one(folder):
    for preset in ("paper", "array"):
        expected = two_processes.gradients(preset, ALONE)
        assert all(gradient.any() for gradient in expected.values())
        for rank in (0, 1):
            shared = safetensors.torch.load_file(folder / f"{preset}-{rank}-of-2")
            torch.testing.assert_close(shared, expected)

    two_processes.trained(folder / "alone.safetensors", ALONE)
    together, alone = (load_model(folder / f"{name}.safetensors") for name in ("together", "alone"))
    assert alone.fusion.weight.any()
    torch.testing.assert_close(together.state_dict(), alone.state_dict())


def test_soap_keeps_the_processes_weights_equal(folder):
    first, second = (safetensors.torch.load_file(folder / rank) for rank in "01")
    assert first["delay.convs.0.bias"].any()
    torch.testing.assert_close(first, second, rtol=0, atol=0)
