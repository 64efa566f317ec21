"""Weighted quantiles, and their errors.

The error of the distribution function at a quantile is that of a mean. Its 95% interval is taken
back through the quantiles, so no density is estimated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter

import numpy as np

from .._kernels.summary.cumulative import BLOCK, Running, cumulate, first_above, sums_below
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.protocol import Sums
from .._sums.store import SampleStore, Shard
from .chains import Chains
from .errors import Weighing, all_shares, standard_errors
from .influence import pooled_variances
from .origin import Origin

_INTERVAL = 1.96
# A running sum this near a level has reached it, but for rounding.
_REACHED = 1 - 2e-12
# Values that are sorted at once.
_SORTED_NUMBERS = 2**22
# On a cluster, the cuts that each round tries, and the most of those in all.
_CUTS, _MOST_CUTS = 63, 2**19

# From levels to quantiles, and from values to Σr and Σr² at or below them.
Inverse = Callable[[Array], Array]
Below = Callable[[Array], tuple[Array, Array]]


def find_quantiles(
    sums: Sums, weighing: Weighing, columns: range, levels: Array, origin: Origin
) -> tuple[Array, Array]:
    """Give the quantiles of some of the values, and their errors; both (T, Q, columns)."""
    if sums.shards == 1:
        out = sums.reduce(partial(_in_one_shard, weighing, columns, levels, origin), itemgetter(0))
    else:
        each = max(2 * _CUTS, origin.chains.size // 4 if origin.chains else 0)
        most = _MOST_CUTS // (each * len(columns) * len(levels))
        parts = (weighing.select(part) for part in even_slices(len(weighing.found.ess), most))
        out = np.hstack(
            [_across_shards(sums, part, columns, levels, origin.chains) for part in parts]
        )
    quantiles, errors = out.swapaxes(2, 3)
    return quantiles, standard_errors(np.square(errors), weighing.found.ess)


def _with_errors(
    invert: Inverse, below: Below, levels: Array, ess: Array, correct: Callable[..., Array]
) -> tuple[Array, Array]:
    quantiles = invert(levels)
    share, squares = below(quantiles)
    variance = (1 - share) ** 2 * squares + share**2 * np.maximum(1 / ess - squares, 0)
    reach = _INTERVAL * np.sqrt(correct(quantiles, share, variance))
    ends = invert(np.concatenate([levels - reach, levels + reach], axis=-1))
    width = ends[..., len(levels) :] - ends[..., : len(levels)]
    # At the last sample the interval closes up, just where the samples say nothing.
    before, squares_before = below(np.nextafter(quantiles, -np.inf))
    alone = (share - before) ** 2 < 2 * (squares - squares_before)
    last = (before == 0) | (share > 1 - 1e-9)
    unseen = alone & last | (np.minimum(levels, 1 - levels) * ess < 1)
    return quantiles, np.where(unseen, np.inf, width / (2 * _INTERVAL))


def _targets(levels: Array, total: Array) -> Array:
    """Give the running sums that reach the levels. Above 0, they pass over samples of no weight."""
    return np.maximum(np.minimum(levels, 1) * (total * _REACHED), 1e-300)


class _Sorted:
    """k values' distribution functions under one tilt, over the samples that are here.

    Arguments and results have a row for each value.
    """

    def __init__(self, values: Array, orders: Array, shares: Array) -> None:
        totals, squares = np.empty((2, len(values), len(shares) // BLOCK + 2))
        self.running = Running(values, orders, shares, totals, squares)
        cumulate(self.running)

    def invert(self, levels: Array) -> Array:
        return self._reaching(_targets(levels, self.running.totals[:, -1:]))

    def below(self, values: Array) -> tuple[Array, Array]:
        out = np.empty((2, *values.shape))
        sums_below(self.running, np.array(values, order="C"), out)
        return out[0], out[1]

    def around(self, totals: Array) -> tuple[Array, Array]:
        """Give the value that brings Σr to each of ``totals``, and the next that has weight."""
        return np.where(totals > 0, self._reaching(totals), -np.inf), self._passing(totals)

    def _reaching(self, totals: Array) -> Array:
        return self._passing(np.nextafter(totals, -np.inf))

    def _passing(self, totals: Array) -> Array:
        out = np.full(totals.shape, np.inf)
        first_above(self.running, totals, out)
        return out


def _for_each_tilt(
    shard: Shard, weighing: Weighing, columns: range, use: Callable[[int, slice, _Sorted], None]
) -> None:
    """Call ``use(tilt, some of the columns, their distributions)``. Each is sorted only once."""

    def task(part: slice, values: Array, orders: Array, start: int, stop: int) -> Iterator[None]:
        for t in range(start, stop):
            use(t, part, _Sorted(values, orders, all_shares(shard, weighing, t)))
            yield None

    for part in even_slices(len(columns), _SORTED_NUMBERS // shard.store.count):
        values = shard.store.columns(columns[part])
        orders = values.argsort(axis=1)
        some = partial(task, part, np.take_along_axis(values, orders, 1), orders)
        run(some, len(weighing.found.ess), 2.0 * values.size, shard.threads)


def _in_one_shard(
    weighing: Weighing, columns: range, levels: Array, origin: Origin, shard: Shard
) -> Array:
    ess, blocks = (
        weighing.found.ess,
        None if origin.chains is None else origin.chains.blocks(shard.store),
    )
    out = np.empty((2, len(ess), len(columns), len(levels)))

    def fill(t: int, part: slice, some: _Sorted) -> None:
        correct = partial(_variances, shard.store, origin, blocks, some.running)
        out[:, t, part] = _with_errors(some.invert, some.below, levels, ess[t], correct)

    _for_each_tilt(shard, weighing, columns, fill)
    return out


def _variances(
    store: SampleStore,
    origin: Origin,
    blocks: Array | None,
    running: Running,
    quantiles: Array,
    share: Array,
    variance: Array,
) -> Array:
    """Correct the variances of the ``share`` at or below each quantile, for chains and pooling."""
    if origin.pool is not None:
        each = _terms(running, quantiles, share, np.arange(store.count), store.count)
        return np.array([pooled_variances(store, origin, terms) for terms in each])
    if origin.chains is None or blocks is None:
        return variance
    each = _terms(running, quantiles, share, blocks, origin.chains.size)
    return variance * [origin.chains.times(*pair) for pair in zip(each, variance, strict=True)]


def _terms(
    running: Running, quantiles: Array, share: Array, blocks: Array, size: int
) -> Iterator[Array]:
    """Yield each value's terms r·([at or below a quantile] − share), by block: (Q, size)."""
    whole = np.bincount(blocks, running.shares, size)
    for j, (values, order) in enumerate(zip(running.values, running.orders, strict=True)):
        lower = (order[:count] for count in values.searchsorted(quantiles[j], "right"))
        below = [np.bincount(blocks[rows], running.shares[rows], size) for rows in lower]
        yield below - np.outer(share[j], whole)


