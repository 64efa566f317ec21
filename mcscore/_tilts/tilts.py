"""Tilts, as records."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Array


class Tilts(NamedTuple):
    """T tilts, which add to a distribution's own."""

    v: Array  # (T, d)
    s: Array  # (T,)
    ratios: Array | None = None  # (T,): the log ratio that each adds, by its row

    def select(self, part: slice | Array) -> "Tilts":
        """Give some of them."""
        return Tilts._make(None if field is None else field[part] for field in self)


class TiltMoments(NamedTuple):
    """What one further tilt does to a distribution."""

    kl: float
    mean: Array  # (d,)
    spread: Array  # the variances (d,), or the covariance that was asked for


def linear(d: int, v: Array | float = 0) -> Tilts:
    """Give one linear tilt, by default none."""
    return Tilts(np.zeros((1, d)) + v, np.zeros(1))
