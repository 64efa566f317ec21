"""Weighs each query's draws, and sums what a regression on their gradients needs.

A draw's values are its offset x, and with gradients then h = −∇V + slope − curvature·x.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import (
    LANES,
    fma,
    full,
    lane_max,
    lane_sum,
    load,
    load_lanes,
    maximum,
    store,
)
from ..score.records import Exponents

# Draws this far apart are in one strand, and the strands' sums show the error.
STRANDS = 32
# Rows of draws are filled up to a multiple of this, which the strands and every vector divide.
PADDING = 96
# A draw under 2^−_CUTOFF of the heaviest has no weight, whatever its gradient is.
_CUTOFF = 80.0


class Moments(NamedTuple):
    """Of k values, for each of M queries. A query with no weight has an ESS of 0."""

    log_total: Array  # (M,)
    ess: Array  # (M,)
    mean: Array  # (M, k)
    covariance: Array  # (M, k, k)
    strands: Array  # (M, k, STRANDS): sums of share × (value − mean)


@kernel
def weigh(
    offsets: Array,
    logs: Array,
    gradients: Array,
    exponents: Exponents,
    table: Array,
    out: Moments,
    start: int,
    stop: int,
) -> None:
    """Fill the moments of queries ``start`` to ``stop``, which must be 0.

    ``logs`` (M, N) are −inf past the draws, and ``gradients`` (M, n, d) are ∇V. ``table`` is zeroed
    working memory of k + 4 rows of N.
    """
    k, d, size = out.mean.shape[1], gradients.shape[2], logs.shape[1]
    shares = table[k + 3]
    for q in range(start, stop):
        if not _normalize(logs[q], shares, out, q):
            continue
        for i in range(gradients.shape[1] if k > d else 0):
            for j in range(d):
                table[d + j, i] = gradients[q, i, j] if shares[i] > 0 else 0.0
        for j in range(d):
            for i in range(0, size, LANES):
                offset = load(offsets, (q, j, i))
                store(table, (j, i), offset)
                if k > d:
                    pull = fma(offset, -exponents.curvature[q], exponents.slope[q, j])
                    store(table, (d + j, i), pull - load(table, (d + j, i)))
        for j in range(k):
            out.mean[q, j] = _center(table[j], shares, out.strands[q, j])
        _products(table, shares, out.covariance[q])


@step
def _normalize(logs: Array, shares: Array, out: Moments, q: int) -> bool:
    peaks = full(logs, -np.inf)
    for i in range(0, len(logs), LANES):
        peaks = maximum(load(logs, i), peaks)
    peak = lane_max(peaks)
    out.log_total[q] = peak
    if peak == -np.inf:
        return False
    totals = squares = full(logs, 0)
    for i in range(0, len(logs), LANES):
        weight = exp2_above((load(logs, i) - peak) * LOG2_E, -_CUTOFF)
        store(shares, i, weight)
        totals += weight
        squares = fma(weight, weight, squares)
    total = lane_sum(totals)
    for i in range(0, len(logs), LANES):
        store(shares, i, load(shares, i) * (1 / total))
    out.log_total[q] = peak + math.log(total)
    out.ess[q] = total * total / lane_sum(squares)
    return True


@step
def _center(row: Array, shares: Array, strands: Array) -> float:
    """Take a row's mean from it, sum each strand, and give the mean."""
    totals = full(row, 0)
    for i in range(0, len(row), LANES):
        totals = fma(load(shares, i), load(row, i), totals)
    mean, sums = lane_sum(totals), full(load_lanes(row, 0, STRANDS), 0)
    for i in range(0, len(row), STRANDS):
        gaps = load_lanes(row, i, STRANDS) - mean
        store(row, i, gaps)
        sums = fma(load_lanes(shares, i, STRANDS), gaps, sums)
    store(strands, 0, sums)
    return mean


@step
def _products(table: Array, shares: Array, out: Array) -> None:
    for row in range(len(out)):
        for first in range(0, row + 1, 4):
            a = b = c = d = full(table, 0)
            for i in range(0, len(shares), LANES):
                weighted = load(shares, i) * load(table, (row, i))
                a = fma(weighted, load(table, (first, i)), a)
                b = fma(weighted, load(table, (first + 1, i)), b)
                c = fma(weighted, load(table, (first + 2, i)), c)
                d = fma(weighted, load(table, (first + 3, i)), d)
            sums = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
            for j in range(min(4, row + 1 - first)):
                out[row, first + j] = out[first + j, row] = sums[j]
