"""The `channelkan` command. Each subcommand imports torch itself, so that `--help` is quick."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from .. import __version__
from ..console import printable
from ..errors import BackendError, InputError
from .check import check
from .demo import demo
from .evaluate import evaluate
from .export import export
from .inspect import inspect
from .predict import predict
from .simulate import simulate
from .train import train

COMMANDS: list[Callable[..., None]] = [
    demo,
    simulate,
    inspect,
    train,
    evaluate,
    predict,
    export,
    check,
]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in COMMANDS:
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"channelkan-fast {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Predict MIMO-OFDM channel state with ChannelKAN."""


def _fail(cause: str) -> NoReturn:
    print("error:", printable(" ".join(cause.splitlines())), file=sys.stderr)
    sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command and exits. What a user can mend becomes one line on stderr."""
    # A scheduler's SIGTERM unwinds as Ctrl-C does, so that no partial file stays behind.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="channelkan")
    except (InputError, BackendError) as error:
        _fail(str(error))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError as error:
        _fail(f"out of memory. {error}")
    finally:
        signal.signal(signal.SIGTERM, previous)
