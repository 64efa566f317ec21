"""Packs samples for the dense kernel, and runs it."""

import math
from functools import partial

import numpy as np

from ..._kernels.score.dense import HALF_SQUARE, POINT, Packed, dense_sums, workspace
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.exp import LOG2_E
from ..._runtime.types import Array
from ..._runtime.vector import lanes_for
from ..store import SampleStore, Weights
from .columns import ByColumn
from .method import Method, Problem
from .tasks import FEWEST_IN_LANES, count_segments, run_segments

# A tile is read twice for each block, so it should stay in the second cache.
_TILE_BYTES = 256 * 1024
# Longer tiles push their weights out of the first cache; shorter ones pay more to add up.
_LONGEST_TILE, _SHORTEST_TILE = 128, 64
# Blocks that share a tile, once rows are so wide that fetching them costs as much as using them.
_WIDE, _TOGETHER = 32, 8
# Numbers packed at once, which bounds the temporary arrays.
_BATCH = 2**17
# Up to here, so many weights count that redoing them costs more than working in float64.
_FEW_DIMENSIONS = 8


def cutoff_for(count: int, dtype: np.dtype) -> float:
    """Give the depth, in binary orders, below which all weights together are mere rounding."""
    # No sample is more than √N spreads from the mean.
    return 1.5 * math.log2(count) - math.log2(np.finfo(dtype).eps)


def _pack(store: SampleStore, dtype: np.dtype, problem: Problem) -> Packed:
    """Lay the samples out, as yet with no weights."""
    table, count, d, k = store.table, store.count, store.d, store.k
    width = POINT + k + k % 2
    fitting = _TILE_BYTES // (width * dtype.itemsize) // 4 * 4
    tile = min(max(fitting, _SHORTEST_TILE), _LONGEST_TILE)
    tiles = math.ceil(count / tile)
    center = table.mean(axis=0)
    reach = np.maximum(table.max(axis=0) - center, center - table.min(axis=0))
    reach[:d] = reach[:d].max()
    unit = np.ldexp(1.0, np.frexp(reach)[1])

    rows = np.zeros((tiles * tile, width), dtype)
    squares = np.zeros(len(rows))
    batch = max(1, _BATCH // k)
    for start in range(0, count, batch):
        part = slice(start, min(start + batch, count))
        scaled = (table[part] - center) / unit
        rows[part, POINT : POINT + k] = scaled
        squares[part] = np.einsum("ij,ij->i", scaled[:, :d], scaled[:, :d])
    rows[:, HALF_SQUARE] = -0.5 * squares
    # The floor covers squares that underflow.
    radius = np.sqrt(squares.reshape(tiles, tile).max(axis=1)) + np.finfo(dtype).tiny ** 0.4
    return Packed(
        rows=rows,
        radius=radius.astype(np.float64),
        table=table,
        log_weights=np.empty(0),
        bias=np.empty(0),
        center=center,
        unit=unit,
        lanes=lanes_for(dtype.itemsize),
        rounding=float(np.finfo(dtype).eps) * (1 + math.sqrt(d) / 8),
        tolerance=problem.rtol * LOG2_E,
        cutoff=cutoff_for(count, problem.dtype),
    )


def _bias(dtype: np.dtype, logs: Array) -> Array:
    """Give log₂ w, with room after it for the rest of any tile."""
    with np.errstate(over="ignore"):
        return np.pad(logs * LOG2_E, (0, _LONGEST_TILE), constant_values=-np.inf).astype(dtype)


def _pair_ns(d: int, k: int, itemsize: int) -> float:
    return (0.75 + 0.048 * (d + k)) * itemsize / 8


class Dense(Method):
    """Every sample against every query."""

    name = "dense"

    @staticmethod
    def suits(problem: Problem) -> bool:
        return True

    def prepare(self, weights: Weights, threads: int | None) -> None:
        self._packed(weights, self.problem.dtype)

    def query_ns(self) -> float:
        return self.store.count * _pair_ns(self.store.d, self.store.k, self.problem.dtype.itemsize)

    def _packed(self, weights: Weights, dtype: np.dtype) -> Packed:
        key = _pack, dtype
        packed = self.store.layouts.once(key, lambda: _pack(self.store, dtype, self.problem))
        return packed._replace(
            log_weights=weights.logs, bias=weights.derived(key, partial(_bias, dtype))
        )

    def _needs_float64(self, packed: Packed, queries: Exponents) -> bool:
        """Say whether a usual query's rounding in float32 would pass the tolerance."""
        if packed.rows.itemsize == 8 or self.store.d > _FEW_DIMENSIONS:
            return False
        reach = self.store.layouts.once("reach", lambda: np.median(packed.radius) * packed.unit[0])
        return bool(np.median(queries.curvature) * (reach**2 * packed.rounding) > self.problem.rtol)

    def average(
        self, weights: Weights, queries: Exponents, ess: bool, threads: int | None
    ) -> Averages:
        """Average the values. The ESS comes free."""
        size, d = queries.anchor.shape
        if size < FEWEST_IN_LANES:
            cutoff = cutoff_for(self.store.count, self.problem.dtype)
            return ByColumn(self.store).moments(weights, queries, cutoff, threads)
        packed = self._packed(weights, self.problem.dtype)
        if self._needs_float64(packed, queries):
            packed = self._packed(weights, np.dtype(np.float64))
        count, k = packed.table.shape
        blocks = math.ceil(size / packed.lanes)
        block_ns = packed.lanes * count * _pair_ns(d, k, packed.rows.itemsize)
        segments = count_segments(blocks, block_ns, len(packed.radius))

        def task(out: Averages, start: int, stop: int) -> None:
            memory = workspace(packed, d, min(stop - start, _TOGETHER) if d >= _WIDE else 1)
            dense_sums(packed, queries, memory, out, segments, start, stop)

        return run_segments(
            task, (segments, size, k), segments * blocks, blocks * block_ns, threads
        )
