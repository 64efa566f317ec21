"""The factored sweep: every point under every tilt, without an exponential for each pair.

Sample i's weight for point m under tilt t is K[m, i]·g[t, i]. Each factor is scaled by its
own largest value, so the product is tiny where they peak on different samples. The caller
tells those entries from the peaks, and redoes them. Exponents are in base 2.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step, view_step
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import LANES, Vector, fma, full, item, lanes_above, load, maximum, store
from .products import SQUARES, VALUES, add_weighted, write_totals
from .records import Averages, Exponents
from .samples import Samples, read_values

# Rows in a tile: its factors, weights and values then stay in the first cache together.
TILE = 64
# Factors under 2^−CUTOFF are dropped, so that the square of a product is never subnormal.
CUTOFF = 250.0
_LEAST_TOTAL = 2.0 ** (-2 * CUTOFF)


class Slab(NamedTuple):
    """A run of samples, and the tilts' factors g at them."""

    samples: Samples
    first: int  # the position where the run starts
    log_weights: Array  # (N,)
    factors: Array  # (tilt blocks, N, LANES): first log ratios, then relative to 2^peaks
    flat_factors: Array  # the same, as (tilt blocks, N × LANES)
    peaks: Array  # (tilts, rounded up to whole blocks)


class Work(NamedTuple):
    """One thread's working memory."""

    terms: Array  # (2d + 1, LANES): a block's anchors, slopes and curvatures
    peak: Array  # (LANES,)
    factors: Array  # (TILE, LANES)
    weights: Array  # (TILE, LANES)
    values: Array  # (TILE, k)
    rows: Array  # (TILE, k): the values as read, if the samples have no table
    kept: Array  # (TILE,): the rows that have any weight
    sums: Array  # (tilts, 2 + k, LANES)


def workspace(d: int, k: int, tilts: int) -> Work:
    """Make working memory for k values in d dimensions."""
    even = k + k % 2
    return Work(
        aligned_zeros((2 * d + 1, LANES)),
        np.empty(LANES),
        aligned_zeros((TILE, LANES)),
        aligned_zeros((TILE, LANES)),
        np.zeros((TILE, even)),
        np.empty((TILE, k)),
        np.empty(TILE, np.int64),
        aligned_zeros((tilts, VALUES + even, LANES)),
    )


@kernel
def tilt_factors(slab: Slab, tilts: Exponents, work: Work, start: int, stop: int) -> None:
    """Fill the slab's factors and peaks for blocks ``start`` to ``stop`` of the tilts."""
    for block in range(start, stop):
        peak, factors = slab.peaks[block * LANES :], slab.factors[block]
        _begin(tilts, block * LANES, work.terms, peak)
        for row in range(0, len(factors), TILE):
            table = _tile(slab, row, work.rows)
            _exponents(table, slab.log_weights[row:], work.terms, peak, factors[row:])
        _exponentiate(factors, len(factors), peak)


