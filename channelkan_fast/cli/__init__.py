"""The `channelkan` command. Imports are most of a small job's time, so they are made late."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from .. import __version__
from ..core.console import note
from ..core.errors import BackendError, InputError

COMMANDS = ["demo", "simulate", "inspect", "train", "evaluate", "predict", "export", "check"]
INTERRUPTED = 128 + signal.SIGINT


class _Commands(click.Group):
    """Finds each command in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f".{name}", __name__), name) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"show_default": True, "max_content_width": 100})
@click.version_option(__version__, message="channelkan-fast %(version)s")
def _channelkan() -> None:
    """Predict MIMO-OFDM channel state with ChannelKAN."""


def _fail(cause: str) -> NoReturn:
    note(f"error: {' '.join(cause.splitlines())}")
    sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command and exits. What a user can mend becomes one line on stderr."""
    # A scheduler's SIGTERM unwinds as Ctrl-C does, so that no partial file stays behind.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _channelkan(arguments, prog_name="channelkan")
    except (InputError, BackendError) as error:
        _fail(str(error))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError as error:
        _fail(f"out of memory. {error}")
    finally:
        signal.signal(signal.SIGTERM, previous)
