"""Tests whether rows depend on their order, as a chain's or a sorted table's do.

If they do not, sums over batches of rows vary only as much as the rows themselves say. Each value
is tested, and so is its distance from the centre, in which alone a chain may be slow.
"""

import math
from functools import partial
from operator import itemgetter
from statistics import NormalDist

import numpy as np

from .._kernels.summary.order import clipped_sums
from .._runtime.types import Array
from .._sums.protocol import Sums
from .._sums.store import Shard
from .chains import Chains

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


def depends_on_order(sums: Sums, bounds: Array, columns: slice) -> bool:
    """Test some of the values, within each of the sets of rows between ``bounds``."""
    _, center, spread = sums.reduce(partial(_bulk, columns), partial(min, key=itemgetter(0)))
    most = np.clip(_HELD_NUMBERS // len(center), _MERGED * _FEWEST_BATCHES, _MOST_BATCHES)
    chains = Chains(bounds, blocks=min(most, math.ceil(bounds[-1] / _SHORTEST_BATCH)))
    if chains.size < _FEWEST_BATCHES:
        return False
    add = partial(_by_block, chains, columns, center, _REACH * spread)
    totals, sizes = sums.reduce(add, _combine)
    # Each set is centred and scaled apart, since pooled ones differ.
    sets, lengths = chains.starts[:-1], np.diff(chains.starts)
    means = np.add.reduceat(totals, sets) / np.add.reduceat(sizes, sets).clip(1)[:, None, None]
    variances = means[:, 2:] - means[:, :2] ** 2
    gains = np.where(variances > 1e-9 * means[:, 2:], variances, np.inf) ** -0.5
    series = totals[:, :2] - sizes[:, None, None] * means[:, :2].repeat(lengths, axis=0)
    series *= gains.repeat(lengths, axis=0)
    meeting = 2 * np.square(_REACH * spread * np.median(gains, axis=0)) / sizes.sum()

    levels = 1 + int(math.log(chains.size / _FEWEST_BATCHES, _MERGED))
    z = -NormalDist().inv_cdf(_FALSE_ALARMS / levels / meeting.size)
    for _ in range(levels):
        count = np.count_nonzero(sizes)
        ratios = np.einsum("b,bij,bij->ij", 1 / sizes.clip(1), series, series) / count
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
