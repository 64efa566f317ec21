"""The warning that a result should not be trusted."""


class ReliabilityWarning(UserWarning):
    """A result is doubtful: too few samples carry its weight, say, or a move did not settle."""
