"""Checks gradients against their samples, by Stein's identity E[f′(x) + f(x)·∇log p] = 0.

It holds for any f if the gradients are those of log p, and p vanishes at the edge of its support.
Its miss is what the control variate would add to the mean, and its error is the plain estimator's.
So any miss that is clear is a fault, however small. Terms are held as sums by batch, (d, batches).
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from .._runtime.types import Array
from .._sums.protocol import Sums
from .._sums.store import Shard
from .._tilts.chains import Chains

# The rows that are picked to be sorted: at most so many, with at most so many numbers, or these.
_MOST_ROWS, _MOST_NUMBERS, _FEWEST_ROWS = 4096, 2**17, 256
# Errors come from sums over this many batches of rows, so they allow for autocorrelation.
_BATCHES = 32
# A miss in the bulk is clear at this many errors. The sign is judged only once there is a fault.
_ERRORS, _SIGN_ERRORS = 5, 3
# A wall is looked for in this many rows at each end of a coordinate, and is clear at these errors.
_EDGE_ROWS, _EDGE_ERRORS = 36, 3.5
# Across those rows the log density falls by √2 in a tail, as a root mean square. At a wall it falls
# by less than this.
_EDGE_FALL = 0.52


def failing_coordinates(sums: Sums, count: int, chains: Chains | None) -> Array:
    """Give the coordinates in which the identity fails. Refuse gradients of the wrong sign."""
    d, shards = sums.box.shape[1], dict(sorted(sums.reduce(_totals, _join)))
    total, squares = map(sum, zip(*shards.values(), strict=True))
    ess = round(total**2 / squares)
    size = min(ess, _MOST_ROWS, max(_MOST_NUMBERS // d, _FEWEST_ROWS)) // _BATCHES * _BATCHES
    if not size:
        return np.empty(0, int)
    x, gradients, dealt = _picked(sums, shards, size, chains)
    ordered = np.sort(x)
    low, middle, high = ordered.T[[size // 50, size // 2, -1 - size // 50], :, None]
    spread = (ordered[:, -1 - size // 6, None] - ordered[:, size // 6, None]) / 2
    # f is a constant, and then a ramp across the bulk.
    ramp = np.maximum(x, low)
    np.minimum(ramp, high, out=ramp)
    slopes = _by_batch((ramp == x).astype(np.int16))
    ramp -= middle
    excess = np.zeros((d, 1)) if dealt else _excess_time(ramp)
    ramp *= gradients
    terms = np.array([_by_batch(gradients) * spread, slopes + _by_batch(ramp)])
    terms /= np.sqrt(size * (1 + excess))
    # With every row, a smaller miss shows. Rows out of their chains' order have no batches.
    if ess > 2 * size and (chains is None or chains.order is None):
        constant, linear = sums.reduce(partial(_over_all_rows, count), _add)
        more = np.array([constant * spread, linear - constant * middle])
        terms = np.vstack([terms, more / np.sqrt(squares * (1 + excess * ess / size))])
    failing = _fail_in_bulk(terms * (high > low)) | _fail_at_edge(x, gradients, ordered, excess)
    which = np.flatnonzero(failing)
    if len(which) and _point_away(*(a[which] for a in (x, gradients, low, high))).mean() > 0.5:
        raise ValueError(
            "grad_log_p points away from the samples, so it seems to have the wrong sign; "
            "it must be the gradient of the log density, which is minus that of a potential"
        )
    return which


def _excess_time(x: Array) -> Array:
    """Give the autocorrelation time less 1, (d, 1), from what is clear of it at a lag of one."""
    size = x.shape[1]
    offset, squares = x.sum(axis=1) ** 2 / size, np.einsum("ij,ij->i", x, x)
    lagged = np.einsum("ij,ij->i", x[:, 1:], x[:, :-1]) + (x[:, 0] ** 2 + x[:, -1] ** 2) / 2
    correlation = (lagged - offset) / (squares - offset + 1e-300)
    correlation = np.minimum(correlation, 1 - 1 / size) * (correlation > 3 / math.sqrt(size))
    return (2 * correlation / (1 - correlation))[:, None]


def _fail_in_bulk(terms: Array) -> Array:
    """Judge terms (functions, d, batches), in units where sound ones have an error of 1 or more."""
    # The floor is for grids and for short chains, whose batches agree too well.
    errors = np.maximum(_errors(terms), 1)
    misses = np.abs(terms.sum(axis=2)) / errors
    if (failing := misses > _ERRORS).any() or terms.shape[1] == 1:
        return failing.any(axis=0)
    # An oblique wall shares its miss among the coordinates. So each half of the rows is measured
    # along the other half's miss.
    halves = (terms / errors[..., None]).reshape(len(terms), -1, 2, _BATCHES // 2)
    others = halves.sum(axis=3)[..., ::-1]
    along = np.einsum("fdhb,fdh->fhb", halves, others).reshape(len(terms), -1)
    error = np.maximum(_errors(along), np.sqrt(np.square(others).sum(axis=(1, 2)) / 2))
    clear = along.sum(axis=1) > _ERRORS * math.sqrt(2) * error  # each product is there twice
    return ((misses > misses.max(axis=1, keepdims=True) / 2) & clear[:, None]).any(axis=0)


def _fail_at_edge(x: Array, gradients: Array, ordered: Array, excess: Array) -> Array:
    """Take for f the distance beyond one of the last few values, at each end."""
    d, size = x.shape
    edge = min(_EDGE_ROWS, size // 4)
    starts = ordered.T[[edge, -1 - edge]]
    places = np.flatnonzero([x < starts[0, :, None], x > starts[1, :, None]])
    ends, within = places // size, places % x.size
    falls = (starts.take(ends) - x.take(within)) * gradients.take(within)
    # A density that soars at a wall has huge terms, which would hide it.
    falls = np.maximum(falls, -1)
    terms = np.bincount(places // (size // _BATCHES), 1 - falls, 2 * d * _BATCHES)
    terms = terms.reshape(2 * d, _BATCHES)
    level = np.bincount(ends, np.maximum(falls, 0) ** 2, 2 * d) < edge * _EDGE_FALL**2
    if level.any():
        # A chain's visits to a tail are few, and so are the rows behind many copies.
        last = np.vstack([ordered[:, :edge], ordered[:, -edge:]])
        clumped = ((np.diff(last) == 0).mean(axis=1) > 1 / 4) | np.tile(excess[:, 0] > 1, 2)
        level &= terms.sum(axis=1) > np.where(clumped, _ERRORS, _EDGE_ERRORS) * _errors(terms)
    return level[:d] | level[d:]


def _point_away(x: Array, gradients: Array, low: Array, high: Array) -> Array:
    """Say where the identity's two parts have the same sign, as they should not.

    Here f is a wave that is 0 outside the bulk, so a wall does not matter, and nor does a factor.
    """
    width = np.where(high > low, high - low, np.inf)
    phases = np.array([1, 2])[:, None, None] * np.pi * (x - low) / width
    parts = _by_batch(
        np.array([np.cos(phases), np.sin(phases) * gradients]) * ((low < x) & (x < high))
    )
    slopes, products = parts.sum(axis=3) / (_errors(parts) + 1e-300)
    agreement = np.sign(slopes) * np.sign(products) * np.minimum(abs(slopes), abs(products))
    return agreement.sum(axis=0) > _SIGN_ERRORS


def _by_batch(terms: Array) -> Array:
    return np.einsum("...i->...", terms.reshape(*terms.shape[:-1], _BATCHES, -1))


def _errors(batches: Array) -> Array:
    """Give the error of the sum over the last axis."""
    gaps = batches - batches.sum(axis=-1, keepdims=True) / _BATCHES
    # A very slow chain's batches are still correlated.
    lagged = np.einsum("...i,...i->...", gaps[..., 1:], gaps[..., :-1])
    return np.sqrt(np.einsum("...i,...i->...", gaps, gaps) + 3 * np.maximum(lagged, 0))


def _picked(
    sums: Sums, shards: dict[int, tuple[float, float]], size: int, chains: Chains | None
) -> tuple[Array, Array, bool]:
    """Resample rows by weight, and give x and ∇log p, each (d, size), in the order drawn.

    Rows that are sorted, as no chain is, are dealt out among the batches. Say whether they were.
    """
    starts = np.cumsum([0, *(total for total, _ in shards.values())])
    marks = np.arange(0.5, size) * (starts[-1] / size)
    ends = zip(shards, starts, pairwise(marks.searchsorted(starts)), strict=False)
    own = {first: marks[i:j] - start for first, start, (i, j) in ends}
    parts = sums.reduce(partial(_at_marks, own), _join)
    rows, x, gradients = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    order: Array | slice = np.s_[:]
    if len(parts) > 1 or (chains and chains.order is not None):
        order = np.argsort(chains.places_of(rows) if chains else rows)
    x, gradients = x[order], gradients[order]
    rises = np.sign(np.diff(x[:: size // _BATCHES], axis=0)).sum(axis=0)
    if dealt := bool((np.abs(rises) == _BATCHES - 1).any()):
        order = np.arange(size).reshape(-1, _BATCHES).T.ravel()
        x, gradients = x[order], gradients[order]
    return np.ascontiguousarray(x.T), np.ascontiguousarray(gradients.T), dealt


def _weights(shard: Shard) -> Array | None:
    """Give the weights, or None if all are 1."""
    return np.exp(shard.weights.logs) if shard.weights.derived("uneven", np.any) else None


def _totals(shard: Shard) -> list[tuple[int, tuple[float, float]]]:
    """Give Σw and Σw², under the shard's first row."""
    w, store = _weights(shard), shard.store
    return [(store.first_row, (store.count,) * 2 if w is None else (w.sum(), float(w @ w)))]


