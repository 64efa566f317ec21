"""Makes room for a call's results, and cuts its work into batches that bound its memory.

``budget`` is roughly the count of numbers in one working array, and ``width`` the count that one
query needs.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from .._runtime.types import Array
from .._validation.checks import check_result_size

Fields = dict[str, Array]

# Queries that give every thread several blocks, and how far wide ones may overrun the budget.
_BUSY_QUERIES, _OVERRUN = 528, 32
# Tilts in a sweep share each point's exponentials, and their sums should fit the second cache.
_FEWEST_TILTS, _MOST_TILTS, _TILT_NUMBERS = 8, 128, 4096
# Points share each tilt's exponentials in turn. A sweep has few working arrays, so larger ones.
_FEWEST_POINTS, _SWEEP_OVERRUN = 264, 8
_MOST_SUMMARY_ROWS = 256


class Results:
    """Arrays for the named fields, filled in flattened form."""

    def __init__(
        self,
        fields: Collection[str],
        batch: tuple[int, ...],
        event: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        d = math.prod(event)
        tails = {"denoised": event, "score": event, "stderr": event, "covariance": (d, d)}
        shapes = {name: tails.get(name, ()) for name in fields}
        check_result_size(batch, sum(map(math.prod, shapes.values())), dtype.itemsize)
        self._arrays = {name: np.empty(batch + tail, dtype) for name, tail in shapes.items()}

    def fill(self, flat_batch: tuple[int, ...], where: Any, found: Fields) -> None:
        """Write the fields of part of the batch, as if the batch had the shape ``flat_batch``."""
        with np.errstate(over="ignore"):  # a float32 score may be infinite
            for name, array in self._arrays.items():
                values = found[name]
                array.reshape(flat_batch + values.shape[len(flat_batch) :])[where] = values

    def fields(self) -> Fields:
        """Give the arrays, or scalars for those with no axes."""
        return {name: array[()] for name, array in self._arrays.items()}


def query_batches(count: int, width: int, budget: int) -> list[slice]:
    """Cut up queries."""
    return _even_slices(count, max(budget // width, min(_BUSY_QUERIES, _OVERRUN * budget // width)))


def sweep_batches(
    tilts: int, points: int, width: int, budget: int
) -> tuple[list[slice], list[slice]]:
    """Cut up a sweep's tilts and its points."""
    together = min(max(_TILT_NUMBERS // width, _FEWEST_TILTS), _MOST_TILTS, max(tilts, 1))
    longest = max(_SWEEP_OVERRUN * budget // (together * width), _FEWEST_POINTS)
    return _even_slices(tilts, together), _even_slices(points, longest)


def summary_batches(tilts: int, width: int, budget: int) -> list[slice]:
    """Cut up a summary's tilts."""
    return _even_slices(tilts, min(budget // width, _MOST_SUMMARY_ROWS))


def _even_slices(count: int, longest: int) -> list[slice]:
    """Cut ``range(count)`` into as few slices as fit, all about as long."""
    parts = -(-count // max(longest, 1))
    return [slice(i * count // parts, (i + 1) * count // parts) for i in range(parts)]
