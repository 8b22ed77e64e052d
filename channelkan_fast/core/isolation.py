"""Calling a library that crashes on some damaged files, without going down with it."""

import faulthandler
import os
import pickle
import resource
import signal
import warnings
from collections.abc import Callable
from typing import Any


def isolated[Result](read: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """`read(*arguments, **options)` in a forked process. A crash raises `ChildProcessError`.

    Unlike a process pool, this works in a data loader's workers, and copies an array only once.
    """
    receiving, sending = os.pipe()
    # Forking beside threads is safe here: the child takes none of their locks.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.close(receiving)
            try:
                outcome: Any = read(*arguments, **options)
            except Exception as error:
                outcome = error
            with open(sending, "wb") as pipe:
                pickle.dump(outcome, pipe, protocol=5)
        finally:
            os._exit(0)
    os.close(sending)
    try:
        with open(receiving, "rb") as pipe:
            outcome = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        outcome = ChildProcessError("its reader crashed on it, or ran out of memory")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
