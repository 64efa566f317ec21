"""One query's running sums, in float64 and from differences.

Samples come a tile at a time, one to a lane, or if they are wide a row at a time. The weighted
values add up in ``out.mean[at]``, and the rest in a ``tally`` of four numbers.
"""

import math

import numpy as np

from ..._runtime.exp import LN_2, LOG2_E, exp2_above
from ..._runtime.jit import step, view_step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, Vector, fma, full, lane_max, lane_sum, load, maximum, store
from .heap import TIE, clear_top, offer
from .records import Averages, Exponents, Statistic

# The largest log weight so far; then, relative to that, Σ r, Σ r² and Σ r·log r.
PEAK, _TOTAL, _SQUARES, _LOGS, TALLY_WIDTH = range(5)


@step
def begin(tally: Array, out: Averages, at: int) -> None:
    """Start from no samples."""
    tally[PEAK], tally[_TOTAL], tally[_SQUARES], tally[_LOGS] = -np.inf, 0.0, 0.0, 0.0
    for k in range(out.mean.shape[1]):
        out.mean[at, k] = 0.0
    clear_top(out, at)


@step
def finish(tally: Array, statistic: Statistic, query: int, out: Averages, at: int) -> None:
    """Turn sums into averages. With no weight, the log total is −inf and the rest is finite."""
    total, means = max(tally[_TOTAL], 1e-100), out.mean[at]
    out.log_total[at] = tally[PEAK] * statistic.power + math.log(total)
    out.ess[at] = total * total / max(tally[_SQUARES], 1e-200)
    out.entropy[at] = math.log(total) - tally[_LOGS] / total
    center, share = _center(statistic, query), 1 / total
    if len(statistic.pairs) or len(statistic.directions):
        for k in range(len(means)):
            means[k] *= share
    else:
        for k in range(len(means)):
            means[k] = center[k] + means[k] * share


@step
def excluded(statistic: Statistic, query: int) -> int:
    """Give the group that a query leaves out, or −1."""
    return statistic.exclude[query] if len(statistic.exclude) else -1


@step
def group_at(statistic: Statistic, position: int) -> int:
    """Give a sample's group."""
    return statistic.groups[position] if len(statistic.groups) else position


@step
def add_row(
    tally: Array, statistic: Statistic, query: int, log: float, x: Array, means: Array
) -> None:
    """Add the values ``x`` with a log weight. Any pairs are of each value with itself."""
    if not _counts(tally, statistic, log, means):
        return
    log, center = (log - tally[PEAK]) * statistic.power, _center(statistic, query)
    weight = math.exp(log)
    tally[_TOTAL] += weight
    tally[_SQUARES] += weight * weight
    tally[_LOGS] += weight * log
    if len(statistic.directions):
        weight *= _projection(x, center, statistic.directions[query])
    squared, whole = len(statistic.pairs) > 0, len(means) - len(means) % LANES
    for k in range(0, whole, LANES):
        gaps = load(x, k) - load(center, k)
        store(means, k, fma(gaps * gaps if squared else gaps, weight, load(means, k)))
    for k in range(whole, len(means)):
        gap = x[k] - center[k]
        means[k] += (gap * gap if squared else gap) * weight


@step
def _projection(x: Array, center: Array, direction: Array) -> float:
    terms, whole = full(x, 0), len(direction) - len(direction) % LANES
    for k in range(0, whole, LANES):
        terms = fma(load(x, k) - load(center, k), load(direction, k), terms)
    total = lane_sum(terms)
    for k in range(whole, len(direction)):
        total += (x[k] - center[k]) * direction[k]
    return total


@step
def tile_exponents(
    values: Array, log_weights: Array, queries: Exponents, query: int, logs: Array
) -> None:
    """Fill ``logs`` with log w + ℓ(x) for a tile of ``values``, shape (k, tile)."""
    bend, source = -0.5 * queries.curvature[query], log_weights
    for k in range(queries.anchor.shape[1]):
        anchor, slope = queries.anchor[query, k], queries.slope[query, k]
        for i in range(0, len(logs), LANES):
            gap = load(values, (k, i)) - anchor
            store(logs, i, fma(gap, fma(gap, bend, slope), load(source, i)))
        source = logs


