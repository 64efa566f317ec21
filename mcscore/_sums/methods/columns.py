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
from .choice import column_ns
from .tasks import count_segments, run_segments

_NO_PAIRS = np.empty((0, 2), np.int64)
# Tiles whose exponents are held at once: about 1 MB.
_BATCH_TILES = 320
# A segment that fits the second cache, and the room for all the segments' results.
_CACHED_BYTES, _PARTIAL_NUMBERS = 2**18, 2**18


class ByColumn:
    """Samples for one query at a time, in float64."""

    def __init__(self, table: Array, log_weights: Array) -> None:
        self._count, k = table.shape
        whole, tiles = self._count // TILE, math.ceil(self._count / TILE)
        values = aligned_zeros((tiles, k, TILE))
        by_row = values.transpose(0, 2, 1)
        by_row[:whole] = table[: whole * TILE].reshape(whole, TILE, k)
        by_row[whole:] = table[-1]
        by_row[whole:, : self._count % TILE] = table[whole * TILE :]
        padded = np.pad(log_weights, (0, tiles * TILE - self._count), constant_values=-np.inf)
        self._columns = Columns(values, padded.reshape(tiles, TILE))

    def moments(
        self,
        queries: Exponents,
        centers: Array,
        pairs: Array | None,
        power: int,
        cutoff: float,
        threads: int | None,
    ) -> Averages:
        """Average the values, or with ``pairs`` the products of their distances from centres."""
        values, (size, d) = self._columns.values, queries.anchor.shape
        k = values.shape[1] if pairs is None else len(pairs)
        pairs = _NO_PAIRS if pairs is None else np.ascontiguousarray(pairs, np.int64)
        statistic = Statistic(values, np.ascontiguousarray(centers), pairs, float(power), cutoff)
        query_ns = self._count * column_ns(d, k)
        segments = count_segments(size, query_ns, len(values))
        if size > 1:  # queries take turns on a segment, which they find in cache if it is small
            cached = min(
                values.nbytes // _CACHED_BYTES, _PARTIAL_NUMBERS // (size * k), len(values)
            )
            segments = max(segments, cached)

        def task(out: Averages, start: int, stop: int) -> None:
            weights = aligned_zeros((TILE,))
            column_sums(self._columns, statistic, queries, weights, out, segments, start, stop)

        return run_segments(task, (segments, size, k), segments * size, size * query_ns, threads)

    def exponents(self, queries: Exponents, query: int = 0) -> Iterator[Array]:
        """Yield log w + ℓ(x) for one query, a batch of samples at a time."""
        tiles = len(self._columns.values)
        for first in range(0, tiles, _BATCH_TILES):
            out = np.empty((min(_BATCH_TILES, tiles - first), TILE))
            column_exponents(self._columns, queries, query, first, out)
            yield out.ravel()[: self._count - first * TILE]

    def largest(self, queries: Exponents, count: int, threads: int | None) -> Array:
        """Give the ``count`` largest log w + ℓ(x) for each query, in ascending order."""
        size, d = queries.anchor.shape
        out = np.empty((size, min(count, self._count)))

        def task(start: int, stop: int) -> None:
            for query in range(start, stop):
                kept = np.empty(0)
                for batch in self.exponents(queries, query):
                    kept = keep_largest(np.concatenate([kept, keep_largest(batch, count)]), count)
                out[query] = np.sort(kept)

        run(task, size, self._count * column_ns(d, 20), threads)
        return out

    def best(self, queries: Exponents, threads: int | None) -> tuple[Array, Array]:
        """Give the largest ℓ(x) for each query, and the row that has it."""
        size, d = queries.anchor.shape
        present = np.where(self._columns.log_weights > -np.inf, 0.0, -np.inf)
        best, rows = np.empty(size), np.zeros(size, np.int64)
        columns = Columns(self._columns.values, present)

        def task(start: int, stop: int) -> None:
            column_best(columns, queries, aligned_zeros((TILE,)), best, rows, start, stop)

        run(task, size, self._count * column_ns(d, 0), threads)
        return best, rows
