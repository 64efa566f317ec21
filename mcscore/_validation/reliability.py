"""The warning that a result should not be trusted."""


class ReliabilityWarning(UserWarning):
    """Too few samples carry a tilt's weight for its results to be trusted."""
