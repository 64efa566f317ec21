"""Lays samples out for the kernels that put them in the lanes, and runs those."""

import math
from collections.abc import Iterator

import numpy as np

from ..._kernels.score.columns import (
    TILE,
    Columns,
    Statistic,
    column_best,
    column_exponents,
    column_sums,
)
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import run
from ..._runtime.types import Array
from ..protocol import keep_largest
from ..store import SampleStore, Weights
from .tasks import count_segments, run_segments

_NO_PAIRS = np.empty((0, 2), np.int64)
# Tiles whose exponents are held at once: about 1 MB.
_BATCH_TILES = 320
# A segment that fits the second cache, and the room for all the segments' results.
_CACHED_BYTES, _PARTIAL_NUMBERS = 2**18, 2**18


class ByColumn:
    """Samples for one query at a time, in float64."""

    def __init__(self, store: SampleStore) -> None:
        self._store, self._count = store, store.count

    def _columns(self, weights: Weights) -> Columns:
        values = self._store.layouts.once(_by_column, lambda: _by_column(self._store.table))
        return Columns(values, weights.derived(_by_tile, _by_tile))

    def moments(
        self,
        weights: Weights,
        queries: Exponents,
        cutoff: float,
        threads: int | None,
        centers: Array | None = None,
        pairs: Array | None = None,
        power: int = 1,
    ) -> Averages:
        """Average the values, or with ``pairs`` the products of their distances from centres."""
        columns, (size, d) = self._columns(weights), queries.anchor.shape
        values = columns.values
        if centers is None:
            centers = self._store.center[None].repeat(size, axis=0)
        k = values.shape[1] if pairs is None else len(pairs)
        pairs = _NO_PAIRS if pairs is None else np.ascontiguousarray(pairs, np.int64)
        statistic = Statistic(values, np.ascontiguousarray(centers), pairs, float(power), cutoff)
        query_ns = self._count * _pair_ns(d, k)
        segments = count_segments(size, query_ns, len(values))
        if size > 1:  # queries take turns on a segment, which they find in cache if it is small
            cached = min(
                values.nbytes // _CACHED_BYTES, _PARTIAL_NUMBERS // (size * k), len(values)
            )
            segments = max(segments, cached)

        def task(out: Averages, start: int, stop: int) -> None:
            work = aligned_zeros((TILE,))
            column_sums(columns, statistic, queries, work, out, segments, start, stop)

        return run_segments(task, (segments, size, k), segments * size, size * query_ns, threads)

    def exponents(self, weights: Weights, queries: Exponents, query: int = 0) -> Iterator[Array]:
        """Yield log w + ℓ(x) for one query, a batch of samples at a time."""
        columns = self._columns(weights)
        tiles = len(columns.values)
        for first in range(0, tiles, _BATCH_TILES):
            out = np.empty((min(_BATCH_TILES, tiles - first), TILE))
            column_exponents(columns, queries, query, first, out)
            yield out.ravel()[: self._count - first * TILE]

    def largest(
        self, weights: Weights, queries: Exponents, count: int, threads: int | None
    ) -> Array:
        """Give the ``count`` largest log w + ℓ(x) for each query, in ascending order."""
        size, d = queries.anchor.shape
        out = np.empty((size, min(count, self._count)))

        def task(start: int, stop: int) -> None:
            for query in range(start, stop):
                kept = np.empty(0)
                for batch in self.exponents(weights, queries, query):
                    kept = keep_largest(np.concatenate([kept, keep_largest(batch, count)]), count)
                out[query] = np.sort(kept)

        run(task, size, self._count * _pair_ns(d, 20), threads)
        return out

    def best(
        self, weights: Weights, queries: Exponents, threads: int | None
    ) -> tuple[Array, Array]:
        """Give the largest ℓ(x) for each query, and the row that has it."""
        size, d = queries.anchor.shape
        values, log_weights = self._columns(weights)
        present = np.where(log_weights > -np.inf, 0.0, -np.inf)
        best, rows = np.empty(size), np.zeros(size, np.int64)
        columns = Columns(values, present)

        def task(start: int, stop: int) -> None:
            column_best(columns, queries, aligned_zeros((TILE,)), best, rows, start, stop)

        run(task, size, self._count * _pair_ns(d, 0), threads)
        return best, rows


def _pair_ns(d: int, k: int) -> float:
    """Estimate the cost of one query against one sample, where memory is the limit."""
    return 0.8 + 0.15 * (d + k)


def _by_column(table: Array) -> Array:
    count, k = table.shape
    whole, values = count // TILE, aligned_zeros((math.ceil(count / TILE), k, TILE))
    by_row = values.transpose(0, 2, 1)
    by_row[:whole] = table[: whole * TILE].reshape(whole, TILE, k)
    by_row[whole:] = table[-1]
    by_row[whole:, : count % TILE] = table[whole * TILE :]
    return values


def _by_tile(logs: Array) -> Array:
    return np.pad(logs, (0, -len(logs) % TILE), constant_values=-np.inf).reshape(-1, TILE)