def _across_shards(
    sums: Sums, weighing: Weighing, columns: range, levels: Array, chains: Chains | None
) -> tuple[Array, Array]:
    """Close in on each quantile by cuts, so that no samples move."""

    def ask(cuts: Array) -> Array:
        """Give Σr and Σr² at or below the cuts, and the values on either side of them."""
        return sums.reduce(partial(_at_cuts, weighing, columns, cuts), _combine_cuts)

    shape = len(weighing.found.ess), len(columns)
    totals, _, lower, upper = ask(np.broadcast_to([-np.inf, np.inf], (*shape, 2)))

    def invert(levels: Array) -> Array:
        targets = _targets(levels, totals[..., 1:])
        low, high = (np.broadcast_to(a, targets.shape) for a in (upper[..., :1], lower[..., 1:]))
        while (low < high).any():
            cuts = np.linspace(low, high, _CUTS, endpoint=False, axis=-1)
            total, _, before, after = ask(cuts)
            reached = total >= targets[..., None]
            high = np.minimum(np.where(reached, before, np.inf).min(axis=-1), high)
            low = np.maximum(np.where(reached, -np.inf, after).max(axis=-1), low)
        return high

    def correct(quantiles: Array, share: Array, variance: Array) -> Array:
        if chains is None:
            return variance
        terms = partial(_by_block, weighing, columns, chains, quantiles, share)
        series = sums.reduce(terms, partial(np.sum, axis=0)).reshape(variance.size, -1)
        return variance * chains.times(series, variance.ravel()).reshape(variance.shape)

    ess = weighing.found.ess[:, None, None]
    return _with_errors(invert, lambda values: tuple(ask(values)[:2]), levels, ess, correct)


def _by_block(
    weighing: Weighing, columns: range, chains: Chains, quantiles: Array, share: Array, shard: Shard
) -> Array:
    out, blocks = np.empty((*share.shape, chains.size)), chains.blocks(shard.store)

    def fill(t: int, part: slice, some: _Sorted) -> None:
        out[t, part] = [
            *_terms(some.running, quantiles[t, part], share[t, part], blocks, chains.size)
        ]

    _for_each_tilt(shard, weighing, columns, fill)
    return out


def _at_cuts(weighing: Weighing, columns: range, cuts: Array, shard: Shard) -> Array:
    out = np.empty((4, *cuts.shape))

    def fill(t: int, part: slice, some: _Sorted) -> None:
        own = cuts[t, part]
        totals, squares = some.below(own.reshape(len(own), -1))
        out[:, t, part] = np.reshape([totals, squares, *some.around(totals)], (4, *own.shape))

    _for_each_tilt(shard, weighing, columns, fill)
    return out


def _combine_cuts(parts: list[Array]) -> Array:
    total, squares, lower, upper = np.stack(parts, axis=1)
    return np.array([total.sum(axis=0), squares.sum(axis=0), lower.max(axis=0), upper.min(axis=0)])
