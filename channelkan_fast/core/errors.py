"""The errors that a user can mend. The command prints them as one line."""

from channelkan_fast.kernels import BackendError

__all__ = ["BackendError", "InputError"]


class InputError(ValueError):
    """An argument, array or file that can't be used. The message names the cause."""
