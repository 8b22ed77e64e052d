"""A lock for state that the child of a fork goes on using."""

import os
import threading
import weakref

_LOCKS: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


class ForkSafeLock:
    """Use `with lock.current`. The child finds it free, so change what it guards in one step."""

    def __init__(self) -> None:
        self.current = threading.Lock()
        _LOCKS.add(self)


def _renew() -> None:
    """The threads that held them don't exist in the child of a fork."""
    for lock in _LOCKS:
        lock.current = threading.Lock()


os.register_at_fork(after_in_child=_renew)
