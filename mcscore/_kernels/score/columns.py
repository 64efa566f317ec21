"""Kernels with samples in the lanes, for one query at a time, from differences in float64.

They serve calls with too few queries to fill a vector, and whatever needs second moments
or each sample's weight.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.exp import LN_2, LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, item, lane_max, lane_sum, load, maximum, store
from .records import Averages, Exponents

# A multiple of every vector width; long enough to hide the sum across lanes that ends a tile.
TILE = 384


class Columns(NamedTuple):
    """Samples in tiles, the last filled up with samples of no weight."""

    values: Array  # (tiles, k, TILE): the first d are the sample
    log_weights: Array  # (tiles, TILE)


class Statistic(NamedTuple):
    """What to average: ``values``, or products of their distances from ``centers``."""

    values: Array  # (tiles, k, TILE)
    centers: Array  # (M, k)
    pairs: Array  # (P, 2): the columns to multiply, or empty for the values themselves
    power: float  # 2 to average with squared weights
    cutoff: float  # weights under 2^−cutoff times the largest are dropped


@kernel
def column_sums(
    columns: Columns,
    statistic: Statistic,
    queries: Exponents,
    weights: Array,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Fill rows ``start`` to ``stop`` of ``out``, which has one for each segment and query.

    ``weights`` is working memory for a tile.
    """
    count, tiles = len(queries.curvature), len(columns.values)
    to_base_2 = LOG2_E * statistic.power
    for at in range(start, stop):
        segment, query = at // count, at % count
        sums = out.mean[at]
        for k in range(len(sums)):
            sums[k] = 0.0
        peak, total, squares = -np.inf, 0.0, 0.0
        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            top = _exponents(columns, tile, queries, query, weights)
            if (top - peak) * to_base_2 < -statistic.cutoff:
                continue
            if top > peak:
                decay = math.exp((peak - top) * statistic.power)
                peak, total, squares = top, total * decay, squares * decay * decay
                for k in range(len(sums)):
                    sums[k] *= decay
            totals = squared = full(weights, 0)
            for i in range(0, TILE, LANES):
                weight = exp2_above((load(weights, i) - peak) * to_base_2, -statistic.cutoff)
                store(weights, i, weight)
                totals += weight
                squared = fma(weight, weight, squared)
            total += lane_sum(totals)
            squares += lane_sum(squared)
            _add_statistic(statistic, tile, query, weights, sums)
        out.log_total[at] = peak * statistic.power + math.log2(total) * LN_2
        out.ess[at] = total * total / squares
        for k in range(len(sums)):
            sums[k] /= total
            if len(statistic.pairs) == 0:
                sums[k] += statistic.centers[query, k]


@kernel
def column_exponents(
    columns: Columns, queries: Exponents, query: int, first_tile: int, out: Array
) -> None:
    """Write log w + ℓ(x) for as many tiles as ``out`` has rows."""
    for tile in range(len(out)):
        _exponents(columns, first_tile + tile, queries, query, out[tile])


@kernel
def column_best(
    columns: Columns,
    queries: Exponents,
    exponents: Array,
    best: Array,
    rows: Array,
    start: int,
    stop: int,
) -> None:
    """Find each query's largest log w + ℓ(x), and the first sample that has it.

    ``exponents`` is working memory for a tile.
    """
    for query in range(start, stop):
        best[query] = -np.inf
        for tile in range(len(columns.values)):
            if _exponents(columns, tile, queries, query, exponents) > best[query]:
                for i in range(TILE):
                    if exponents[i] > best[query]:
                        best[query], rows[query] = exponents[i], tile * TILE + i


@step
def _exponents(columns: Columns, tile: int, queries: Exponents, query: int, out: Array) -> float:
    """Fill ``out`` with log w + ℓ(x) for one tile, and return the largest."""
    bend = -0.5 * queries.curvature[query]
    for i in range(0, TILE, LANES):
        store(out, i, load(columns.log_weights, (tile, i)))
    for k in range(queries.anchor.shape[1]):
        anchor, slope = queries.anchor[query, k], queries.slope[query, k]
        for i in range(0, TILE, LANES):
            gap = load(columns.values, (tile, k, i)) - anchor
            store(out, i, fma(gap, fma(gap, bend, slope), load(out, i)))
    top = full(out, -np.inf)
    for i in range(0, TILE, LANES):
        top = maximum(load(out, i), top)
    return lane_max(top)


@step
def _add_statistic(
    statistic: Statistic, tile: int, query: int, weights: Array, sums: Array
) -> None:
    values, centers, pairs = statistic.values, statistic.centers, statistic.pairs
    for k in range(len(sums)):
        terms = full(weights, 0)
        if len(pairs) == 0:
            center = item(centers, (query, k))
            for i in range(0, TILE, LANES):
                terms = fma(load(values, (tile, k, i)) - center, load(weights, i), terms)
        else:
            a, b = item(pairs, (k, 0)), item(pairs, (k, 1))
            center_a, center_b = item(centers, (query, a)), item(centers, (query, b))
            for i in range(0, TILE, LANES):
                weighted = (load(values, (tile, a, i)) - center_a) * load(weights, i)
                terms = fma(load(values, (tile, b, i)) - center_b, weighted, terms)
        sums[k] += lane_sum(terms)
