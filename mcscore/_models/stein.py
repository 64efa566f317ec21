"""Checks gradients against their samples, by Stein's identity E[f′(x) + f(x)·∇log p] = 0.

It holds for any f if the gradients are those of log p, and p vanishes at the edge of its support.
A fault must be both large and clear, so that neither heavy tails nor slow chains can mimic one.
"""

import numpy as np

from .._runtime.types import Array
from .._sums.gather import gather
from .._sums.protocol import Sums
from .._tilts.chains import Chains

# The most rows that are looked at, and the most numbers in them.
_MOST_ROWS, _MOST_NUMBERS = 4096, 2**21
# Errors come from sums over this many batches of rows, so they allow for autocorrelation.
_BATCHES = 32
# The rows at each end of a coordinate in which a wall is looked for.
_EDGE_ROWS = 36
# A fault misses by this share of the identity's terms, and by this many errors.
_IN_BULK, _AT_EDGE = (0.3, 6), (0.75, 4)


def failing_coordinates(sums: Sums, count: int, chains: Chains | None) -> Array:
    """Give the coordinates in which the identity fails. Refuse gradients of the wrong sign."""
    d = sums.box.shape[1]
    size = min(count, _MOST_ROWS, max(_MOST_NUMBERS // d, 8 * _BATCHES)) // _BATCHES * _BATCHES
    if not size:
        return np.empty(0, int)
    places = np.arange(size) * count // size
    values, logs = gather(sums, chains.rows_at(places) if chains else places, slice(2 * d))
    if (present := logs > -np.inf).sum() < _BATCHES:
        return np.empty(0, int)
    rises = np.sign(np.diff(values[:d, :: size // _BATCHES])).sum(axis=1)
    if (np.abs(rises) == _BATCHES - 1).any():  # sorted, as no chain is, so deal the rows out
        dealt = np.arange(size).reshape(-1, _BATCHES).T.ravel()
        values, logs, present = values[:, dealt], logs[dealt], present[dealt]
    x, weights = values[:d], np.exp(logs - logs.max())
    ordered = np.sort(x if present.all() else x[:, present], axis=1)
    failing = _fails(x, values[d:], weights, ordered)
    if failing.any() and _fails(x, -values[d:], weights, ordered).sum() < failing.sum() / 2:
        raise ValueError(
            "grad_log_p points away from the samples, so it seems to have the wrong sign; "
            "it must be the gradient of the log density, which is minus that of a potential"
        )
    return np.flatnonzero(failing)


def _fails(x: Array, gradients: Array, weights: Array, ordered: Array) -> Array:
    """Try a constant for f, a ramp across the bulk, and a ramp at each edge."""
    count, weighted, flat = ordered.shape[1], gradients * weights, ordered[:, 0] == ordered[:, -1]
    spread = (ordered[:, -1 - count // 6] - ordered[:, count // 6]) / 2
    failing = _clear(_by_batch(weighted) * spread[:, None], weights.sum(), *_IN_BULK)
    edge = min(_EDGE_ROWS, count // 4)
    # A ramp has its ends at two ranks, and is 0 at this share of the way between them.
    for first, last, zero in [
        (count // 50, -1 - count // 50, 0.5),
        (0, edge, 1),
        (-1 - edge, -1, 0),
    ]:
        low, high = ordered[:, first, None], ordered[:, last, None]
        f = np.minimum(np.maximum(x, low), high)
        slopes = _by_batch((f == x) * weights)
        f -= low + zero * (high - low)
        terms, limits = _by_batch(f * weighted), _IN_BULK
        if zero != 0.5:  # a density that soars at a wall has huge terms, which would hide it
            terms, limits = np.minimum(terms, slopes), _AT_EDGE
        failing |= _clear(slopes + terms, slopes.sum(axis=1), *limits) & (high > low)[:, 0]
    return failing & ~flat


def _by_batch(terms: Array) -> Array:
    return terms.reshape(len(terms), _BATCHES, -1).sum(axis=2)


def _clear(batches: Array, size: Array, share: float, errors: float) -> Array:
    """Say whether each sum is over a share of its size, and far beyond its error."""
    totals = batches.sum(axis=1)
    gaps = batches - totals[:, None] / _BATCHES
    # A very slow chain's batches are still correlated.
    lagged = np.einsum("ij,ij->i", gaps[:, 1:], gaps[:, :-1])
    variances = np.einsum("ij,ij->i", gaps, gaps) + 4 * np.maximum(lagged, 0)
    return np.abs(totals) > np.maximum(share * size, errors * np.sqrt(variances))
