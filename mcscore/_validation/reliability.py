"""The warning that a result should not be trusted."""

import inspect


class ReliabilityWarning(UserWarning):
    """A result is doubtful: too few samples carry its weight, say, or a move did not settle."""


def depth_of_user() -> int:
    """Give the ``stacklevel`` of the user's code, for a warning from this one's caller."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("mcscore.", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    return depth - 1
