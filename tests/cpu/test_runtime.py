"""The native kernels inside a process: instruction sets, fork, imports and memory."""

import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from channelkan_fast.kernels import cpu

from channelkan_fast import BackendError, Predictor, ops
from channelkan_fast.verification import (
    decided_history,
    fading_channel,
    model_error,
    random_model,
    relative_error,
)
from tests.support.cases import CONFIGS


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_an_instruction_set_that_cannot_run_is_refused():
    with pytest.raises(BackendError, match=r"choose from .*baseline"), cpu.use_isa("neon9"):
        pass


def test_forks_keep_working_on_threads_and_the_isa_can_be_named():
    code = """
        import os, signal, channelkan_fast as ck
        from channelkan_fast.kernels import cpu
        import torch
        torch.set_num_threads(2)
        model, history = ck.ChannelKAN(), torch.randn(4, 8, 16, 48, dtype=torch.complex64)
        predictor = ck.Predictor(model)
        expected = predictor(history)
        child = os.fork()
        signal.alarm(200)
        model(history).abs().sum().backward()
        same = torch.equal(predictor(history), expected)
        if child == 0:
            os._exit(0 if same else 1)
        print(same, os.waitpid(child, 0)[1], cpu.isa())
    """
    assert run_python(code, CHANNELKAN_ISA="baseline") == ["True", "0", "baseline"]


def test_numpy_predictions_need_no_torch_and_a_later_torch_shares_their_pool():
    code = """
        import sys, numpy as np, channelkan_fast as ck
        from channelkan_fast.kernels import cpu
        history = np.exp(0.3j * np.arange(16))[:, None] * np.ones((4, 8, 1, 48), np.complex64)
        predictor = ck.Predictor()
        future = predictor(history)
        print(cpu.threads(), "torch" in sys.modules)

        import torch
        torch.set_num_threads(2)
        print(cpu.threads(), np.array_equal(predictor(torch.from_numpy(history)), future))
        print(len({line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}))
        print(*{"triton", "sionna", "matplotlib", "cupy"} & set(sys.modules))
    """
    assert run_python(code, OMP_NUM_THREADS="3") == ["3", "False", "2", "True", "1"]


def test_working_memory_does_not_grow_with_the_batch():
    code = """
        import re, numpy as np, torch, channelkan_fast as ck
        torch.set_num_threads(2)
        status = lambda: open("/proc/self/status").read()
        peak = lambda: 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", status())[1])
        predictor = ck.Predictor(ck.ChannelKAN(ck.Config(fusion="dense")))
        history = np.ones((256, 32, 16, 48), np.complex64)
        predictor(history[:24])
        before = peak()
        print(predictor(history).nbytes, peak() - before)
    """
    result, growth = map(int, run_python(code))
    assert growth < result + 4 * 2**20  # the input alone is 48 MiB


@pytest.mark.parametrize("name", ["paper", "odd-tap", "odd-dense"])
def test_bf16_uses_dot_products_where_there_are_any(native, name):
    model = random_model(CONFIGS[name])
    history = decided_history(model.config, 3)
    future = Predictor(model, precision="bf16")(history)
    if cpu.native().has_bf16_products():
        assert 1e-4 < model_error(model, history, future) < 2 * torch.finfo(torch.bfloat16).eps
    else:
        assert torch.equal(future, Predictor(model)(history))


def test_bf16_is_within_one_percent_of_fp32s_nmse(native):
    channel = fading_channel(4, 16, 20, 48)
    history = channel[:, :, :16] + 0.3 * torch.randn_like(channel[:, :, :16])
    fp32, bf16 = (
        relative_error(Predictor(precision=precision)(history), channel[:, :, 16:]) ** 2
        for precision in ("fp32", "bf16")
    )
    assert bf16 == pytest.approx(fp32, rel=0.01)


def test_a_huge_call_gives_its_scratch_space_back():
    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6

    x, coeffs = torch.randn(2**15, 1), torch.randn(1, 1024, 2, requires_grad=True)
    before = resident_mb()
    ops.chebyshev_linear(x, coeffs).sum().backward()  # the kernel copies 134 MB of gradient
    assert resident_mb() - before < 64
