import os
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

HAS_GPU = torch.cuda.is_available()
HAS_TRITON = find_spec("triton") is not None
# Triton reads this when a kernel is defined, so it is set before the package is imported.
INTERPRETING = os.environ.setdefault("TRITON_INTERPRET", "0" if HAS_GPU else "1") == "1"
if INTERPRETING and HAS_TRITON:
    import_module("tests.gpu.interpreter")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    wrong_process = [item for item in items if INTERPRETING and item.get_closest_marker("compile")]
    config.hook.pytest_deselected(items=wrong_process)
    items[:] = [item for item in items if item not in wrong_process]
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def _on_instruction_set(name):
    from channelkan_fast.kernels import cpu

    from tests.support.cases import Target

    if name not in cpu.available_isas():
        pytest.skip(f"{name} isn't built, or this CPU lacks it")
    with cpu.use_isa(name):
        yield Target("native", "cpu")


ISAS = ["baseline", "avx2", "avx512", "emulated"]


@pytest.fixture(params=ISAS)
def native(request):
    """The native back end, on each instruction set in turn."""
    yield from _on_instruction_set(request.param)


def _kernels(request):
    from tests.support.cases import Target

    if request.param != "triton":
        yield from _on_instruction_set(request.param)
    elif not HAS_TRITON:
        pytest.skip("Triton isn't installed")
    else:
        yield Target("triton", "cpu" if INTERPRETING else "cuda")


@pytest.fixture(params=[*ISAS, "triton"])
def target(request):
    """Each set of kernels in turn: the instruction sets, then Triton, on a GPU if there is one."""
    yield from _kernels(request)


@pytest.fixture(params=[*ISAS, pytest.param("triton", marks=pytest.mark.gpu)])
def compiled(request):
    """As `target`, for work that would take the interpreter too long."""
    yield from _kernels(request)


@pytest.fixture(params=["native", "triton"])
def backend(request):
    """Each back end in turn, for behaviour that doesn't depend on the instruction set."""
    from tests.support.cases import Target

    if request.param == "triton" and not HAS_TRITON:
        pytest.skip("Triton isn't installed")
    on_gpu = request.param == "triton" and not INTERPRETING
    return Target(request.param, "cuda" if on_gpu else "cpu")


@pytest.fixture
def poisoned_outputs():
    """Makes `torch.empty` give NaN, so that an element that a kernel leaves unwritten shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
