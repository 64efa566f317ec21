"""The dense kernel: every sample against a block of queries, one query to a lane.

Exponents come from the expanded form θ·x − λ|x|²/2, which is a matrix product. Where its
rounding error could pass the tolerance, it only screens the samples, and the few that count
are redone from differences in float64. Exponents are in base 2 throughout.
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
    item,
    lane_sum,
    lanes_above,
    load,
    lowest_bit,
    maximum,
    store,
    where_positive,
)
from .products import SQUARES, VALUES, add_weighted, write_lane
from .records import Averages, Exponents

# The columns of a packed row.
HALF_SQUARE, POINT = 0, 1
# A block's state in the packed type, one lane to a query.
_SHIFT = 0  # the largest expanded exponent so far
_REACH = 1  # |θ|
_TOP = 2  # the largest in this tile
_REST = 3  # in the first lane, the tiles until rows are next sifted
_REST_TILES = 7
# Its state in float64.
_PEAK = 0  # the largest exponent so far, measured from the anchor
_OFFSET = 1  # expanded exponents exceed those by this
_NEW_PEAK = 2


class Packed(NamedTuple):
    """Samples laid out for `dense_sums`."""

    rows: Array  # (tiles × tile, 1 + k): −|y|²/2, then y = (values − center)/unit
    radius: Array  # (tiles,): the largest |y| in each tile
    table: Array  # (N, k): the values as given; the first d are the sample
    log_weights: Array  # (N,)
    bias: Array  # (tiles × tile,): log₂ w in the packed type
    center: Array  # (k,)
    unit: Array  # (k,): powers of two that keep float32 in range, the same for the first d
    lanes: int
    rounding: float  # an expanded exponent's error, relative to the size of its terms
    tolerance: float  # the error allowed in an exponent
    cutoff: float  # weights under 2^−cutoff times the largest are dropped


class _Tile(NamedTuple):
    """Working memory for one tile."""

    weights: Array  # (tile, lanes): exponents, then weights
    kept: Array  # (tile,): the rows that have any weight
    exact: Array  # (tile × lanes,): exponents redone from differences
    places: Array  # where those belong in `weights`


def workspace(packed: Packed, d: int, blocks: int) -> tuple[Array, Array, Array, Array, _Tile]:
    """Make working memory for a group of blocks: θ, both states, the sums and a tile."""
    rows, lanes = packed.rows, packed.lanes
    tile = len(rows) // len(packed.radius)
    return (
        aligned_zeros((blocks, POINT + d, lanes), rows.dtype),
        np.empty((blocks, 4, lanes), rows.dtype),
        np.empty((blocks, 3, lanes)),
        aligned_zeros((blocks, VALUES + rows.shape[1] - POINT, lanes)),
        _Tile(
            aligned_zeros((tile, lanes), rows.dtype),
            np.empty(tile, np.int64),
            np.empty(tile * lanes),
            np.empty(tile * lanes, np.int64),
        ),
    )


@kernel
def dense_sums(
    packed: Packed,
    queries: Exponents,
    memory: tuple[Array, Array, Array, Array, _Tile],
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Do tasks ``start`` to ``stop``, each a block of queries against a segment of tiles.

    ``out`` has a row for each segment and query. As many blocks as ``memory`` has room
    for share a tile while it is in cache.
    """
    theta, state, peaks, sums, work = memory
    lanes, tiles, count = packed.lanes, len(packed.radius), len(queries.curvature)
    blocks = (count + lanes - 1) // lanes
    while start < stop:
        segment, first = start // blocks, start % blocks
        size = min(len(theta), blocks - first, stop - start)
        start += size
        for b in range(size):
            _begin(packed, queries, (first + b) * lanes, theta[b], state[b], peaks[b], sums[b])
        for t in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            for b in range(size):
                query = (first + b) * lanes
                _add_tile(packed, t, queries, query, theta[b], state[b], peaks[b], sums[b], work)
        for query in range(first * lanes, min((first + size) * lanes, count)):
            b, lane = query // lanes - first, query % lanes
            for k in range(len(packed.unit)):
                sums[b, VALUES + k, lane] *= packed.unit[k]
            at = segment * count + query
            write_lane(out, at, sums[b], lane, peaks[b, _PEAK, lane], packed.center)


