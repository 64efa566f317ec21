"""The factored sweep: every point under every tilt, without an exponential for each pair.

Sample i's weight for point m under tilt t is K[m, i]·g[t, i]. Each factor is scaled by its
own largest value, so the product is tiny where they peak on different samples. Such entries
get a NaN log total, for the caller to redo.
"""

from typing import NamedTuple

import numpy as np

from .._runtime.exp import LOG2_E, exp2_above
from .._runtime.jit import kernel, step
from .._runtime.memory import aligned_zeros
from .._runtime.vector import (
    LANES,
    fma,
    full,
    item,
    lanes_above,
    load,
    maximum,
    store,
)
from .._types import Array
from .products import SQUARES, TOTAL, VALUES, add_weighted, write_lane
from .records import Averages, Exponents

# Rows in a tile: its two arrays of weights then take 24 KB, inside the first cache.
TILE = 128
# Factors under 2^−CUTOFF are dropped, so that the square of a product is never subnormal.
CUTOFF = 250.0

_PEAK, _DECAY = 0, 1


class Samples(NamedTuple):
    """Samples as `factored_sums` needs them."""

    table: Array  # (N, k): the first d columns are the sample
    log_weights: Array  # (N,)
    center: Array  # (k,)
    least_total: float  # under this, the dropped weights could matter


def workspace(d: int, k: int, tilts: int, blocks: int) -> tuple[Array, ...]:
    """Make working memory for a group of point blocks. The tilts' blocks come before theirs."""
    tilt_blocks, width = -(-tilts // LANES), k + k % 2
    factors = aligned_zeros((tilt_blocks + 2, TILE, LANES))
    return (
        aligned_zeros((tilt_blocks + blocks, 2 * d + 1, LANES)),
        aligned_zeros((tilt_blocks + blocks, 2, LANES)),
        factors,
        factors.reshape(len(factors), -1),
        aligned_zeros((blocks * tilts, VALUES + width, LANES)),
        np.zeros((TILE, width)),
        np.empty(TILE, np.int64),
    )


@kernel
def factored_sums(
    samples: Samples,
    points: Exponents,
    tilts: Exponents,
    memory: tuple[Array, ...],
    out: Averages,
    groups: int,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Do tasks ``start`` to ``stop``, each a group of point blocks against a segment of tiles.

    ``out`` has a row for each segment, tilt and point. A group's blocks share the tilts'
    factors.
    """
    size, point_count, tilt_count = len(samples.table), len(points.anchor), len(tilts.anchor)
    tiles = (size + TILE - 1) // TILE
    blocks = (point_count + LANES - 1) // LANES
    tilt_blocks = (tilt_count + LANES - 1) // LANES
    terms, state, factors, tilt_factors, sums, values, kept = memory
    point_factors, weights = factors[tilt_blocks], factors[tilt_blocks + 1]

    for task in range(start, stop):
        segment, group = task // groups, task % groups
        first = group * blocks // groups
        count = (group + 1) * blocks // groups - first
        for b in range(tilt_blocks + count):
            of_tilts = b < tilt_blocks
            query = (b if of_tilts else first + b - tilt_blocks) * LANES
            _begin(tilts if of_tilts else points, query, terms[b], state[b])
        for j in range(len(sums)):
            for column in range(sums.shape[1]):
                store(sums, (j, column, 0), full(sums, 0))

        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            row, rows = tile * TILE, min(TILE, size - tile * TILE)
            _center(samples, row, rows, values)
            for b in range(tilt_blocks + count):
                of_tilts = b < tilt_blocks
                filled = factors[min(b, tilt_blocks)]
                _factors(samples, row, rows, of_tilts, terms[b], state[b], filled)
                if of_tilts:
                    continue
                live = _drop_empty_rows(point_factors, rows, kept)
                for tilt in range(tilt_count):
                    tilt_sums = sums[(b - tilt_blocks) * tilt_count + tilt]
                    _decay(tilt_sums, state[b], state[tilt // LANES, _DECAY, tilt % LANES])
                    scales = tilt_factors[tilt // LANES, tilt % LANES :]
                    add_weighted(tilt_sums, point_factors, scales, weights, kept, live, values, 0)

        for tilt in range(tilt_count):
            for point in range(first * LANES, min((first + count) * LANES, point_count)):
                b, lane = point // LANES - first, point % LANES
                at = (segment * tilt_count + tilt) * point_count + point
                peak = state[tilt_blocks + b, _PEAK, lane] + state[tilt // LANES, _PEAK, tilt % LANES]
                write_lane(out, at, sums[b * tilt_count + tilt], lane, peak, samples.center)
                if sums[b * tilt_count + tilt, TOTAL, lane] < samples.least_total:
                    out.log_total[at] = np.nan


@step
def _begin(queries: Exponents, first: int, terms: Array, state: Array) -> None:
    """Put a block of exponents in the lanes, in base 2. Spare lanes repeat the last one."""
    count, d = queries.anchor.shape
    for lane in range(LANES):
        query = min(first + lane, count - 1)
        for k in range(d):
            terms[2 * k, lane] = queries.anchor[query, k]
            terms[2 * k + 1, lane] = queries.slope[query, k] * LOG2_E
        terms[2 * d, lane] = -0.5 * queries.curvature[query] * LOG2_E
        state[_PEAK, lane] = -np.inf


@step
def _center(samples: Samples, first: int, rows: int, values: Array) -> None:
    for i in range(rows):
        for k in range(len(samples.center)):
            values[i, k] = item(samples.table, (first + i, k)) - samples.center[k]


@step
def _factors(
    samples: Samples, first: int, rows: int, weighted: bool, terms: Array, state: Array, out: Array
) -> None:
    """Fill a tile's factors for one block, relative to each lane's largest so far."""
    d = len(terms) // 2
    bend = load(terms, (2 * d, 0))
    previous = peak = load(state, (_PEAK, 0))
    for i in range(rows):
        exponent = full(out, item(samples.log_weights, first + i) * LOG2_E if weighted else 0.0)
        for k in range(d):
            gap = item(samples.table, (first + i, k)) - load(terms, (2 * k, 0))
            exponent = fma(gap, fma(gap, bend, load(terms, (2 * k + 1, 0))), exponent)
        store(out, (i, 0), exponent)
        peak = maximum(exponent, peak)
    for i in range(rows):
        store(out, (i, 0), exp2_above(load(out, (i, 0)) - peak, -CUTOFF))
    store(state, (_PEAK, 0), peak)
    store(state, (_DECAY, 0), exp2_above(previous - peak, -CUTOFF))


@step
def _drop_empty_rows(factors: Array, rows: int, kept: Array) -> int:
    count = 0
    for i in range(rows):
        factor = load(factors, (i, 0))
        store(factors, (count, 0), factor)
        kept[count] = i
        count += lanes_above(factor, 0) != 0
    return count


@step
def _decay(sums: Array, point_state: Array, tilt_decay: float) -> None:
    """Make the sums relative to the new peaks."""
    decay = load(point_state, (_DECAY, 0)) * tilt_decay
    if lanes_above(1 - decay, 0):
        store(sums, (SQUARES, 0), load(sums, (SQUARES, 0)) * decay)
        for k in range(len(sums)):
            store(sums, (k, 0), load(sums, (k, 0)) * decay)
