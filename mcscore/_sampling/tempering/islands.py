"""Groups of particles that share no ancestors, so that their spread shows a run's errors."""

import numpy as np

from ..._runtime.types import Array

# More islands measure an error better, and larger ones lose less by resampling apart.
_FEWEST, _MOST, _SMALLEST = 4, 32, 100


def island_bounds(n: int) -> Array:
    """Give the row at which each island of n particles starts, and the end."""
    count = min(max(n // _SMALLEST, _FEWEST), _MOST)
    return np.arange(count + 1) * n // count


def island_means(values: Array) -> Array:
    """Average a value of each particle over each island."""
    bounds = island_bounds(len(values))
    return np.add.reduceat(values, bounds[:-1]) / np.diff(bounds)


def resample(weights: Array, rng: np.random.Generator) -> Array:
    """Choose each island's rows from its own, systematically, which adds the least noise."""
    bounds, chosen = island_bounds(len(weights)), []
    for rows in np.split(np.arange(len(weights)), bounds[1:-1]):
        # An island that starts wholly outside the support has to borrow.
        parents = rows if weights[rows].any() else np.arange(len(weights))
        totals = np.cumsum(weights[parents] / weights[parents].max())
        marks = (np.arange(len(rows)) + 1 - rng.random()) / len(rows) * totals[-1]
        chosen.append(parents[np.searchsorted(totals, marks)])
    return np.concatenate(chosen)