@step
def _begin(
    packed: Packed,
    queries: Exponents,
    first: int,
    theta: Array,
    state: Array,
    peaks: Array,
    sums: Array,
) -> None:
    """Expand a block's exponents about the samples' centre. Spare lanes repeat the last query."""
    count, d = queries.anchor.shape
    unit = packed.unit[0]
    for lane in range(packed.lanes):
        query = min(first + lane, count - 1)
        curvature = queries.curvature[query] * LOG2_E
        offset = square = 0.0
        for k in range(d):
            gap = queries.anchor[query, k] - packed.center[k]
            slope = queries.slope[query, k] * LOG2_E
            offset += gap * (slope + 0.5 * curvature * gap)
            slope = (slope + curvature * gap) * unit
            theta[POINT + k, lane] = slope
            square += slope * slope
        theta[HALF_SQUARE, lane] = curvature * unit * unit
        state[_SHIFT, lane] = peaks[_PEAK, lane] = -np.inf
        state[_REACH, lane] = math.sqrt(square)
        state[_REST, lane], peaks[_OFFSET, lane] = 0, offset
        for k in range(len(sums)):
            sums[k, lane] = 0.0


@step
def _add_tile(
    packed: Packed,
    tile: int,
    queries: Exponents,
    query: int,
    theta: Array,
    state: Array,
    peaks: Array,
    sums: Array,
    work: _Tile,
) -> None:
    """Add one tile to one block's sums. No lane's result depends on another lane."""
    weights, cutoff = work.weights, packed.cutoff
    first = tile * len(weights)
    top = _expand(packed.rows, packed.bias, first, theta, weights)
    shift = load(state, (_SHIFT, 0))
    radius = packed.radius[tile]
    size = fma(load(theta, (HALF_SQUARE, 0)), 0.5 * radius, load(state, (_REACH, 0))) * radius
    error = (size + abs(maximum(top, shift))) * packed.rounding
    margin = error * (8 * math.sqrt(len(theta)))  # from a typical error to the worst possible
    # Comparisons are by difference, so that overflow gives NaN, which counts as above.
    live = lanes_above(top + margin - shift, -cutoff)
    if live == 0:
        return

    rough = lanes_above(error, packed.tolerance) & live
    rising = lanes_above(top, shift) & live & ~rough
    store(state, (_TOP, 0), top)
    while rising:
        lane = lowest_bit(rising)
        rising &= rising - 1
        _raise_peak(peaks, sums, lane, state[_TOP, lane] - peaks[_OFFSET, lane])
        state[_SHIFT, lane] = state[_TOP, lane]
    shift = load(state, (_SHIFT, 0))
    if rough:
        sound = packed.tolerance - error
        floor = maximum(top - margin, shift) - margin - cutoff
        _refine(packed, first, queries, query, rough, sound, floor, state, peaks, sums, work)
        shift = where_positive(sound, shift, 0)

    # Looking for rows to drop takes time, so after finding few it rests for some tiles.
    sift = rough != 0 or state[_REST, 0] <= 0
    count = _weigh(work, first, shift, cutoff, sift)
    state[_REST, 0] = (
        _REST_TILES if sift and 16 * count > 15 * len(weights) else state[_REST, 0] - 1
    )
    add_weighted(sums, weights, None, weights, work.kept, count, packed.rows, POINT)


@step
def _expand(rows: Array, bias: Array, first: int, theta: Array, exponents: Array) -> Vector:
    """Fill a tile's exponents, four rows at a time, and return each lane's largest."""
    top = full(rows, -np.inf)
    for i in range(0, len(exponents), 4):
        row = first + i
        a = full(rows, item(bias, row))
        b = full(rows, item(bias, row + 1))
        c = full(rows, item(bias, row + 2))
        d = full(rows, item(bias, row + 3))
        for k in range(HALF_SQUARE, len(theta)):
            factor = load(theta, (k, 0))
            a = fma(factor, item(rows, (row, k)), a)
            b = fma(factor, item(rows, (row + 1, k)), b)
            c = fma(factor, item(rows, (row + 2, k)), c)
            d = fma(factor, item(rows, (row + 3, k)), d)
        store(exponents, (i, 0), a)
        store(exponents, (i + 1, 0), b)
        store(exponents, (i + 2, 0), c)
        store(exponents, (i + 3, 0), d)
        top = maximum(maximum(maximum(a, b), maximum(c, d)), top)
    return top


