"""Runs the dense kernels: every sample against every query."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._kernels.score.dense import wide
from ..._kernels.score.dense.block import CURVATURE, SLOPES, Job, workspace
from ..._kernels.score.dense.narrow import Packed, dense_sums
from ..._kernels.score.records import Averages, Statistic
from ..._runtime.exp import LOG2_E
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, usable_cores
from ..._runtime.types import Array
from ..._runtime.vector import lanes_for
from ..protocol import Settings
from ..store import BATCH_NUMBERS, SampleStore
from .route import NOTHING, Route
from .scan import statistic_for, usual_cutoff
from .tasks import count_segments, count_wide_segments, run_segments

# Longer tiles push their weights out of the first cache; shorter ones pay more to add up.
_TILE = wide.TILE
# Blocks that share a tile, once rows are so long that fetching them costs as much as using them.
_LONG_ROWS, _TOGETHER = 32, 8
# The most blocks that share the packing of a wide tile. Their exponents fit the second cache.
_WIDE_TOGETHER = 24
# Up to here, so many weights count that redoing them costs more than working in float64.
_FEW_DIMENSIONS = 8
# Where an outlier makes the bulk's y smaller than this, their products underflow float32.
_LEAST_SINGLE_SPREAD = 1e-8
# Idle lanes cost as much as busy ones. Costs count AVX2's, so that every machine chooses alike.
_BLOCK_BYTES = 96
# Packing wide samples, in blocks of queries: timed by one block against twenty, at d = 784.
_PACKING_BLOCKS = 0.5


def dense_ns(store: SampleStore, dtype: np.dtype, queries: Any) -> Any:
    """Estimate the cost of a call with a number of queries, or with each of an array."""
    blocks = -(-queries * dtype.itemsize // _BLOCK_BYTES) + _PACKING_BLOCKS * store.wide
    return blocks * _BLOCK_BYTES / dtype.itemsize * _query_ns(store, dtype)


def _query_ns(store: SampleStore, dtype: np.dtype) -> float:
    """It is timed in full blocks, at high noise and d = 2 to 784."""
    return store.count * (0.75 + 0.048 * (store.d + store.k)) * dtype.itemsize / 8


class Dense(Route):
    """Every sample against every query, by matrix products."""

    name = "dense"

    def refusal(self) -> str | None:
        return "drops light samples" if self.request.exact else None

    def cost(self) -> float:
        return dense_ns(self.store, self.settings.dtype, self.call.size)

    def run(self) -> tuple[Averages, Array]:
        store, weights, dtype = self.store, self.weights, self._working_type()
        statistic = statistic_for(store, self.request, usual_cutoff(store, self.settings))
        bias = weights.derived((Dense, dtype), partial(_bias, dtype))
        tolerance = self.settings.rtol * LOG2_E
        job = partial(Job, store.samples, weights.logs, bias, self.queries, statistic, tolerance)
        return (self._run_wide if store.wide else self._run_narrow)(job, dtype, statistic), NOTHING

    def _working_type(self) -> np.dtype:
        """Choose float64 in few dimensions, if a usual query would be too rough in float32."""
        dtype = product_type(self.store, self.settings)
        if dtype.itemsize == 8 or self.store.d > _FEW_DIMENSIONS or self.store.wide:
            return dtype
        packed = self._packed(dtype)
        radius = self.store.point_layouts.once("radius", lambda: np.median(packed.radius))
        size = float(np.median(self.queries.curvature)) * float(radius * self.store.unit[0]) ** 2
        rough = size * packed.rounding * float(np.finfo(dtype).eps) > self.settings.rtol
        return np.dtype(np.float64) if rough else dtype

    def _packed(self, dtype: np.dtype) -> Packed:
        return self.store.layouts.once((Dense, dtype), lambda: _pack(self.store, dtype))

    def _run_narrow(self, job: partial[Job], dtype: np.dtype, statistic: Statistic) -> Averages:
        d, k, size, top = self.store.d, self.store.k, self.call.size, self.request.top
        packed, lanes = self._packed(dtype), lanes_for(dtype.itemsize)
        blocks, block_ns = math.ceil(size / lanes), lanes * _query_ns(self.store, dtype)
        segments = count_segments(blocks, block_ns, len(packed.rows), size * (k + top))

        def task(out: Averages, start: int, stop: int) -> None:
            together = min(stop - start, _TOGETHER) if d >= _LONG_ROWS else 1
            work = workspace(d, k, _TILE, dtype, together, statistic)
            dense_sums(job(out), packed, work, job(out).extras, segments, start, stop)

        shape = segments, size, k, top
        return run_segments(task, shape, segments * blocks, blocks * block_ns, self.threads)

    def _run_wide(self, job: partial[Job], dtype: np.dtype, statistic: Statistic) -> Averages:
        d, k, size, top = self.store.d, self.store.k, self.call.size, self.request.top
        lanes, threads = lanes_for(dtype.itemsize), self.threads or usable_cores()
        tiles, blocks = math.ceil(self.store.count / _TILE), math.ceil(size / lanes)
        work_ns = blocks * lanes * _query_ns(self.store, dtype)
        segments = count_wide_segments(work_ns, tiles, size * (k + top))
        groups = max(-(-blocks // _WIDE_TOGETHER), -(-threads // segments))
        together = math.ceil(blocks / groups)
        groups = math.ceil(blocks / together)
        longest = int(LONGEST_TASK_NS / (work_ns / tiles / groups))

        def task(out: Averages, start: int, stop: int) -> Iterator[None]:
            blocks = together if stop else 0
            work = workspace(d, k, _TILE, dtype, blocks, statistic)
            kernel = partial(
                wide.wide_sums, job(out), wide.panels_for(k, dtype, blocks), work, job(out).extras
            )
            if not stop:
                kernel(0, 0, (0, 0), (0, 0))
            for segment, group in (divmod(task, groups) for task in range(start, stop)):
                span = segment * tiles // segments, (segment + 1) * tiles // segments
                for part in even_slices(span[1] - span[0], longest):
                    some = span[0] + part.start, span[0] + part.stop
                    yield kernel(group * together * lanes, segment * size, span, some)

        return run_segments(task, (segments, size, k, top), segments * groups, work_ns, threads)


def product_type(store: SampleStore, settings: Settings) -> np.dtype:
    """Give the type for matrix products of the samples."""
    return (
        settings.dtype
        if store.relative_spread.min() >= _LEAST_SINGLE_SPREAD
        else np.dtype(np.float64)
    )


def _pack(store: SampleStore, dtype: np.dtype) -> Packed:
    d, k, tiles = store.d, store.k, math.ceil(store.count / _TILE)
    rows, squares = np.zeros((tiles * _TILE, SLOPES + k + k % 2), dtype), np.zeros(tiles * _TILE)
    for part in even_slices(store.count, BATCH_NUMBERS // k):
        y = (store.samples.table[part] - store.center) / store.unit
        rows[part, SLOPES : SLOPES + k] = y
        squares[part] = np.einsum("ij,ij->i", y[:, :d], y[:, :d])
    rows[:, CURVATURE] = -0.5 * squares
    # The floor covers squares that underflow.
    radius = np.sqrt(squares.reshape(tiles, _TILE).max(axis=1)) + float(np.finfo(dtype).tiny) ** 0.4
    return Packed(rows.reshape(tiles, _TILE, -1), radius, 1 + math.sqrt(d) / 8)


def _bias(dtype: np.dtype, logs: Array) -> Array:
    """Give log₂ w, with room after it for the rest of the last tile."""
    with np.errstate(over="ignore"):
        return np.pad(logs * LOG2_E, (0, _TILE), constant_values=-np.inf).astype(dtype)
