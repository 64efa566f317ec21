"""Allows for the autocorrelation of draws that come in chains."""

import math

import numpy as np

from .._kernels.summary.errors import long_run_variances
from .._runtime.types import Array
from .._sums.store import SampleStore

# Draws are summed in runs, if need be, so that a series has about this many terms at most.
_MOST_BLOCKS = 4096
# Interleaved walkers are correlated only at long lags, where a sum of autocorrelations has already
# stopped. Sums over this many batches show that, if they vary more by this many of their errors.
_BATCHES, _CLEARLY = (128, 32), 5
# A variance from n independent batches is raised by this over n, as Student's t would have it.
_FEW_BATCHES = 8


class Chains:
    """Lays chains end to end, each in the order drawn, and cuts them into short blocks.

    Parameters
    ----------
    bounds : ndarray, shape (chains + 1,)
        The place at which each starts, and the end.
    order : ndarray, shape (rows,), optional
        The row at each place, if they differ.
    islands : int
        How many of the last chains are islands: groups that share nothing with each other, and
        whose rows are related in no order.
    """

    def __init__(
        self,
        bounds: Array,
        order: Array | None = None,
        blocks: int = _MOST_BLOCKS,
        islands: int = 0,
    ) -> None:
        self.bounds, self.order, count = bounds, order, int(bounds[-1])
        self.islands = islands
        self._places = None if order is None else order.argsort()
        self._length = math.ceil(count / blocks)
        self.starts = np.append(0, np.cumsum(-(-np.diff(bounds) // self._length)))
        self.size = int(self.starts[-1])  # in blocks
        # Antithetic chains can beat independent draws, but an estimate far under 1 is noise.
        self._least_time = 1 / math.log10(max(count, 10))

    @classmethod
    def of(cls, codes: Array, draws: Array | None = None) -> "Chains":
        """Take each row's chain, numbered from 0, and its draw if they may be out of order."""
        order = np.argsort(codes, kind="stable") if draws is None else np.lexsort((draws, codes))
        bounds = np.append(0, np.cumsum(np.bincount(codes)))
        return cls(bounds, None if (np.diff(order) == 1).all() else order)

    @classmethod
    def joined(cls, parts: list["Chains | None"], sizes: list[int]) -> "Chains | None":
        """Lay sets end to end. If any has chains, a set that has none is one.

        Sets of islands must come last.
        """
        if not any(parts):
            return None
        firsts = np.cumsum([0, *sizes])
        each = [part or cls(np.array([0, n])) for part, n in zip(parts, sizes, strict=True)]
        pairs = list(zip(firsts, each, strict=False))
        rows = np.concatenate([i + one.rows_at(np.arange(one.bounds[-1])) for i, one in pairs])
        bounds = np.concatenate([[0], *(i + one.bounds[1:] for i, one in pairs)])
        return cls(bounds, rows, islands=sum(one.islands for one in each))

    def between(self, first: int, last: int) -> "Chains":
        """Give the chains of one set of rows."""
        bounds = self.bounds[(self.bounds >= first) & (self.bounds <= last)]
        return Chains(bounds - first, self.rows_at(np.arange(first, last)))

    @property
    def ordered_rows(self) -> int:
        """The number of rows before the islands."""
        return int(self.bounds[-1 - self.islands])

    def among(self, rows: Array) -> "Chains":
        """Give the chains of some rows, which are numbered afresh in the order given."""
        places = self.places_of(rows)
        codes = np.unique(self.bounds.searchsorted(places, "right"), return_inverse=True)[1]
        return Chains.of(codes, places)

    def rows_at(self, places: Array) -> Array:
        """Give the rows at some places."""
        return places if self.order is None else self.order[places]

    def places_of(self, rows: Array) -> Array:
        """Give the places of some rows."""
        return rows if self._places is None else self._places[rows]

    def blocks(self, store: SampleStore) -> Array:
        """Give the block of each of a store's samples."""
        places = self.places_of(store.rows_at(np.arange(store.count)))
        if len(self.bounds) == 2:
            return places // self._length
        chains = self.bounds.searchsorted(places, "right") - 1
        return self.starts[chains] + (places - self.bounds[chains]) // self._length

    def times(self, series: Array, squares: Array) -> Array:
        """Give the autocorrelation times of terms, from their sums by block and their Σz².

        ``series`` is (k, blocks), and each row sums to 0.
        """
        return self._times_and_ranges(series, squares)[0]

    def times_and_terms(self, series: Array, squares: Array) -> tuple[Array, Array]:
        """Also count the independent terms behind each error, over runs as long as its range."""
        times, ranges = self._times_and_ranges(series, squares)
        starts = (np.arange(0, self.size, max(round(blocks), 1)) for blocks in ranges)
        runs = map(np.add.reduceat, series, starts)
        return times, np.array([*map(effective_terms, runs)], float)

    def _times_and_ranges(self, series: Array, squares: Array) -> tuple[Array, Array]:
        """A range is the number of blocks over which terms are correlated."""
        starts = self.starts[len(self.starts) - 1 - self.islands :]
        least, ranges = self._least_time * squares, np.zeros(len(series))
        variances = _between_islands(series, starts) if self.islands else np.zeros(len(series))
        if size := starts[0]:
            ordered = self.starts[: len(self.starts) - self.islands]
            within, ranges = _along_chains(series[:, :size], ordered, least - variances)
            variances += within
        else:
            variances = np.maximum(variances, squares)
        times = np.divide(variances, squares, out=np.ones(len(series)), where=squares > 0)
        return times, np.maximum(ranges, times / self._length)


def _along_chains(series: Array, starts: Array, least: Array) -> tuple[Array, Array]:
    """Give the variance of each row's sum, and its range where only batches show that."""
    variances = np.maximum(_long_run(series, starts), np.maximum(least, 0))
    ranges, size = np.zeros(len(series)), series.shape[1]
    for count in (count for count in _BATCHES if 2 * count <= size):
        batches = np.add.reduceat(series, np.arange(count) * size // count, axis=1)
        spread = np.einsum("ij,ij->i", batches, batches)
        if (missed := spread > (1 + _CLEARLY * math.sqrt(2 / count)) * variances).any():
            times = _long_run(batches[missed], np.array([0, count])) / spread[missed]
            times = np.maximum(times, 1)
            variances[missed] = spread[missed] * times * (1 + _FEW_BATCHES * times / count)
            ranges[missed] = times * size / count
    return variances, ranges


def _between_islands(series: Array, starts: Array) -> Array:
    """Give the variance of each row's sum over the islands, and at least that of its blocks."""
    blocks, totals = series[:, starts[0] :], np.add.reduceat(series, starts[:-1], axis=1)
    alone, together = (np.einsum("ij,ij->i", terms, terms) for terms in (blocks, totals))
    return alone + np.maximum(together - alone, 0) * (1 + _FEW_BATCHES / totals.shape[1])


def _long_run(series: Array, starts: Array) -> Array:
    variances = np.empty(len(series))
    long_run_variances(np.require(series, float, ["C", "W"]), np.array(starts), variances)
    return variances


def effective_terms(terms: Array) -> float:
    """Count the terms that a sum of squares rests on: (Σz²)²/Σz⁴."""
    if not (largest := np.abs(terms).max()):
        return 0
    squares = np.square(terms / largest)
    return squares.sum() ** 2 / np.square(squares).sum()
