"""Tilts, as records."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array

# Each batch measures the baseline again, so short ones grow, by at most this factor.
_MOST_GROWTH = 16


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


def batches(
    count: int, longest: float, baseline: int | None, sharing: int = 8
) -> Iterator[tuple[slice, Array, int | None]]:
    """Yield some of the tilts, their numbers and then the baseline's, and its place among those.

    If memory allows, a batch has room for ``sharing`` tilts beside a baseline.
    """
    if baseline is not None:
        longest = max(longest, min(sharing, _MOST_GROWTH * longest))
    for part in even_slices(count, int(longest)):
        rows = np.arange(part.start, part.stop)
        if baseline is None:
            yield part, rows, None
        elif part.start <= baseline < part.stop:
            yield part, rows, baseline - part.start
        else:
            yield part, np.append(rows, baseline), len(rows)
