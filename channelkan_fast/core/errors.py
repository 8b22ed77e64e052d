"""The errors that a user can mend. The command prints them as one line."""


class InputError(ValueError):
    """An argument, array or file that can't be used. The message names the cause."""


class BackendError(RuntimeError):
    """A back end or device that was asked for can't run here. The message says why."""