@step
def add_tile(
    tally: Array,
    statistic: Statistic,
    query: int,
    logs: Array,
    values: Array,
    positions: Array,
    out: Averages,
    at: int,
) -> None:
    """Add a tile with the log weights ``logs``, which turn into weights."""
    left_out = excluded(statistic, query)
    if left_out >= 0:
        for i in range(len(logs)):
            if group_at(statistic, positions[i]) == left_out:
                logs[i] = -np.inf
    tops = full(logs, -np.inf)
    for i in range(0, len(logs), LANES):
        tops = maximum(load(logs, i), tops)
    top, means = lane_max(tops), out.mean[at]
    if out.top_logs.shape[1] and top >= out.top_logs[at, 0] - TIE * abs(out.top_logs[at, 0]):
        for i in range(len(logs)):
            offer(out.top_logs[at], out.top_rows[at], logs[i], positions[i])
    if not _counts(tally, statistic, top, means):
        return

    peak, to_base_2, floor = tally[PEAK], LOG2_E * statistic.power, -statistic.cutoff
    total = squares = surprise = full(logs, 0)
    if statistic.entropy:
        for i in range(0, len(logs), LANES):
            log = maximum((load(logs, i) - peak) * to_base_2, floor)
            surprise = fma(exp2_above(log, floor), log, surprise)
        tally[_LOGS] += lane_sum(surprise) * LN_2
    for i in range(0, len(logs), LANES):
        weight = exp2_above((load(logs, i) - peak) * to_base_2, floor)
        store(logs, i, weight)
        total += weight
        squares = fma(weight, weight, squares)
    tally[_TOTAL] += lane_sum(total)
    tally[_SQUARES] += lane_sum(squares)
    center = _center(statistic, query)
    if len(statistic.directions):
        _project_columns(values, center, statistic.directions[query], logs)
    _add_columns(values, center, statistic.pairs, logs, means)


@step
def _project_columns(values: Array, center: Array, direction: Array, weights: Array) -> None:
    for i in range(0, len(weights), LANES):
        terms = full(weights, 0)
        for k in range(len(direction)):
            terms = fma(load(values, (k, i)) - center[k], direction[k], terms)
        store(weights, i, load(weights, i) * terms)


@step
def _add_columns(values: Array, center: Array, pairs: Array, weights: Array, means: Array) -> None:
    for k in range(len(means)):
        terms = full(weights, 0)
        if len(pairs) == 0:
            middle = center[k]
            for i in range(0, len(weights), LANES):
                terms = fma(load(values, (k, i)) - middle, load(weights, i), terms)
        else:
            a, b = pairs[k, 0], pairs[k, 1]
            center_a, center_b = center[a], center[b]
            for i in range(0, len(weights), LANES):
                weighted = (load(values, (a, i)) - center_a) * load(weights, i)
                terms = fma(load(values, (b, i)) - center_b, weighted, terms)
        means[k] += lane_sum(terms)


@step
def _counts(tally: Array, statistic: Statistic, log: float, means: Array) -> bool:
    """Say whether a log weight is above the cutoff. If it is the largest, rescale the sums."""
    rise = (log - tally[PEAK]) * statistic.power
    if rise > 0:
        decay = math.exp(-rise)
        tally[_LOGS] = (tally[_LOGS] - min(rise, 1e3) * tally[_TOTAL]) * decay
        tally[PEAK] = log
        tally[_TOTAL] *= decay
        tally[_SQUARES] *= decay * decay
        for k in range(len(means)):
            means[k] *= decay
    return rise * LOG2_E > -statistic.cutoff


@view_step
def _center(statistic: Statistic, query: int) -> Array:
    return statistic.centers[query if len(statistic.centers) > 1 else 0]


@step
def softmax(logs: Array, first: int, cutoff: float, whole: Vector) -> tuple[Vector, Vector]:
    """Turn a vector of columns into shares of ``whole``. Give their largest, and their total."""
    peak, total = full(logs, -np.inf), full(logs, 0)
    for k in range(len(logs)):
        peak = maximum(load(logs, (k, first)), peak)
    for k in range(len(logs)):
        weight = exp2_above((load(logs, (k, first)) - peak) * LOG2_E, -cutoff)
        store(logs, (k, first), weight)
        total += weight
    share = whole / total
    for k in range(len(logs)):
        store(logs, (k, first), load(logs, (k, first)) * share)
    return peak, total
