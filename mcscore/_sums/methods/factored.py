"""Runs the factored sweep."""

import math
from functools import partial

import numpy as np

from ..._kernels.score.factored import CUTOFF, TILE, Slab, factored_sums, tilt_factors, workspace
from ..._kernels.score.records import Averages, Exponents
from ..._runtime.exp import LN_2
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run
from ..._runtime.types import Array
from ..._runtime.vector import LANES
from ..averages import merge, stack
from ..store import SampleStore, Weights
from .tasks import FEWEST_IN_LANES, count_segments, run_segments

# The tilts' factors that are held at once: 6 MB.
_SLAB_NUMBERS = 3 * 2**18


def factored_ns(store: SampleStore, tilts: int, points: int) -> float:
    """Estimate the cost of one point under all the tilts."""
    if points < FEWEST_IN_LANES:
        return math.inf
    return store.count * _pair_ns(store.d, store.k, points, tilts)


def _pair_ns(d: int, k: int, points: int, tilts: int) -> float:
    return _factor_ns(d) * (1 + max(tilts, 12) / points) + tilts * 0.05 * (k + 2.5)


def _factor_ns(d: int) -> float:
    return 1.0 + 0.14 * d


def factored_sweep(
    store: SampleStore,
    weights: Weights,
    points: Exponents,
    tilts: Exponents,
    ratios: list[Array],
    threads: int | None,
) -> tuple[Averages, Array]:
    """Average for each tilt and point, tilt by tilt, and mark the entries that underflowed.

    ``ratios`` has each tilt's log ratio at every position, or is empty.
    """
    count, d = store.count, store.d
    blocks = math.ceil(len(tilts.curvature) / LANES)
    # Short slabs keep tasks short, without the room that more segments' results would take.
    row_ns = LANES * _pair_ns(d, store.k, len(points.curvature), len(tilts.curvature))
    longest = min(_SLAB_NUMBERS // (blocks * LANES), max(int(LONGEST_TASK_NS / row_ns), TILE))
    found, peaks = None, np.array(-np.inf)
    for rows in even_slices(count, longest):
        logs = weights.logs[rows]
        factors = aligned_zeros((blocks, len(logs), LANES))
        for tilt, ratio in enumerate(ratios):
            factors[tilt // LANES, :, tilt % LANES] = ratio[rows]
        flat = factors.reshape(blocks, -1)
        slab = Slab(store.samples, rows.start, logs, factors, flat, np.empty(blocks * LANES))
        run(partial(_fill_factors, slab, tilts), blocks, LANES * len(logs) * _factor_ns(d), threads)
        part, part_peaks = _sweep_slab(slab, points, len(tilts.curvature), threads)
        found = part if found is None else merge(stack([found, part]))
        peaks = np.maximum(peaks, part_peaks)
    assert found is not None
    # Against a larger total, all the dropped weights together are mere rounding.
    least = peaks * LN_2 + (1.5 * math.log(count) + (53 - CUTOFF) * LN_2)
    return found, found.log_total <= least


def _fill_factors(slab: Slab, tilts: Exponents, start: int, stop: int) -> None:
    work = workspace(tilts.anchor.shape[1], len(slab.samples.center), 0)
    tilt_factors(slab, tilts, work, start, stop)


def _sweep_slab(
    slab: Slab, points: Exponents, tilts: int, threads: int | None
) -> tuple[Averages, Array]:
    """Also give log₂ of the largest weight that each entry could have."""
    count, k, (size, d) = len(slab.log_weights), len(slab.samples.center), points.anchor.shape
    blocks, block_ns = math.ceil(size / LANES), LANES * count * _pair_ns(d, k, size, tilts)
    # A block under many tilts has large partial sums, so it is cut less finely than it might be.
    segments = count_segments(2 * blocks, block_ns / 4, math.ceil(count / TILE), tilts * size * k)
    peaks = np.empty((segments, size))

    def task(out: Averages, start: int, stop: int) -> None:
        factored_sums(slab, points, peaks, workspace(d, k, tilts), out, segments, start, stop)

    shape = segments, tilts * size, k, 0
    found = run_segments(task, shape, segments * blocks, blocks * block_ns, threads)
    return found, np.add.outer(slab.peaks[:tilts], peaks.max(axis=0)).ravel()