@step
def _raise_peak(peaks: Array, sums: Array, lane: int, peak: float) -> None:
    """Make one lane's sums relative to a new largest exponent."""
    decay = 2.0 ** min(peaks[_PEAK, lane] - peak, 0.0)
    peaks[_PEAK, lane] = peak
    for k in range(len(sums)):
        sums[k, lane] *= decay
    sums[SQUARES, lane] *= decay


@step
def _refine(
    packed: Packed,
    first: int,
    queries: Exponents,
    query: int,
    rough: int,
    sound: Vector,
    floor: Vector,
    state: Array,
    peaks: Array,
    sums: Array,
    work: _Tile,
) -> None:
    """In the ``rough`` lanes, redo the exponents above ``floor`` and drop the rest.

    They are left with the peak already subtracted, since the packed type cannot hold it.
    """
    weights, lanes, last = work.weights, packed.lanes, len(queries.curvature) - 1
    for lane in range(lanes):
        peaks[_NEW_PEAK, lane] = peaks[_PEAK, lane]
    found = 0
    for i in range(len(weights)):
        exponents = load(weights, (i, 0))
        store(weights, (i, 0), where_positive(sound, exponents, -np.inf))
        wanted = lanes_above(exponents - floor, 0) & rough if first + i < len(packed.table) else 0
        while wanted:
            lane = lowest_bit(wanted)
            wanted &= wanted - 1
            exact = _exact_exponent(packed, first + i, queries, min(query + lane, last))
            peaks[_NEW_PEAK, lane] = max(peaks[_NEW_PEAK, lane], exact)
            work.exact[found], work.places[found] = exact, i << 6 | lane
            found += 1
    for lane in range(lanes):
        if peaks[_NEW_PEAK, lane] > peaks[_PEAK, lane]:
            _raise_peak(peaks, sums, lane, peaks[_NEW_PEAK, lane])
            state[_SHIFT, lane] = peaks[_PEAK, lane] + peaks[_OFFSET, lane]
    for j in range(found):
        i, lane = work.places[j] >> 6, work.places[j] & 63
        weights[i, lane] = work.exact[j] - peaks[_PEAK, lane]


@step
def _exact_exponent(packed: Packed, row: int, queries: Exponents, query: int) -> float:
    table, anchor, slope = packed.table, queries.anchor, queries.slope
    bend = -0.5 * item(queries.curvature, query)
    d = anchor.shape[1]
    whole = d - d % LANES
    exponent = item(packed.log_weights, row)
    if whole:
        terms = full(table, 0)
        for k in range(0, whole, LANES):
            gaps = load(table, (row, k)) - load(anchor, (query, k))
            terms = fma(gaps, fma(gaps, bend, load(slope, (query, k))), terms)
        exponent += lane_sum(terms)
    for k in range(whole, d):
        gap = item(table, (row, k)) - item(anchor, (query, k))
        exponent += gap * (item(slope, (query, k)) + bend * gap)
    return exponent * LOG2_E


@step
def _weigh(work: _Tile, first: int, shift: Vector, cutoff: float, sift: bool) -> int:
    """Turn exponents into weights, closing up over rows that have none. Count those left."""
    weights, kept = work.weights, work.kept
    count = 0
    for i in range(len(weights)):
        kept[np.uint64(count)] = first + i
        count += not sift or lanes_above(load(weights, (i, 0)) - shift, -cutoff) != 0
    for i in range(count):
        exponents = load(weights, (item(kept, i) - first, 0))
        store(weights, (i, 0), exp2_above(exponents - shift, -cutoff))
    return count
