"""A mixture's noised density and its derivative, for a block of queries, one to a lane.

Along a component's own axes, U has the variances α²·variance + σ². The score and the denoiser
follow from each other, but each way loses digits at one end of the range of σ. So a query sums
whichever one is safe to start from.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import (
    LANES,
    Vector,
    fma,
    full,
    lanes_above,
    load,
    maximum,
    minimum,
    store,
    where_positive,
)
from ..score.products import add_values, four_dots

# Components under 2^−_CUTOFF of the heaviest are mere rounding, even beside a far larger slope.
_CUTOFF = 120.0
# Axes taken back at once, so that a cache line of each stays in the first cache.
_AXES = 64
# A singular component under less noise than this has a score too large to hold.
LEAST_VARIANCE = 1e-200
# The rows of `Work.lanes`.
_SIGMA, _ALPHA, _QUIET, _LOGS, _PRODUCT = range(5)


class Components(NamedTuple):
    """A mixture, with each mean and variance along its component's own axes."""

    log_weights: Array  # (K,), normalised
    means: Array  # (K, d)
    variances: Array  # (K, d)


class Job(NamedTuple):
    """A mixture, and M queries."""

    components: Components
    axes: Array  # (K, d, even d): an axis in each row; or empty, for the coordinates' own
    u: Array  # (M, d)
    sigma: Array  # (M,)
    alpha: Array  # (M,)
    quiet: Array  # (M,): 1 to sum minus the score, and 0 to sum the denoiser
    # If all queries have one level, these hold the inverse variances and the log normalisers.
    precisions: Array  # (K, d), or empty
    heights: Array  # (K,)


class Work(NamedTuple):
    """One thread's working memory."""

    u: Array  # (d, LANES)
    terms: Array  # (d + 3, LANES): along one component's axes
    sums: Array  # (even d, LANES)
    lanes: Array  # (5, LANES)
    rows: Array  # (_AXES,): counting from 0


def workspace(d: int) -> Work:
    """Make working memory for d dimensions."""
    arrays = (aligned_zeros((rows, LANES)) for rows in (d, d + 3, d + d % 2, 5))
    return Work._make([*arrays, np.arange(_AXES)])


@kernel
def mixture_sums(
    job: Job, work: Work, means: Array, log_density: Array, start: int, stop: int
) -> None:
    """Fill ``means`` (M, d) and ``log_density``, less d·log √2π, for a range of blocks."""
    (count, d), sums, lanes = job.u.shape, work.sums, work.lanes
    for first in range(start * LANES, stop * LANES, LANES):
        for lane in range(LANES):
            query = min(first + lane, count - 1)
            lanes[_SIGMA, lane], lanes[_ALPHA, lane] = job.sigma[query], job.alpha[query]
            lanes[_QUIET, lane] = job.quiet[query]
            for j in range(d):
                work.u[j, lane], sums[j, lane] = job.u[query, j], 0.0
        peak, total = full(sums, -1e308), full(sums, 0)
        for k in range(len(job.components.log_weights)):
            _rotate(job.axes, k, work)
            log = _shared_level(job, k, work) if len(job.precisions) else _own_levels(job, k, work)
            log = maximum(log, -1e308)
            if lanes_above(log, peak):
                decay = exp2_above(minimum(peak - log, 0) * LOG2_E, -_CUTOFF)
                peak, total = maximum(log, peak), total * decay
                for j in range(d):
                    store(sums, (j, 0), load(sums, (j, 0)) * decay)
            weight = exp2_above((log - peak) * LOG2_E, -_CUTOFF)
            if lanes_above(weight, 0):
                total += weight
                _add(job, k, weight, work)
        store(lanes, (_LOGS, 0), peak)
        store(lanes, (_PRODUCT, 0), total)
        for lane in range(min(LANES, count - first)):
            highest = lanes[_LOGS, lane] if lanes[_LOGS, lane] > -1e308 else -np.inf
            log_density[first + lane] = highest + math.log(lanes[_PRODUCT, lane])
            for j in range(d):
                means[first + lane, j] = sums[j, lane] / lanes[_PRODUCT, lane]


@step
def _rotate(axes: Array, k: int, work: Work) -> None:
    """Put u, along a component's axes, in the terms."""
    d, zero = len(work.u), full(work.u, 0)
    for j in range(0 if len(axes) else d):
        store(work.terms, (j, 0), load(work.u, (j, 0)))
    for j in range(0, d if len(axes) else 0, 4):
        rows = j, min(j + 1, d - 1), min(j + 2, d - 1), min(j + 3, d - 1)
        a, b, c, e = four_dots(axes[k], rows, 0, work.u, d, (zero, zero, zero, zero))
        store(work.terms, (j, 0), a)
        store(work.terms, (j + 1, 0), b)
        store(work.terms, (j + 2, 0), c)
        store(work.terms, (j + 3, 0), e)


@step
def _shared_level(job: Job, k: int, work: Work) -> Vector:
    """Turn the terms into minus the component's score, and give its log weight."""
    alpha, squares = job.alpha[0], full(work.u, 0)
    for j in range(len(work.u)):
        gap = load(work.terms, (j, 0)) - alpha * job.components.means[k, j]
        pull = gap * job.precisions[k, j]
        store(work.terms, (j, 0), pull)
        squares = fma(gap, pull, squares)
    return fma(squares, -0.5, job.heights[k])


@step
def _own_levels(job: Job, k: int, work: Work) -> Vector:
    """As `_shared_level`. The variances are multiplied together, to take few logarithms."""
    sigma, alpha = load(work.lanes, (_SIGMA, 0)), load(work.lanes, (_ALPHA, 0))
    squares, product = full(sigma, 0), full(sigma, 1)
    for j in range(len(work.u)):
        variance = job.components.variances[k, j]
        noised = maximum(fma(alpha * alpha, variance, sigma * sigma), LEAST_VARIANCE)
        gap = load(work.terms, (j, 0)) - alpha * job.components.means[k, j]
        pull = gap / noised
        store(work.terms, (j, 0), pull)
        squares = fma(gap, pull, squares)
        if lanes_above(product * noised, 1e290) or lanes_above(1e-290 - product * noised, 0):
            squares, product = squares + _log(product, work.lanes), full(sigma, 1)
        product *= noised
    return fma(squares + _log(product, work.lanes), -0.5, job.components.log_weights[k])


@step
def _log(values: Vector, lanes: Array) -> Vector:
    store(lanes, (_PRODUCT, 0), values)
    for lane in range(LANES):
        lanes[_LOGS, lane] = math.log(lanes[_PRODUCT, lane])
    return load(lanes, (_LOGS, 0))


@step
def _add(job: Job, k: int, weight: Vector, work: Work) -> None:
    """Add a component's weighted term to the sums, back along the coordinates' axes."""
    d, quiet, alpha = len(work.u), load(work.lanes, (_QUIET, 0)), load(work.lanes, (_ALPHA, 0))
    any_loud = lanes_above(1 - quiet, 0) != 0
    for j in range(d):
        term = load(work.terms, (j, 0))
        if any_loud:
            moved = term * (alpha * job.components.variances[k, j])
            term = where_positive(quiet, term, moved + job.components.means[k, j])
        store(work.terms, (j, 0), where_positive(weight, term * weight, 0))
    for j in range(0 if len(job.axes) else d):
        store(work.sums, (j, 0), load(work.sums, (j, 0)) + load(work.terms, (j, 0)))
    for j in range(0, d if len(job.axes) else 0, _AXES):
        add_values(work.sums, work.terms[j:], work.rows, min(_AXES, d - j), job.axes[k, j:], 0)
