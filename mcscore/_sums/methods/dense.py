"""Packs samples for the dense kernel, and runs it."""

import math
from functools import cached_property, partial

import numpy as np

from ..._kernels.score.dense import HALF_SQUARE, LOG_WEIGHT, POINT, Packed, dense_sums, workspace
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.exp import LOG2_E
from ..._runtime.types import Array
from ..._runtime.vector import lanes_for
from .choice import dense_ns, float64_wins
from .tasks import count_segments, run_segments

# A tile is read twice for each block, so it should stay in the second cache.
_TILE_BYTES = 256 * 1024
# Longer tiles push their weights out of the first cache; shorter ones pay more to add up.
_LONGEST_TILE, _SHORTEST_TILE = 128, 64
# Blocks that share a tile, once rows are so wide that fetching them costs as much as using them.
_WIDE, _TOGETHER = 32, 8
# Numbers packed at once, which bounds the temporary arrays.
_BATCH = 2**17


def cutoff_for(count: int, dtype: np.dtype) -> float:
    """Give the depth, in binary orders, below which all weights together are mere rounding."""
    # No sample is more than √N spreads from the mean.
    return 1.5 * math.log2(count) - math.log2(np.finfo(dtype).eps)


def _pack(
    table: Array, log_weights: Array, d: int, dtype: np.dtype, rtol: float, cutoff: float
) -> Packed:
    count, k = table.shape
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
    rows[count:, LOG_WEIGHT] = -np.inf
    with np.errstate(over="ignore"):
        rows[:count, LOG_WEIGHT] = log_weights * LOG2_E
    # The floor covers squares that underflow.
    radius = np.sqrt(squares.reshape(tiles, tile).max(axis=1)) + np.finfo(dtype).tiny ** 0.4
    return Packed(
        rows=rows,
        radius=radius.astype(np.float64),
        table=table,
        log_weights=log_weights,
        center=center,
        unit=unit,
        lanes=lanes_for(dtype.itemsize),
        rounding=float(np.finfo(dtype).eps) * (1 + math.sqrt(d) / 8),
        tolerance=rtol * LOG2_E,
        cutoff=cutoff,
    )


class Dense:
    """Every sample against every query."""

    def __init__(self, table: Array, log_weights: Array, d: int, dtype: np.dtype, rtol: float):
        self._pack = partial(
            _pack, table, log_weights, d, rtol=rtol, cutoff=cutoff_for(len(table), dtype)
        )
        self._packed = packed = self._pack(dtype)
        # A usual query's rounding error over the tolerance, for each unit of curvature.
        reach = float(np.median(packed.radius) * packed.unit[0])
        self._roughness = reach**2 * packed.rounding / rtol if dtype.itemsize == 4 else 0.0

    @cached_property
    def _in_float64(self) -> Packed:
        return self._pack(np.dtype(np.float64))

    def average(self, queries: Exponents, ess: bool, threads: int | None) -> Averages:
        """Average the values. The ESS comes free."""
        packed, (size, d) = self._packed, queries.anchor.shape
        if self._roughness and float64_wins(
            d, float(np.median(queries.curvature)) * self._roughness
        ):
            packed = self._in_float64
        count, k = packed.table.shape
        blocks = math.ceil(size / packed.lanes)
        block_ns = packed.lanes * count * dense_ns(d, k, packed.rows.itemsize)
        segments = count_segments(blocks, block_ns, len(packed.radius))

        def task(out: Averages, start: int, stop: int) -> None:
            memory = workspace(packed, d, min(stop - start, _TOGETHER) if d >= _WIDE else 1)
            dense_sums(packed, queries, memory, out, segments, start, stop)

        return run_segments(
            task, (segments, size, k), segments * blocks, blocks * block_ns, threads
        )
