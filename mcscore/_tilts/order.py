"""Tests whether rows depend on their order, as a chain's or a sorted table's do.

If they do not, sums over batches of rows vary only as much as the rows themselves say. Each value
is tested, and so is its distance from the centre, in which alone a chain may be slow. Batches miss
short chains and many interleaved walkers, so the first rows are searched for a lag too.
"""

import math
from functools import partial
from itertools import pairwise
from operator import itemgetter
from statistics import NormalDist

import numpy as np

from .._kernels.summary.order import clipped_sums
from .._runtime.types import Array
from .._sums.gather import gather
from .._sums.protocol import Sums
from .._sums.store import Shard
from .chains import Chains
from .lags import clearest_lag

# The chance that independent rows fail any of the tests.
_FALSE_ALARMS = 1e-3
# The most batches, and the factor from each number of them to the next, down to the fewest.
_MOST_BATCHES, _MERGED, _FEWEST_BATCHES = 1024, 4, 12
# Wide samples get fewer, so that batches × values is about this at most.
_HELD_NUMBERS = 2**15
# Each batch has at least this many rows.
_SHORTEST_BATCH = 4
# Values are cut off at this many of the bulk's spreads, so that a few cannot decide.
_REACH = 3
# The two largest values may still meet in a batch by chance. This many such pairs are allowed for.
_MEETINGS = 3
# The rows and the numbers in which a lag is sought. Up to half as many walkers can be found.
_LAGGED_ROWS, _LAGGED_NUMBERS = 4096, 2**16


def walkers_in(sums: Sums, bounds: Array, columns: slice) -> tuple[int, ...]:
    """Count the interleaved chains in each of the sets of rows between ``bounds``.

    Give nothing if the rows seem independent in those values.
    """
    _, center, spread = sums.reduce(partial(_bulk, columns), partial(min, key=itemgetter(0)))
    lags = []
    for first, last in pairwise(bounds):
        rows = np.arange(first, min(last, first + _LAGGED_ROWS))
        k = min(len(center), _LAGGED_NUMBERS // len(rows))
        z, logs = gather(sums, rows, slice(columns.start, columns.start + k or None))
        z -= center[:k, None]
        z /= np.where(spread[:k] > 0, spread[:k], np.inf)[:, None]
        np.clip(z, -_REACH, _REACH, out=z)
        if not (present := logs > -np.inf).all():  # absent rows keep their places, and add nothing
            z[:, ~present] = z.sum(axis=1, where=present, keepdims=True) / max(present.sum(), 1)
        lags.append(clearest_lag(z, len(bounds) - 1) if len(rows) > _SHORTEST_BATCH else 0)
    if any(lags) or _batches_differ(sums, bounds, columns, center, spread):
        return tuple(max(lag, 1) for lag in lags)
    return ()


def interleaved(bounds: Array, walkers: tuple[int, ...]) -> Chains:
    """Deal the rows of each set out to its walkers."""
    if max(walkers) == 1:
        return Chains(bounds)
    each = zip(np.cumsum([0, *walkers]), np.diff(bounds), walkers, strict=False)
    return Chains.of(np.concatenate([first + np.arange(n) % count for first, n, count in each]))


def _batches_differ(
    sums: Sums, bounds: Array, columns: slice, center: Array, spread: Array
) -> bool:
    most = min(max(_HELD_NUMBERS // len(center), _MERGED * _FEWEST_BATCHES), _MOST_BATCHES)
    chains = Chains(bounds, blocks=min(most, math.ceil(bounds[-1] / _SHORTEST_BATCH)))
    if chains.size < _FEWEST_BATCHES:
        return False
    add = partial(_by_block, chains, columns, center, _REACH * spread)
    totals, sizes = sums.reduce(add, _combine)
    # Each set is centred and scaled apart, since pooled ones differ.
    sets, lengths = chains.starts[:-1], np.diff(chains.starts)
    means = (
        np.add.reduceat(totals, sets) / np.maximum(np.add.reduceat(sizes, sets), 1)[:, None, None]
    )
    variances = means[:, 2:] - means[:, :2] ** 2
    gains = np.where(variances > 1e-9 * means[:, 2:], variances, np.inf) ** -0.5
    series = totals[:, :2] - sizes[:, None, None] * means[:, :2].repeat(lengths, axis=0)
    series *= gains.repeat(lengths, axis=0)
    meeting = 2 * np.square(_REACH * spread * np.sort(gains, axis=0)[len(gains) // 2]) / sizes.sum()

    series, meeting = series.reshape(len(series), -1), meeting.ravel()
    levels = 1 + int(math.log(chains.size / _FEWEST_BATCHES, _MERGED))
    z = -NormalDist().inv_cdf(_FALSE_ALARMS / levels / meeting.size)
    for _ in range(levels):
        count = np.count_nonzero(sizes)
        ratios = (1 / count / np.maximum(sizes, 1)) @ np.square(series)
        # Wilson and Hilferty's quantile of χ² over its degrees of freedom.
        limit = (1 - 2 / (9 * count) + z * math.sqrt(2 / (9 * count))) ** 3
        if (ratios > limit + _MEETINGS * meeting).any():
            return True
        starts = np.arange(0, len(sizes), _MERGED)
        series, sizes = np.add.reduceat(series, starts), np.add.reduceat(sizes, starts)
    return False


def _bulk(columns: slice, shard: Shard) -> tuple[int, Array, Array]:
    store = shard.store
    return store.first_row, store.center[columns], store.spreads[columns]


def _by_block(
    chains: Chains, columns: slice, center: Array, reach: Array, shard: Shard
) -> tuple[Array, Array]:
    store, totals = shard.store, np.zeros((chains.size, 3, len(center)))
    blocks, first = chains.blocks(store), range(store.k)[columns].start
    clipped_sums(
        store.samples, blocks, first, center.copy(), reach.copy(), np.empty(store.k), totals
    )
    return totals, np.bincount(blocks, minlength=chains.size)


def _combine(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    totals, sizes = zip(*parts, strict=True)
    return sum(totals[1:], totals[0]), sum(sizes[1:], sizes[0])
