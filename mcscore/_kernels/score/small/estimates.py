"""A whole small call in one kernel, since each step taken in Python would cost more than it."""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.exp import LOG2_E, exp2_above
from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import LANES, fma, full, lane_max, lane_sum, load, maximum, store

# The rows of a table of what is known of each coordinate: the samples' box and centre, and the
# tilt's anchor and slope.
LOW, HIGH, CENTER, ANCHOR, SLOPE = range(5)
# A query this many noise deviations out, or a log total this large, needs the general way's care.
_FARTHEST, _LARGEST_LOG = 1e50, 1e4


class Small(NamedTuple):
    """A tilted model of a few samples."""

    columns: Array  # (d + 1, N rounded up): the coordinates, then log weights filled up with −inf
    facts: Array  # (5, d)
    curvature: float  # of the tilt
    log_total: float  # under it


@kernel
def small_estimates(
    model: Small, u: Array, sigma: float, alpha: float, logs: Array, out: Array
) -> bool:
    """Give each query a row of ``out``: the denoised point, score, log density and ESS.

    Say whether all were ordinary enough. ``logs`` is working memory, as long as a column.
    """
    columns, d = model.columns, u.shape[1]
    for query in range(len(u)):
        level = _exponents(model, u[query], sigma, alpha, logs)
        tops = total = squares = full(logs, 0)
        tops -= np.inf
        for i in range(0, len(logs), LANES):
            tops = maximum(load(logs, i), tops)
        top = lane_max(tops)
        for i in range(0, len(logs), LANES):
            weight = exp2_above((load(logs, i) - top) * LOG2_E, -200)
            store(logs, i, weight)
            total, squares = total + weight, fma(weight, weight, squares)
        mass = lane_sum(total)
        for k in range(d):
            center, terms = model.facts[CENTER, k], full(logs, 0)
            for i in range(0, len(logs), LANES):
                terms = fma(load(columns, (k, i)) - center, load(logs, i), terms)
            out[query, k] = center + lane_sum(terms) / mass
            out[query, d + k] = (alpha * out[query, k] - u[query, k]) / sigma / sigma
        log_density = out[query, 2 * d] = top + math.log(mass) - model.log_total + level
        out[query, 2 * d + 1] = mass * mass / lane_sum(squares)
        if not (abs(level) < _FARTHEST**2 and abs(top) <= _LARGEST_LOG * max(abs(log_density), 1)):
            return False
    return True


@step
def _exponents(model: Small, u: Array, sigma: float, alpha: float, logs: Array) -> float:
    """Fill ``logs`` with log w + ℓ(x), from its peak in the box. Give what that leaves out."""
    columns, facts, s, gain = model.columns, model.facts, model.curvature, alpha / sigma
    source, curvature = columns[len(u)], gain * gain + s
    level = -len(u) * (math.log(sigma) + 0.5 * math.log(2 * math.pi))
    for k in range(len(u)):
        start, rise = facts[ANCHOR, k], facts[SLOPE, k]
        peak = start + (gain * (u[k] - alpha * start) / sigma + rise) / curvature
        peak = peak if peak > facts[LOW, k] else facts[LOW, k]  # also for 0/0
        anchor = peak if peak < facts[HIGH, k] else facts[HIGH, k]
        z, moved = (u[k] - alpha * anchor) / sigma, anchor - start
        level += moved * (rise - 0.5 * s * moved) - 0.5 * z * z
        slope = gain * z + (rise - s * moved)
        for i in range(0, len(logs), LANES):
            gap = load(columns, (k, i)) - anchor
            store(logs, i, fma(gap, fma(gap, -0.5 * curvature, slope), load(source, i)))
        source = logs
    return level
