"""A block of queries, one to a lane, as the dense kernels take it through tiles of samples."""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.exp import LN_2, LOG2_E
from ...._runtime.jit import step
from ...._runtime.memory import aligned_zeros
from ...._runtime.types import Array
from ...._runtime.vector import lanes_for
from ..heap import clear_top
from ..products import VALUES, write_totals
from ..records import Averages, Exponents, Statistic
from ..samples import Samples

# The rows of a block's θ: λ, which multiplies −|y|²/2, and then one for each coordinate.
CURVATURE, SLOPES = 0, 1
# A block's state in the packed type.
SHIFT = 0  # the largest expanded exponent so far, or a few binary orders less
NORM = 1  # |θ|
TOP = 2  # the largest in this tile
SCRATCH = 3
REST = 4  # in the first lane, the tiles until rows are next sifted
# Its state in float64.
PEAK = 0  # the same exponent, measured from the anchor
OFFSET = 1  # expanded exponents exceed those by this
NEW_PEAK = 2
LOGS = 3  # Σ r·log₂ r, for the entropy
PROJECTED = 4  # Σ r·(y − centre)·direction
LENGTH = 5  # what the direction was divided by

# True or None. Numba leaves out the code that an argument of None rules out.
Extras = bool | None


class Job(NamedTuple):
    """What is the same for every block and tile. ``out`` has a row for each segment and query."""

    samples: Samples
    log_weights: Array  # (N,)
    bias: Array  # log₂ w in the packed type, padded with −inf
    queries: Exponents
    statistic: Statistic
    tolerance: float  # the error allowed in an exponent
    out: Averages

    @property
    def extras(self) -> Extras:
        """Say whether the job needs more than plain means of all the samples."""
        wanted = self.statistic
        sizes = len(wanted.pairs), len(wanted.exclude), len(wanted.directions)
        return any(sizes) or wanted.entropy or self.out.top_logs.size > 0 or None


class Work(NamedTuple):
    """One thread's working memory, for a group of blocks that share each tile."""

    theta: Array  # (blocks, 1 + d, lanes)
    state: Array  # (blocks, 5, lanes)
    peaks: Array  # (blocks, 6, lanes)
    sums: Array  # (blocks, 2 + k, lanes)
    centers: Array  # (blocks, k, lanes): as y, if distances from them are wanted
    directions: Array  # (blocks, k + 1, lanes): if any, and then −direction·centre
    projections: Array  # (blocks, tile + 3, lanes): the kept rows' products with those
    weights: Array  # (blocks, tile, lanes): exponents, then weights
    kept: Array  # (blocks, tile + 1): the rows that have any weight, and last their count
    exact: Array  # (tile × lanes,): exponents redone from differences
    places: Array  # where those belong in `weights`
    spare: Array  # (k,)


def workspace(
    d: int, k: int, tile: int, dtype: np.dtype, blocks: int, statistic: Statistic
) -> Work:
    """Make working memory for k values in d dimensions."""
    lanes, even = lanes_for(dtype.itemsize), k + k % 2
    projected = len(statistic.directions) > 0
    centered = projected or len(statistic.pairs) > 0
    return Work(
        aligned_zeros((blocks, SLOPES + d, lanes), dtype),
        np.empty((blocks, 5, lanes), dtype),
        np.empty((blocks, 6, lanes)),
        aligned_zeros((blocks, VALUES + even, lanes)),
        np.zeros((blocks, even * centered, lanes), dtype),
        np.empty((blocks, (k + 1) * projected, lanes), dtype),
        np.empty((blocks, (tile + 3) * projected, lanes), dtype),
        aligned_zeros((blocks, tile, lanes), dtype),
        np.empty((blocks, tile + 1), np.int64),
        np.empty(tile * lanes),
        np.empty(tile * lanes, np.int64),
        np.empty(k),
    )


@step
def begin_block(job: Job, work: Work, extras: Extras, b: int, first: int, base: int) -> None:
    """Expand the exponents from query ``first`` on. Spare lanes repeat the last query.

    ``base`` is the segment's first row in ``out``.
    """
    queries, center, unit = job.queries, job.samples.center, job.samples.unit
    theta, state, peaks, sums = work.theta[b], work.state[b], work.peaks[b], work.sums[b]
    count, d = queries.anchor.shape
    for lane in range(theta.shape[1]):
        query = min(first + lane, count - 1)
        curvature = queries.curvature[query] * LOG2_E
        offset = square = 0.0
        for k in range(d):
            gap = queries.anchor[query, k] - center[k]
            slope = queries.slope[query, k] * LOG2_E
            offset += gap * (slope + 0.5 * curvature * gap)
            slope = (slope + curvature * gap) * unit[0]
            theta[SLOPES + k, lane] = slope
            square += slope * slope
        theta[CURVATURE, lane] = curvature * unit[0] * unit[0]
        state[SHIFT, lane] = peaks[PEAK, lane] = -np.inf
        state[NORM, lane], state[REST, lane] = math.sqrt(square), 0
        peaks[OFFSET, lane], peaks[LOGS, lane], peaks[PROJECTED, lane] = offset, 0.0, 0.0
        if extras is not None:
            for k in range(len(center) if work.centers.shape[1] else 0):
                work.centers[b, k, lane] = (job.statistic.centers[query, k] - center[k]) / unit[k]
            if len(job.statistic.directions):
                _set_direction(job.statistic.directions[query], unit, work, b, lane)
            clear_top(job.out, base + query)
    for k in range(len(sums)):
        for lane in range(sums.shape[1]):
            sums[k, lane] = 0.0


@step
def _set_direction(direction: Array, unit: Array, work: Work, b: int, lane: int) -> None:
    """Give a lane its direction for y, scaled so that the packed type can hold it."""
    length, offset = 1e-300, 0.0
    for k in range(len(unit)):
        length = max(abs(direction[k] * unit[k]), length)
    for k in range(len(unit)):
        work.directions[b, k, lane] = direction[k] * unit[k] / length
        offset -= work.directions[b, k, lane] * np.float64(work.centers[b, k, lane])
    work.directions[b, len(unit), lane], work.peaks[b, LENGTH, lane] = offset, length


@step
def finish_block(job: Job, work: Work, b: int, first: int, base: int) -> None:
    """Write a block's averages."""
    out, sums, center, unit = job.out, work.sums[b], job.samples.center, job.samples.unit
    squared, peaks = len(job.statistic.pairs) > 0, work.peaks[b]
    for lane in range(min(sums.shape[1], len(job.queries.curvature) - first)):
        at = base + first + lane
        total = write_totals(out, at, sums, lane, peaks[PEAK, lane], 1e-100)
        out.entropy[at] = math.log(total) - peaks[LOGS, lane] * LN_2 / total
        for k in range(len(center)):
            mean = sums[VALUES + k, lane] / total * unit[k]
            if len(job.statistic.directions):
                mean -= peaks[PROJECTED, lane] / total * work.centers[b, k, lane] * unit[k]
                out.mean[at, k] = mean * peaks[LENGTH, lane]
            else:
                out.mean[at, k] = mean * unit[k] if squared else center[k] + mean
