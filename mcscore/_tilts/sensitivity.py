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
from .weighted import WeightedSamples

_POWERS = np.array([0.99, 1.01])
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

    variances = samples.influence(samples.origin_for(last)).variances(terms, *slope.shape).total
    stderr = standard_errors(variances, own.found.ess.repeat(len(logs)))
    distance, ess = _distances(shard, columns, shares, logs)
    return Sensitivities(distance, slope, stderr, ess)


def _gaps(store: SampleStore, means: Array, columns: range) -> Array:
    return store.columns(columns) - means[columns.start : columns.stop, None]


def _distances(shard: Shard, columns: range, shares: Array, logs: Array) -> tuple[Array, Array]:
    kept = np.flatnonzero(shares)
    shares, ratios = shares[kept], logs[:, None, kept] * (_POWERS[:, None] - 1)
    ratios = ratios.reshape(-1, len(kept))
    plain, *scaled = map(shares_of, np.log(shares) + np.vstack([np.zeros(len(kept)), ratios]))
    changes, out = np.array(scaled) - plain, np.empty((len(columns), len(ratios)))

    def task(store: SampleStore, start: int, stop: int) -> None:
        for part in even_slices(stop - start, _SORTED_NUMBERS // len(kept)):
            values = store.columns(columns[start:stop][part]).take(kept, axis=1)
            orders = values.argsort(axis=1)
            values = np.take_along_axis(values, orders, 1)
            cumulative_distances(values, orders, shares, changes, out[start:stop][part])

    run(partial(task, shard.store), len(columns), _VALUE_NS * len(kept), shard.threads)
    distance = (out.reshape(len(columns), len(logs), -1) / np.abs(np.log2(_POWERS))).mean(axis=2)
    ess = 1 / np.square(scaled).sum(axis=1)
    return distance.T, ess.reshape(len(logs), -1).min(axis=1)