@kernel
def factored_sums(
    slab: Slab,
    points: Exponents,
    point_peaks: Array,
    work: Work,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Do tasks ``start`` to ``stop``, each a block of points against a segment of tiles.

    ``out`` has a row for each segment, tilt and point, and ``point_peaks`` is (segments, points).
    """
    terms, peak, factors, weights, values, rows, kept, sums = work
    count, tilts, center = len(points.curvature), len(sums), slab.samples.center
    tiles, blocks = (len(slab.log_weights) + TILE - 1) // TILE, (count + LANES - 1) // LANES
    for task in range(start, stop):
        segment, first = task // blocks, task % blocks * LANES
        _begin(points, first, terms, peak)
        for tilt in range(tilts):
            for column in range(sums.shape[1]):
                store(sums, (tilt, column, 0), full(sums, 0))

        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            row = tile * TILE
            table, previous = _tile(slab, row, rows), load(peak, 0)
            _exponents(table, None, terms, peak, factors)
            _exponentiate(factors, len(table), peak)
            if lanes_above(load(peak, 0), previous):
                _decay(sums, exp2_above(previous - load(peak, 0), -CUTOFF))
            live = _gather(table, center, factors, values, kept)
            for tilt in range(tilts):
                scales = slab.flat_factors[tilt // LANES, row * LANES + tilt % LANES :]
                add_weighted(sums[tilt], factors, scales, weights, kept, live, values, 0)

        for lane in range(LANES if first + LANES < count else count - first):
            point_peaks[segment, first + lane] = peak[lane]
            for tilt in range(tilts):
                at, top = (segment * tilts + tilt) * count + first + lane, slab.peaks[tilt]
                total = write_totals(out, at, sums[tilt], lane, peak[lane] + top, _LEAST_TOTAL)
                for k in range(len(center)):
                    out.mean[at, k] = center[k] + sums[tilt, VALUES + k, lane] / total


@view_step
def _tile(slab: Slab, row: int, spare: Array) -> Array:
    """Give the values of the tile that starts at a row of the slab."""
    samples, first, count = slab.samples, slab.first + row, min(TILE, len(slab.log_weights) - row)
    if len(samples.table):
        return samples.table[first : first + count]
    for i in range(count):
        read_values(samples, first + i, spare[i])
    return spare[:count]


@step
def _begin(queries: Exponents, first: int, terms: Array, peak: Array) -> None:
    """Put a block of exponents in the lanes. Spare lanes repeat the first one."""
    count, d = queries.anchor.shape
    for lane in range(LANES):
        query = first + lane if first + lane < count else first
        for k in range(d):
            terms[2 * k, lane] = queries.anchor[query, k]
            terms[2 * k + 1, lane] = queries.slope[query, k] * LOG2_E
        terms[2 * d, lane] = -0.5 * queries.curvature[query] * LOG2_E
        peak[lane] = -np.inf


@step
def _exponents(
    table: Array, log_weights: Array | None, terms: Array, peak: Array, out: Array
) -> None:
    """Give ℓ at each row, and raise each lane's peak to the largest.

    With log weights, those are added, and so are the log ratios that ``out`` holds.
    """
    d = len(terms) // 2
    bend, top = load(terms, (2 * d, 0)), load(peak, 0)
    for i in range(len(table)):
        exponent = full(out, 0)
        if log_weights is not None:
            exponent = (load(out, (i, 0)) + item(log_weights, i)) * LOG2_E
        for k in range(d):
            gap = item(table, (i, k)) - load(terms, (2 * k, 0))
            exponent = fma(gap, fma(gap, bend, load(terms, (2 * k + 1, 0))), exponent)
        store(out, (i, 0), exponent)
        top = maximum(exponent, top)
    store(peak, 0, top)


@step
def _exponentiate(out: Array, count: int, peak: Array) -> None:
    for i in range(count):
        store(out, (i, 0), exp2_above(load(out, (i, 0)) - load(peak, 0), -CUTOFF))


@step
def _gather(table: Array, center: Array, factors: Array, values: Array, kept: Array) -> int:
    """Close up over the rows whose factors are all 0, and centre the others' values."""
    count = 0
    for i in range(len(table)):
        factor = load(factors, (i, 0))
        if lanes_above(factor, 0):
            store(factors, (count, 0), factor)
            kept[count] = i
            count += 1
            for k in range(len(center)):
                values[i, k] = item(table, (i, k)) - item(center, k)
    return count


@step
def _decay(sums: Array, decay: Vector) -> None:
    """Make the sums relative to new peaks."""
    for tilt in range(len(sums)):
        store(sums, (tilt, SQUARES, 0), load(sums, (tilt, SQUARES, 0)) * decay)
        for k in range(sums.shape[1]):
            store(sums, (tilt, k, 0), load(sums, (tilt, k, 0)) * decay)