def _at_marks(marks: dict[int, Array], shard: Shard) -> list[tuple[Array, Array, Array]]:
    """Give the rows where the running total of the weights passes each mark, x and ∇log p."""
    w, store, own = _weights(shard), shard.store, marks[shard.store.first_row]
    positions = own.astype(int) if w is None else np.cumsum(w)[:-1].searchsorted(own)
    rows = store.rows_at(positions)
    return [(rows, store.points(positions), store.others.take(rows - store.first_row, axis=0))]


def _join(parts: list[list]) -> list:
    return [piece for part in parts for piece in part]


def _add(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


def _over_all_rows(count: int, shard: Shard) -> Array:
    """Give the weighted terms for f = 1 and f = x, (2, d, batches)."""
    store, weights = shard.store, _weights(shard)
    gradients, terms = store.present(store.others), np.zeros((2, store.d, _BATCHES))
    bounds = np.arange(_BATCHES + 1) * count // _BATCHES - store.first_row
    if store.count < store.given_count:
        bounds = store.present(np.arange(store.given_count)).searchsorted(bounds)
    for batch, (start, stop) in enumerate(pairwise(bounds.clip(0, store.count).tolist())):
        w = np.ones(stop - start) if weights is None else weights[start:stop]
        x, g = store.points(np.s_[start:stop]), gradients[start:stop]
        terms[0, :, batch], terms[1, :, batch] = w @ g, w.sum() + w @ (x * g)
    return terms
