"""Turns a block's exponents for a tile into weights.

Exponents come from the expanded form θ·y − λ|y|²/2, which is a matrix product. Where its
rounding error could pass the tolerance, the samples heavy enough for that to matter are redone
from differences in float64. Exponents are in base 2, and no lane's result depends on another.
"""

import math

import numpy as np

from ...._runtime.exp import LOG2_E, exp2_above
from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import (
    Vector,
    add_to,
    fma,
    full,
    lanes_above,
    load,
    lowest_bit,
    maximum,
    store,
    where_positive,
)
from ..heap import offer
from ..products import SQUARES, TOTAL, four_dots
from ..samples import exponent_at, values_at
from ..tally import excluded, group_at
from .block import (
    LOGS,
    NEW_PEAK,
    OFFSET,
    PEAK,
    PROJECTED,
    REST,
    SCRATCH,
    SHIFT,
    TOP,
    Extras,
    Job,
    Work,
)

# After a search for rows to drop that found few, this many tiles go without one.
_REST_TILES = 7
# Rescaling a lane's sums is slow, so it waits until weights are this many binary orders above 1.
_HEADROOM = 5
# An exponent with more error than this says too little to keep, even for a light sample.
_USABLE_ERROR = 2.0**-8


@step
def weigh_tile(
    job: Job,
    work: Work,
    extras: Extras,
    b: int,
    first: int,
    base: int,
    position: int,
    top: Vector,
    error: Vector,
    rounding: float,
) -> int:
    """Turn the exponents of the tile at ``position`` into weights, and count the rows kept.

    ``top`` is each lane's largest exponent, and ``error`` their usual rounding error, in epsilons.
    That grows by ``rounding`` times the size of those that count.
    """
    weights, state, peaks = work.weights[b], work.state[b], work.peaks[b]
    cutoff, shift = job.statistic.cutoff, load(state, (SHIFT, 0))
    if extras is not None and len(job.statistic.exclude):
        top = _leave_out(job, weights, first, position)
    epsilon = 2.0**-52 if weights.itemsize == 8 else 2.0**-23
    error = fma(abs(maximum(top, shift)), rounding, error) * epsilon
    margin = error * (8 * math.sqrt(work.theta.shape[1]))  # from a usual error to the worst
    if extras is not None and job.out.top_logs.shape[1]:
        _rank(job, work, b, first, base, position, margin)
    # Comparisons are by difference, so that overflow gives NaN, which counts as above.
    live = lanes_above(top + margin - shift, -cutoff)
    if live == 0:
        return 0

    rough = lanes_above(error, job.tolerance) & live
    rising = lanes_above(top, shift + _HEADROOM) & live & ~rough
    store(state, (TOP, 0), top)
    while rising:
        lane = lowest_bit(rising)
        rising &= rising - 1
        _raise_peak(peaks, work.sums[b], lane, state[TOP, lane] - peaks[OFFSET, lane])
        state[SHIFT, lane] = state[TOP, lane]
    shift = load(state, (SHIFT, 0))
    if rough:
        best = maximum(top - margin, shift) - margin
        _refine(job, work, b, first, position, rough, error, best)
        shift = where_positive(job.tolerance - error, shift, 0)

    # Looking for rows to drop takes time, so after finding few it rests for some tiles.
    sift = rough != 0 or state[REST, 0] <= 0
    count = _sift(weights, work.kept[b], shift, cutoff, sift)
    many = 16 * count > 15 * len(weights)
    state[REST, 0] = _REST_TILES if sift and many else state[REST, 0] - 1
    kept = work.kept[b]
    if extras is not None and job.statistic.entropy:
        logs = full(weights, 0)
        for i in range(count):
            log = maximum(load(weights, (kept[i], 0)) - shift, -cutoff)
            logs = fma(exp2_above(log, -cutoff), log, logs)
        add_to(peaks, (LOGS, 0), logs)
    for i in range(count):
        store(weights, (i, 0), exp2_above(load(weights, (kept[i], 0)) - shift, -cutoff))
    return count


@step
def _sift(exponents: Array, kept: Array, shift: Vector, cutoff: float, sift: bool) -> int:
    """List the rows that have weight in any lane, or unless ``sift`` all of them."""
    count = 0
    for i in range(len(exponents)):
        kept[count] = i
        count += not sift or lanes_above(load(exponents, (i, 0)) - shift, -cutoff) != 0
    return count


@step
def _leave_out(job: Job, exponents: Array, first: int, position: int) -> Vector:
    """Remove each lane's excluded samples, and give its largest exponent without those."""
    groups = job.statistic.groups
    for lane in range(exponents.shape[1]):
        group = excluded(job.statistic, min(first + lane, len(job.queries.curvature) - 1))
        if len(groups):
            for i in range(len(exponents)):
                if groups[position + i] == group:
                    exponents[i, lane] = -np.inf
        elif 0 <= group - position < len(exponents):
            exponents[group - position, lane] = -np.inf
    top = full(exponents, -np.inf)
    for i in range(len(exponents)):
        top = maximum(load(exponents, (i, 0)), top)
    return top


