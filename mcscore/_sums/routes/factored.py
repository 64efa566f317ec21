"""Runs the factored sweep."""

import math
from functools import partial

import numpy as np

from ..._kernels.score.factored.sums import (
    CUTOFFS,
    Slab,
    factored_sums,
    tile_length,
    tilt_factors,
    workspace,
)
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.blocks import ROWS
from ..._runtime.exp import LN_2
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run
from ..._runtime.types import Array
from ..._runtime.vector import LANES, lanes_for
from ..averages import merge, stack
from .dense import product_type
from .route import Call, Route
from .scan import rounding_cutoff, tolerable_cutoff
from .tasks import FEWEST_IN_LANES, count_segments, run_segments

# The tilts' factors that are held at once: 6 MB.
_SLAB_NUMBERS = 3 * 2**18
# Past this share of entries that underflow float32, float64 costs less than redoing them.
_MOST_REDONE = 0.1


def _pair_ns(d: int, k: int, points: int, tilts: int, dtype: np.dtype) -> float:
    """Estimate one sample at one point. It is timed under 32 tilts, at d = 4 to 64."""
    products = (tilts + -tilts % ROWS + 1) * (k + 2) * dtype.itemsize / 8
    return _factor_ns(d) * (1 + max(tilts, 12) / points) + 0.05 * products


def _factor_ns(d: int) -> float:
    return 1.0 + 0.14 * d


class Factored(Route):
    """A weight is a point's factor times a tilt's. It hands back the products that underflow."""

    name, sweeps = "factored", True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        assert call.tilts is not None
        self._tilts, self._shape = call.tilts, (call.size, len(call.tilts.curvature))
        self._dtype = product_type(self.store, self.settings)

    def refusal(self) -> str | None:
        return "has points in its lanes" if self.call.size < FEWEST_IN_LANES else None

    def cost(self) -> float:
        store = self.store
        return self.call.size * store.count * _pair_ns(store.d, store.k, *self._shape, self._dtype)

    def run(self) -> tuple[Averages, Array]:
        # Against a larger total, all the dropped weights together are within the tolerance.
        cutoff = rounding_cutoff if self.settings.dtype.itemsize == 8 else tolerable_cutoff
        depth, dtype = cutoff(self.store, self.settings), self._dtype
        while True:
            found, peaks = self._sweep(dtype)
            underflowed = found.log_total <= (peaks + depth - CUTOFFS[dtype.itemsize]) * LN_2
            if dtype.itemsize == 8 or underflowed.mean() <= _MOST_REDONE:
                return found, np.flatnonzero(underflowed)
            dtype = np.dtype(np.float64)

    def _sweep(self, dtype: np.dtype) -> tuple[Averages, Array]:
        """Also give log₂ of the largest weight that each entry could have."""
        store, count, ratios = self.store, self._shape[1], self.request.ratios
        blocks, cutoff = math.ceil(count / LANES), CUTOFFS[dtype.itemsize]
        # Short slabs keep tasks short, without the room that more segments' results would take.
        row_ns = LANES * _pair_ns(store.d, store.k, *self._shape, np.dtype(float))
        longest = max(int(LONGEST_TASK_NS / row_ns), tile_length(store.k))
        found, peaks = None, np.array(-np.inf)
        for rows in even_slices(store.count, min(longest, _SLAB_NUMBERS // (blocks * LANES))):
            logs = self.weights.logs[rows]
            factors = aligned_zeros((blocks, len(logs), LANES))
            for tilt, ratio in enumerate(() if ratios is None else ratios):
                factors[tilt // LANES, :, tilt % LANES] = self.call.shard.ratios[ratio, rows]
            slab = Slab(store.samples, rows.start, logs, factors, np.empty(blocks * LANES), cutoff)
            block_ns = LANES * len(logs) * _factor_ns(store.d)
            run(partial(_fill_factors, slab, self._tilts), blocks, block_ns, self.threads)
            part, part_peaks = _sweep_slab(slab, self.queries, count, dtype, self.threads)
            found = part if found is None else merge(stack([found, part]))
            peaks = np.maximum(peaks, part_peaks)
        assert found is not None
        return found, peaks


def _fill_factors(slab: Slab, tilts: Exponents, start: int, stop: int) -> None:
    d, k = tilts.anchor.shape[1], len(slab.samples.center)
    work = aligned_zeros((2 * d + 1, LANES)), np.empty((tile_length(k), k))
    tilt_factors(slab, tilts, *work, start, stop)


def _sweep_slab(
    slab: Slab, points: Exponents, tilts: int, dtype: np.dtype, threads: int | None
) -> tuple[Averages, Array]:
    count, k, (size, d) = len(slab.log_weights), len(slab.samples.center), points.anchor.shape
    lanes = lanes_for(dtype.itemsize)
    blocks, block_ns = math.ceil(size / lanes), lanes * count * _pair_ns(d, k, size, tilts, dtype)
    # A block under many tilts has large partial sums, so it is cut less finely than it might be.
    segments = count_segments(
        2 * blocks, block_ns / 4, math.ceil(count / tile_length(k)), tilts * size * k
    )
    peaks = np.empty((segments, size))

    def task(out: Averages, start: int, stop: int) -> None:
        factored_sums(
            slab, points, peaks, workspace(d, k, tilts, dtype), out, segments, start, stop
        )

    shape = segments, tilts * size, k, 0
    found = run_segments(task, shape, segments * blocks, blocks * block_ns, threads)
    return found, np.add.outer(slab.peaks[:tilts], peaks.max(axis=0)).ravel()
