"""The native kernels inside a process: instruction sets, fork, imports and memory."""

import mmap
import os
import platform
import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from channelkan_fast.kernels import cpu

from channelkan_fast import BackendError, Predictor, ops
from channelkan_fast.checks.verification import (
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


def test_a_fork_in_the_middle_of_another_threads_step():
    code = """
        import os, signal, threading, numpy as np, channelkan_fast as ck
        stream = np.exp(0.3j * np.arange(18))[:, None, None] * np.ones((4, 48), np.complex64)
        predictor, inside, forked = ck.Predictor("uma-array"), threading.Event(), threading.Event()
        for snapshot in stream[:16]:
            predictor.step(snapshot)

        slide = predictor._engine.slide
        def paused(*arguments):
            del predictor._engine.slide
            window = slide(*arguments)
            inside.set(), forked.wait()
            return window
        predictor._engine.slide = paused
        other = threading.Thread(target=predictor.step, args=[stream[16]])
        other.start(), inside.wait()

        if (child := os.fork()) == 0:  # here, that step was never taken
            signal.alarm(20)
            expected = predictor(stream[[*range(1, 16), 17]].swapaxes(0, 1))
            os._exit(not np.array_equal(predictor.step(stream[17]), expected))
        forked.set(), other.join()
        same = np.array_equal(predictor.step(stream[17]), predictor(stream[2:].swapaxes(0, 1)))
        print(os.waitpid(child, 0)[1], same)
    """
    assert run_python(code) == ["0", "True"]


def test_the_process_exits_cleanly_while_daemon_threads_predict():
    code = """
        import threading, time, numpy as np, channelkan_fast as ck
        predictor, history = ck.Predictor("uma-array"), np.ones((4, 32, 16, 48), np.complex64)
        started = threading.Barrier(3)
        def predict():
            started.wait()
            while True:
                predictor(history)
        for _ in range(2):
            threading.Thread(target=predict, daemon=True).start()
        started.wait()
        time.sleep(0.05)

        class Lingers:  # holds the shutdown open until the threads have asked for the GIL
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        time.lingers = Lingers()
        print("exiting")
    """
    assert run_python(code, OMP_NUM_THREADS="2") == ["exiting"]


def cpu_flags():
    return set(Path("/proc/cpuinfo").read_text().split())


@pytest.mark.skipif(
    not {"avx512f", "avx512dq", "avx512bw", "avx512vl"} <= cpu_flags(), reason="needs AVX-512"
)
def test_a_cpu_without_bf16_gets_avx512_in_fp32():
    """Clears the bf16 bit in each module's record of the CPU, which is how a Skylake looks."""
    code = """
        import ctypes, subprocess, numpy as np, channelkan_fast as ck
        from channelkan_fast.kernels import cpu
        from channelkan_fast.kernels.cpu import _avx512, _baseline
        for module in (_avx512, _baseline):
            lines = subprocess.check_output(["nm", "--defined-only", module.__file__], text=True)
            offsets = {name: int(at, 16) for at, _, name in map(str.split, lines.splitlines())}
            entry = "PyInit_" + module.__name__.rpartition(".")[2]
            loaded = ctypes.cast(ctypes.CDLL(module.__file__)[entry], ctypes.c_void_p).value
            features = loaded - offsets[entry] + offsets["__cpu_features2"]
            ctypes.c_uint32.from_address(features).value &= ~(1 << 4)
        history = np.random.default_rng(0).normal(size=(8, 16, 96)).view(complex)
        fp32, bf16 = (ck.Predictor("uma-array", "cpu", n)(history) for n in ("fp32", "bf16"))
        print(cpu.isa(), cpu.native().has_bf16_products(), np.array_equal(fp32, bf16))
    """
    assert run_python(code, CHANNELKAN_ISA="") == ["avx512", "False", "True"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the avx512 module")
def test_only_the_bf16_product_holds_bf16_instructions():
    module = find_spec("channelkan_fast.kernels.cpu._avx512").origin
    listing = subprocess.check_output(["objdump", "-dC", "--no-show-raw-insn", module], text=True)
    users = [code for code in listing.split("\n\n") if re.search(r"\tv\w*bf16", code)]
    assert users
    assert all("Bf16Pairs" in code.partition("\n")[0] for code in users)


def test_numpy_predictions_need_no_torch_and_a_later_torch_shares_their_pool():
    code = """
        import sys, numpy as np, channelkan_fast as ck
        from channelkan_fast.kernels import cpu
        history = np.exp(0.3j * np.arange(16))[:, None] * np.ones((4, 8, 1, 48), np.complex64)
        predictor = ck.Predictor("uma-array")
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
        relative_error(Predictor("uma-array", precision=precision)(history), channel[:, :, 16:])
        ** 2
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
