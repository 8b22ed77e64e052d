import errno
import os
import signal

import pytest

from channelkan_fast import BackendError, InputError, __version__
from channelkan_fast.cli import COMMANDS
from channelkan_fast.data import simulate
from tests.cli.running import imported_by, refusal, run


def test_help_lists_every_command_without_heavy_imports():
    imported = imported_by(["-m", "channelkan_fast", "--help"])
    assert "click" in imported
    assert not imported & {"torch", "h5py", "scipy", "matplotlib", "sionna"}
    assert all(f"\n  {name} " in run("--help").out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    result = run(name, "--help")
    assert result.code == 0
    assert "Usage" in result.out


@pytest.mark.parametrize(
    "line", [[], ["options"], ["predict", "a.h5"], ["train"], ["simulate", "--users", "many"]]
)
def test_a_wrong_command_line_gives_the_usage_and_status_2(line):
    result = run(*line)
    assert result.code == 2
    assert result.err.startswith("Usage: channelkan")


def test_version():
    assert run("--version").out == f"channelkan-fast {__version__}\n"


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (InputError("[bold]a\nb\x1b[2J"), r"error: [bold]a b\x1b[2J"),
        (BackendError("no GPU"), "error: no GPU"),
        (OSError(errno.ENOSPC, "a\nlong trace"), "error: No space left on device"),
        (PermissionError(errno.EACCES, "", "a.h5"), "error: a.h5: Permission denied"),
        (MemoryError("9 TiB"), "error: out of memory. 9 TiB"),
    ],
)
def test_errors_are_one_line(error, line, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(simulate, "simulate_to_file", fail)
    assert refusal("simulate") == line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_is_clean(stop, tmp_path, monkeypatch):
    monkeypatch.setattr(simulate.datasets, "check_room", lambda *_: None)
    monkeypatch.setattr(simulate.datasets, "asdict", lambda _: os.kill(os.getpid(), stop))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
    result = run("simulate", "--out", tmp_path / "a.h5")
    signal.signal(signal.SIGINT, previous)
    assert (result.code, result.err.strip()) == (130, "")
    assert not list(tmp_path.iterdir())
