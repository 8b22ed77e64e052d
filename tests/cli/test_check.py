import pytest
import torch
from channelkan_fast.kernels import cpu
from channelkan_fast.kernels.cpu import launchers

from channelkan_fast.checks import selfcheck
from tests.cli.running import run


@pytest.fixture
def one_native_target(monkeypatch):
    first = selfcheck.targets()[:1]
    monkeypatch.setattr(selfcheck, "targets", lambda: first)


def test_every_back_end_passes():
    result = run("check")
    assert result.code == 0, result.out
    assert f"Instruction set: {cpu.isa()}" in result.out
    assert all(f"\n{target.name}\n" in result.out for target in selfcheck.targets())
    assert "FAILED" not in result.out


def _raises(x, coeffs):
    raise RuntimeError("no such instruction")


@pytest.mark.usefixtures("one_native_target")
@pytest.mark.parametrize(
    ("kernel", "report"),
    [
        (
            lambda x, c, right=launchers.chebyshev_kan: right(x, c) * 1.001,
            "error 1.0e-03",
        ),
        (lambda x, coeffs: torch.full_like(x, torch.nan), "error inf"),
        (_raises, "RuntimeError: no such instruction"),
    ],
)
def test_a_broken_kernel_fails_and_the_rest_still_run(monkeypatch, kernel, report):
    monkeypatch.setattr(launchers, "chebyshev_kan", kernel)
    result = run("check")
    assert result.code == 1
    assert f"FAILED  chebyshev_kan     {report}" in result.out
    assert "ok      paper, gradients" in result.out
    assert result.err.startswith("error: 1 of ")
