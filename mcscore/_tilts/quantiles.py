"""Weighted quantiles, and their errors.

The error of the distribution function at a quantile is that of a mean. Its 95% interval is taken
back through the quantiles, so no density is estimated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.score.errors import cumulate
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.local import LocalSums
from .._sums.protocol import Sums
from .chains import Chains
from .errors import Weighing, standard_errors, tilted_shares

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


class _Readings(NamedTuple):
    """What a distribution function shows at some levels."""

    quantiles: Array
    width: Array  # of each one's 95% interval
    share: Array  # Σr at or below it
    squares: Array  # Σr²
    before: Array  # and the same, below it
    squares_before: Array


def find_quantiles(
    sums: Sums, weighing: Weighing, columns: range, levels: Array, chains: Chains | None
) -> tuple[Array, Array]:
    """Give the quantiles of some of the values, and their errors; both (T, Q, columns)."""
    out = np.empty((6, len(weighing.found.ess), len(columns), len(levels)))  # `_Readings`
    if isinstance(sums, LocalSums):
        fill = partial(_fill_here, weighing, levels, chains, out)
        _for_each_column(sums, weighing, columns, fill)
    else:
        for part in even_slices(out.shape[1], _MOST_CUTS // (2 * _CUTS * out[0, 0].size)):
            out[:, part] = _across_shards(sums, weighing.select(part), columns, levels)
    found, ess = _Readings(*out), weighing.found.ess
    errors = _errors(found, levels, ess[:, None, None]).swapaxes(1, 2)
    return found.quantiles.swapaxes(1, 2), standard_errors(np.square(errors), ess)


def _read(
    invert: Inverse, below: Below, levels: Array, ess: Array, times: Callable[..., Array] | None
) -> _Readings:
    """Do only what needs the distribution function, since this runs for each tilt and value."""
    quantiles = invert(levels)
    share, squares = below(quantiles)
    variance = (1 - share) ** 2 * squares + share**2 * np.maximum(1 / ess - squares, 0)
    if times is not None:
        variance = variance * times(quantiles, share, variance)
    reach = _INTERVAL * np.sqrt(variance)
    ends = invert(np.concatenate([levels - reach, levels + reach], axis=-1))
    width = ends[..., len(levels) :] - ends[..., : len(levels)]
    return _Readings(quantiles, width, share, squares, *below(np.nextafter(quantiles, -np.inf)))


def _errors(found: _Readings, levels: Array, ess: Array) -> Array:
    # At the last sample the interval closes up, just where the samples say nothing.
    alone = (found.share - found.before) ** 2 < 2 * (found.squares - found.squares_before)
    last = (found.before == 0) | (found.share > 1 - 1e-9)
    unseen = alone & last | (np.minimum(levels, 1 - levels) * ess < 1)
    return np.where(unseen, np.inf, found.width / (2 * _INTERVAL))


def _targets(levels: Array, total: Array) -> Array:
    """Give the running sums that reach the levels. Above 0, they pass over samples of no weight."""
    return np.maximum(np.minimum(levels, 1) * (total * _REACHED), 1e-300)


class _Sorted:
    """One value's distribution function under one tilt, over the samples that are here."""

    def __init__(self, values: Array, order: Array, shares: Array, room: Array) -> None:
        self.values, self.order, self.shares = values, order, shares
        cumulate(shares, order, room)
        self.totals, self._squares = room

    def invert(self, levels: Array) -> Array:
        return self.values[self.totals.searchsorted(_targets(levels, self.totals[-1])) - 1]

    def below(self, values: Array) -> tuple[Array, Array]:
        count = self.values.searchsorted(values, "right")
        return self.totals[count], self._squares[count]

    def around(self, cuts: Array) -> tuple[Array, Array]:
        """Give the last value at or below each cut and the first above, of those with weight."""
        total, padded = self.below(cuts)[0], len(self.values) - 1
        last, first = (self.totals.searchsorted(total, side) - 1 for side in ("left", "right"))
        lower = np.where(total > 0, self.values[last], -np.inf)
        return lower, np.where(first <= padded, self.values[np.minimum(first, padded)], np.inf)


def _for_each_column(
    shard: LocalSums, weighing: Weighing, columns: range, use: Callable[[int, int, _Sorted], None]
) -> None:
    """Call ``use(tilt, column's place, distribution)``. Each column is sorted only once."""
    count = shard.store.count

    def task(first: int, values: Array, orders: Array, start: int, stop: int) -> Iterator[None]:
        room = np.empty((2, count + 1))
        for t in range(start, stop):
            batches = tilted_shares(shard, weighing, t)
            shares = np.concatenate([shares[: len(logs)] for _, logs, shares, _ in batches])
            for j, order in enumerate(orders):
                use(t, first + j, _Sorted(values[j], order, shares, room))
                yield None

    for part in even_slices(len(columns), _SORTED_NUMBERS // count):
        values = shard.store.columns(columns[part])
        orders = values.argsort(axis=1)
        some = partial(task, part.start, np.take_along_axis(values, orders, 1), orders)
        run(some, len(weighing.found.ess), 2.0 * values.size, shard.threads)


def _fill_here(
    weighing: Weighing,
    levels: Array,
    chains: Chains | None,
    out: Array,
    t: int,
    j: int,
    one: _Sorted,
) -> None:
    times = None if chains is None else partial(_times, chains, one)
    out[:, t, j] = _read(one.invert, one.below, levels, weighing.found.ess[t], times)


def _times(chains: Chains, one: _Sorted, quantiles: Array, share: Array, variance: Array) -> Array:
    """Give the autocorrelation times of being at or below each quantile."""
    by_block = partial(np.bincount, minlength=len(chains.sizes))
    lower = (one.order[:count] for count in one.values.searchsorted(quantiles, "right"))
    series = np.array([by_block(chains.blocks[rows], one.shares[rows]) for rows in lower])
    return chains.times(series - np.outer(share, by_block(chains.blocks, one.shares)), variance)


def _across_shards(sums: Sums, weighing: Weighing, columns: range, levels: Array) -> _Readings:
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

    ess = weighing.found.ess[:, None, None]
    return _read(invert, lambda values: tuple(ask(values)[:2]), levels, ess, None)


def _at_cuts(
    weighing: Weighing, columns: range, cuts: Array, shard: LocalSums, number: int
) -> Array:
    out = np.empty((4, *cuts.shape))

    def fill(t: int, j: int, one: _Sorted) -> None:
        out[:, t, j] = *one.below(cuts[t, j]), *one.around(cuts[t, j])

    _for_each_column(shard, weighing, columns, fill)
    return out


def _combine_cuts(parts: list[Array]) -> Array:
    total, squares, lower, upper = np.stack(parts, axis=1)
    return np.array([total.sum(axis=0), squares.sum(axis=0), lower.max(axis=0), upper.min(axis=0)])
