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
from .scan import rounding_cutoff, tolerable_cutoff
from .sweep import PRODUCT_NS, Sweep, factor_ns
from .tasks import count_segments, run_segments

# The tilts' factors that are held at once: 6 MB.
_SLAB_NUMBERS = 3 * 2**18
# Past this share of entries that underflow float32, float64 costs less than redoing them.
_MOST_REDONE = 0.1


class Factored(Sweep):
    """A weight is a point's factor times a tilt's. It hands back the products that underflow."""

    name = "factored"

    def cost(self) -> float:
        return self.call.size * self.store.count * self._pair_ns(self.dtype)

    def _pair_ns(self, dtype: np.dtype) -> float:
        """Estimate one sample at one point. It is timed under 32 tilts, at d = 4 to 64."""
        products = (self.count + -self.count % ROWS + 1) * (self.width + 2) * dtype.itemsize / 8
        factors = 1 + max(self.count, 12) / self.call.size
        return factor_ns(self.store.d) * factors + PRODUCT_NS * products

    def averages(self) -> tuple[Averages, Array]:
        # Against a larger total, all the dropped weights together are within the tolerance.
        cutoff = rounding_cutoff if self.settings.dtype.itemsize == 8 else tolerable_cutoff
        depth, dtype = cutoff(self.store, self.settings), self.dtype
        while True:
            found, peaks = self._sweep(dtype)
            underflowed = found.log_total <= (peaks + depth - CUTOFFS[dtype.itemsize]) * LN_2
            if dtype.itemsize == 8 or underflowed.mean() <= _MOST_REDONE:
                return found, underflowed
            dtype = np.dtype(np.float64)

    def _sweep(self, dtype: np.dtype) -> tuple[Averages, Array]:
        """Also give log₂ of the largest weight that each entry could have."""
        store, count = self.store, self.count
        blocks, cutoff = math.ceil(count / LANES), CUTOFFS[dtype.itemsize]
        # Short slabs keep tasks short, without the room that more segments' results would take.
        row_ns = LANES * self._pair_ns(np.dtype(float))
        longest = max(int(LONGEST_TASK_NS / row_ns), tile_length(store.k))
        found, peaks = None, np.array(-np.inf)
        for rows in even_slices(store.count, min(longest, _SLAB_NUMBERS // (blocks * LANES))):
            logs = self.logs(rows)
            factors = aligned_zeros((blocks, len(logs), LANES))
            for tilt in range(0 if self.request.ratios is None else count):
                factors[tilt // LANES, :, tilt % LANES] = self.ratio(tilt, rows)
            slab = Slab(store.samples, rows.start, logs, factors, np.empty(blocks * LANES), cutoff)
            block_ns = LANES * len(logs) * factor_ns(store.d)
            run(partial(_fill_factors, slab, self.tilts), blocks, block_ns, self.threads)
            part, part_peaks = self._sweep_slab(slab, dtype)
            found = part if found is None else merge(stack([found, part]))
            peaks = np.maximum(peaks, part_peaks)
        assert found is not None
        return found, peaks

    def _sweep_slab(self, slab: Slab, dtype: np.dtype) -> tuple[Averages, Array]:
        (size, d), k, tilts, points = (
            self.queries.anchor.shape,
            self.store.k,
            self.count,
            self.points,
        )
        count, lanes = len(slab.log_weights), lanes_for(dtype.itemsize)
        blocks, block_ns = math.ceil(size / lanes), lanes * count * self._pair_ns(dtype)
        # A block under many tilts has large partial sums, so it is cut less finely.
        segments = count_segments(
            2 * blocks, block_ns / 4, math.ceil(count / tile_length(k)), tilts * size * self.width
        )
        peaks = np.empty((segments, size))

        def task(out: Averages, start: int, stop: int) -> None:
            work = workspace(d, k, self.width, tilts, dtype)
            factored_sums(slab, points, peaks, work, out, segments, start, stop)

        shape = segments, tilts * size, self.width, 0
        found = run_segments(task, shape, segments * blocks, blocks * block_ns, self.threads)
        return found, np.add.outer(slab.peaks[:tilts], peaks.max(axis=0)).ravel()


def _fill_factors(slab: Slab, tilts: Exponents, start: int, stop: int) -> None:
    d, k = tilts.anchor.shape[1], len(slab.samples.center)
    work = aligned_zeros((2 * d + 1, LANES)), np.empty((tile_length(k), k))
    tilt_factors(slab, tilts, *work, start, stop)
