"""Runs the command in this process, which saves importing torch for each test."""

import contextlib
import io
import subprocess
import sys
from typing import NamedTuple

import pytest

from channelkan_fast.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main([str(argument) for argument in arguments])
    return Result(stopped.value.code, out.getvalue(), err.getvalue())


def refusal(*arguments):
    """The one-line error of a command that must fail."""
    result = run(*arguments)
    assert result.code == 1, result
    errors = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert errors == result.err.splitlines()[-1:], result.err
    return errors[0]


def imported_by(arguments, folder=None):
    """The modules that a new Python process imports."""
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
