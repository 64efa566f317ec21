"""Power-scaling sensitivity, as in Kallioinen, Paananen, Bürkner and Vehtari (2024).

Raising a density to the power a is the log ratio (a − 1)·ℓ, for its logarithm ℓ.
"""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .._kernels.summary.distances import cumulative_distances
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.averages import shares_of
from .._sums.store import SampleStore, Shard
from .errors import all_shares, standard_errors
from .influence import Influence
from .origin import Origin
from .pareto import smoothed, tail_length
from .weighted import WeightedSamples

_POWERS = np.array([0.99, 1.01])
_TAIL = 0.05  # the share of the draws in each, as for the tail ESS
# Values that are sorted at once, and the rough cost of each.
_SORTED_NUMBERS, _VALUE_NS = 2**18, 60


class Sensitivities(NamedTuple):
    """Of k quantities, to each of m densities."""

    distance: Array  # (m, k): how far the distribution moves, for each doubling of the power
    slope: Array  # (m, k): the mean's derivative in the power
    stderr: Array  # (m, k): the error of that
    ess: Array  # (m,): the least under any of the powers


def sensitivities(samples: WeightedSamples, logs: Array, last: int | None) -> Sensitivities:
    """Measure the coordinates, or the ``last`` few values, of samples in one shard.

    ``logs`` (m, rows) has each log density at every row.
    """
    own, shard = samples.own_weighing(), samples.sums.reduce(lambda shard: shard, itemgetter(0))
    store, shares, columns = shard.store, all_shares(shard, own, 0), samples.described(last)
    logs = np.where(shares > 0, store.present(logs.T).T, 0)
    logs -= logs[:, [shares.argmax()]]  # first, so that a flat density is exactly 0
    logs -= (logs @ shares)[:, None]

    pulls, slope = logs * shares, np.empty((len(logs), len(columns)))
    means = own.found.mean[0]
    for part in even_slices(len(columns), _SORTED_NUMBERS // store.count):
        slope[:, part] = pulls @ _gaps(store, means, columns[part]).T

    def terms(densities: Array, part: slice, _: Shard) -> Array:
        products = _gaps(store, means, columns[part]) * pulls[densities, None]
        return products - slope[densities, part, None] * shares

    origin = samples.origin_for(last)
    variances = samples.influence(origin).variances(terms, *slope.shape).total
    stderr = standard_errors(variances, own.found.ess.repeat(len(logs)))

    ratios = logs[:, None, shares > 0] * (_POWERS[:, None] - 1)
    ess = [min(1 / np.square(_scaled(shares, row)).sum() for row in pair) for pair in ratios]
    # priorsense and ArviZ smooth the ratios, which is defined only for draws that count equally.
    if origin.pool is None and not np.ptp(shares[shares > 0]):
        for pair, time in zip(ratios, _tail_times(samples, origin, shares, logs), strict=True):
            pair[:] = [smoothed(row, tail_length(len(row), time)) for row in pair]
    distances = _distances(shard, columns, shares, ratios.reshape(-1, ratios.shape[2]))
    per_doubling = distances.reshape(len(columns), len(logs), -1) / np.abs(np.log2(_POWERS))
    return Sensitivities(per_doubling.mean(axis=2).T, slope, stderr, np.array(ess))


def _scaled(shares: Array, ratios: Array | float) -> Array:
    return shares_of(np.log(shares[shares > 0]) + ratios)


def _tail_times(samples: WeightedSamples, origin: Origin, shares: Array, logs: Array) -> Array:
    """Give the longer autocorrelation time of each density's two tails."""
    cuts = np.quantile(logs[:, shares > 0], [_TAIL, 1 - _TAIL], axis=1).T
    below = logs[:, None] <= cuts[..., None]
    terms = (below - (below @ shares)[..., None]) * shares
    influence = Influence(samples.sums, origin)
    found = influence.variances(lambda rows, part, _: terms[rows, part], *cuts.shape)
    return found.time.max(axis=1)


def _gaps(store: SampleStore, means: Array, columns: range) -> Array:
    return store.columns(columns) - means[columns.start : columns.stop, None]


def _distances(shard: Shard, columns: range, shares: Array, ratios: Array) -> Array:
    """Give (columns, ratios), for log ratios at the samples that have weight."""
    kept, plain = np.flatnonzero(shares), _scaled(shares, 0)
    changes = np.array([_scaled(shares, row) for row in ratios]) - plain
    out = np.empty((len(columns), len(ratios)))

    def task(store: SampleStore, start: int, stop: int) -> None:
        for part in even_slices(stop - start, _SORTED_NUMBERS // len(kept)):
            values = store.columns(columns[start:stop][part]).take(kept, axis=1)
            orders = values.argsort(axis=1)
            values = np.take_along_axis(values, orders, 1)
            cumulative_distances(values, orders, plain, changes, out[start:stop][part])

    run(partial(task, shard.store), len(columns), _VALUE_NS * len(kept), shard.threads)
    return out