@step
def _rank(
    job: Job, work: Work, b: int, first: int, base: int, position: int, margin: Vector
) -> None:
    """Offer each query's heap the samples that could get into it."""
    exponents, state, out = work.weights[b], work.state[b], job.out
    used = min(exponents.shape[1], len(job.queries.curvature) - first)
    for lane in range(used):
        least = out.top_logs[base + first + lane, 0] * LOG2_E
        state[SCRATCH, lane] = least + work.peaks[b, OFFSET, lane]
    floor = load(state, (SCRATCH, 0))
    floor -= fma(abs(floor), 1e-6, margin) + 1e-30  # so that a tie is above it
    for i in range(min(len(exponents), len(job.log_weights) - position)):
        wanted = lanes_above(load(exponents, (i, 0)) - floor, 0) & (1 << used) - 1
        while wanted:
            query = first + lowest_bit(wanted)
            wanted &= wanted - 1
            log = _exact_exponent(job, position + i, query, work.spare)
            offer(out.top_logs[base + query], out.top_rows[base + query], log, position + i)


@step
def _raise_peak(peaks: Array, sums: Array, lane: int, peak: float) -> None:
    """Make one lane's sums relative to a new largest exponent."""
    drop = max(min(peaks[PEAK, lane] - peak, 0.0), -2e3)
    decay = 2.0**drop
    peaks[PEAK, lane] = peak
    peaks[LOGS, lane] = (peaks[LOGS, lane] + drop * sums[TOTAL, lane]) * decay
    peaks[PROJECTED, lane] *= decay
    for k in range(len(sums)):
        sums[k, lane] *= decay
    sums[SQUARES, lane] *= decay


@step
def _refine(
    job: Job, work: Work, b: int, first: int, position: int, rough: int, error: Vector, best: Vector
) -> None:
    """In the ``rough`` lanes, redo the exponents whose error matters beside ``best``.

    They are left with the peak already subtracted, since the packed type cannot hold it.
    """
    weights, state, peaks = work.weights[b], work.state[b], work.peaks[b]
    lanes, last = weights.shape[1], len(job.queries.curvature) - 1
    most = job.statistic.cutoff - 8
    store(state, (SCRATCH, 0), error)
    for lane in range(lanes):
        peaks[NEW_PEAK, lane] = peaks[PEAK, lane]
        # Dropping a weight is an error of 1, so a smaller error is as harmless higher up.
        size = state[SCRATCH, lane]
        state[SCRATCH, lane] = min(-math.log2(size), most) if size < _USABLE_ERROR else 0.0
    raised = load(state, (SCRATCH, 0))
    floor, found = best - job.statistic.cutoff + raised, 0
    for i in range(min(len(weights), len(job.log_weights) - position)):
        wanted = lanes_above(load(weights, (i, 0)) - floor, 0) & rough
        while wanted:
            lane = lowest_bit(wanted)
            wanted &= wanted - 1
            exact = LOG2_E * _exact_exponent(job, position + i, min(first + lane, last), work.spare)
            peaks[NEW_PEAK, lane] = max(peaks[NEW_PEAK, lane], exact)
            work.exact[found], work.places[found] = exact, i << 6 | lane
            found += 1
    for lane in range(lanes):
        if peaks[NEW_PEAK, lane] > peaks[PEAK, lane]:
            _raise_peak(peaks, work.sums[b], lane, peaks[NEW_PEAK, lane])
            state[SHIFT, lane] = peaks[PEAK, lane] + peaks[OFFSET, lane]
    sound, shift = job.tolerance - error, load(state, (SHIFT, 0))
    for i in range(len(weights)):
        exponents = load(weights, (i, 0))
        light = where_positive(raised, exponents - shift, -np.inf)
        store(weights, (i, 0), where_positive(sound, exponents, light))
    for j in range(found):
        i, lane = work.places[j] >> 6, work.places[j] & 63
        weights[i, lane] = work.exact[j] - peaks[PEAK, lane]


@step
def _exact_exponent(job: Job, position: int, query: int, spare: Array) -> float:
    """Give log w + ℓ(x), in natural logarithms."""
    log_weight = job.log_weights[position]
    if log_weight == -np.inf or group_at(job.statistic, position) == excluded(job.statistic, query):
        return -np.inf
    return log_weight + exponent_at(values_at(job.samples, position, spare), job.queries, query)


@step
def add_projections(
    work: Work, b: int, count: int, rows: Array, column: int, first: int, width: int
) -> None:
    """Multiply the kept ``rows[:, column:]`` by ``width`` of the direction, from ``first`` on."""
    directions, out, kept = work.directions[b], work.projections[b], work.kept[b]
    zero, offset, last = full(out, 0), load(directions, (len(directions) - 1, 0)), count - 1
    for i in range(0, count, 4):
        at = kept[i], kept[min(i + 1, last)], kept[min(i + 2, last)], kept[min(i + 3, last)]
        parts = four_dots(rows, at, column, directions[first:], width, (zero, zero, zero, zero))
        for j in range(4):
            store(out, (i + j, 0), parts[j] + (load(out, (i + j, 0)) if first else offset))


@step
def weigh_by_projections(work: Work, b: int, count: int) -> None:
    """Multiply the kept weights by their projections."""
    weights, total = work.weights[b], full(work.weights, 0)
    for i in range(count):
        weight = load(weights, (i, 0)) * load(work.projections, (b, i, 0))
        store(weights, (i, 0), weight)
        total += weight
    add_to(work.peaks[b], (PROJECTED, 0), total)
