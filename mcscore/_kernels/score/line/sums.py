"""The sweep along a line, where tilt t's log weights are a + τ·y + c with |τ| ≤ 1.

Samples are sorted by y, into bins. Within one, exp(τ·y) is a polynomial in a sample's offset from
the middle. So every tilt's sums are a combination of a bin's moments, its sums under each power
of that offset. A tile of neighbours spans so little of a bin that a few powers of its own give
all those moments. Each bin has its own scale, so nothing underflows.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, add_outer, fill_rows, largest_row, load_block
from ...._runtime.exp import exp2_above
from ...._runtime.jit import kernel, step
from ...._runtime.memory import aligned_zeros
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    add_to,
    fma,
    full,
    lanes_above,
    lanes_for,
    load,
    maximum,
    prefetch,
    store,
    where_positive,
)
from ..products import SQUARES, TOTAL, VALUES, add_dots, add_values, squared_length
from ..records import Averages, Exponents
from ..samples import Samples, read_values
from ..sweeps import add_exponents, begin, center_values, write_averages

# The most samples that go together. Their weights and moments' factors fit the first cache.
TILE = 96
# A bin's moments. More would allow wider bins, but their coefficients would begin to cancel.
POWERS = 12
# A scale this many binary orders under another is 0 beside it. Its square is still normal.
_DEPTH = 250.0
_LEAST_TOTAL = 1e-100
# After a long tile in which every sample had weight, this many are taken to be the same.
_REST_TILES = 7
# Sorted samples are scattered in memory, so each is fetched this many turns before its own.
_AHEAD = 24
# The blocks of points that share the reading of a tile, and the room for their sums.
_MOST_BLOCKS, _HELD_NUMBERS = 12, 2**19


class Bins(NamedTuple):
    """Samples in the order of y, cut into tiles that each lie in one bin. Logs are in base 2."""

    samples: Samples
    positions: Array  # (n,)
    logs: Array  # (n,): a
    offsets: Array  # (n,): from the middle of the tile, as a share of half its width
    starts: Array  # (tiles + 1,)
    middles: Array  # (tiles,): the y of each tile's bin
    spans: Array  # (tiles, 2): its own middle and half-width, as shares of half the bin's
    powers: Array  # (tiles,): how many it needs
    cutoff: float  # weights this far under a bin's peak are dropped


class Line(NamedTuple):
    """T tilts. Arrays are filled up to a multiple of `ROWS`."""

    steps: Array  # (T,): τ
    levels: Array  # (T,): c
    series: Array  # (2, POWERS, T): the polynomials' coefficients, for weights and their squares
    # (POWERS + 1, POWERS, 1 + POWERS): for each number of Chebyshev's nodes, each node and then
    # the coefficients of its Lagrange polynomial
    nodes: Array


class Points(NamedTuple):
    """M exponents. Expanded, they take a third of the work, but round badly far from the centre."""

    anchored: Exponents
    expanded: Array  # (M, d + 2): the factors of x − centre, of its squared length, and of 1
    limits: Array  # (M,): the largest such squared length that those are good for


class Work(NamedTuple):
    """One thread's working memory, for a few blocks of points that share each tile."""

    # A tile's samples:
    rows: Array  # (TILE, k)
    gaps: Array  # (TILE, d + 2): what `Points.expanded` multiplies
    values: Array  # (TILE, width): as y
    logs: Array  # (TILE,)
    offsets: Array  # (TILE,)
    raised: Array  # (POWERS,): a node's powers
    transfer: Array  # (POWERS, POWERS): from the tile's moments to the bin's
    # One block's weights at those:
    exponents: Array  # (parts, TILE, LANES)
    kept: Array  # (TILE,): the rows that have any. The next two are for those alone
    weights: Array  # (TILE, lanes)
    panel: Array  # (TILE, lanes): times a power of the offset
    fresh: Array  # (POWERS, 2 + width, lanes): the tile's moments
    gains: Array  # (2, 2, ROWS, LANES): of new sums and of earlier ones; then their squares
    # What each block has so far:
    terms: Array  # (blocks, parts, 2d + 1, LANES)
    expanded: Array  # (blocks, parts, d + 2, LANES)
    limits: Array  # (blocks,)
    rests: Array  # (blocks,): the tiles until rows of no weight are next looked for
    peaks: Array  # (blocks, parts, LANES): the largest exponent in the bin
    scales: Array  # (blocks, parts, LANES): what the bin's moments are relative to
    moments: Array  # (blocks, parts, 2 + width, POWERS, LANES)
    tops: Array  # (blocks, parts, T, LANES): the scale of each tilt's sums
    sums: Array  # (blocks, parts, 2 + width, T, LANES)


def blocks_held(width: int, line: Line, lanes: int) -> int:
    """Count the blocks of points that one thread has room for."""
    numbers = (VALUES + width) * (len(line.steps) + POWERS) * lanes
    return min(max(_HELD_NUMBERS // numbers, 1), _MOST_BLOCKS)


def workspace(d: int, k: int, width: int, line: Line, dtype: np.dtype, blocks: int) -> Work:
    """Make working memory for ``width`` means, of k values in d dimensions."""
    lanes, tilts, powers = lanes_for(dtype.itemsize), len(line.steps), POWERS + -POWERS % ROWS
    parts, sums = lanes // LANES, VALUES + width + width % 2
    return Work(
        np.empty((TILE, k)),
        np.ones((TILE, d + 2)),
        np.zeros((TILE, sums - VALUES), dtype),
        np.empty(TILE),
        np.empty(TILE, dtype),
        np.empty(POWERS),
        np.zeros((POWERS, powers)),
        aligned_zeros((parts, TILE, LANES)),
        np.empty(TILE, np.int64),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((POWERS, sums, lanes)),
        aligned_zeros((2, 2, ROWS, LANES)),
        aligned_zeros((blocks, parts, 2 * d + 1, LANES)),
        aligned_zeros((blocks, parts, d + 2, LANES)),
        np.empty(blocks),
        np.empty(blocks, np.int64),
        np.empty((blocks, parts, LANES)),
        np.empty((blocks, parts, LANES)),
        aligned_zeros((blocks, parts, sums, powers, LANES)),
        aligned_zeros((blocks, parts, tilts, LANES)),
        aligned_zeros((blocks, parts, sums, tilts, LANES)),
    )


@kernel
def line_sums(
    bins: Bins,
    line: Line,
    points: Points,
    work: Work,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Do tasks ``start`` to ``stop``, each a block of points against a segment of tiles.

    ``out`` has a row for each segment, tilt and point.
    """
    count, lanes, middles = len(points.limits), work.weights.shape[1], bins.middles
    blocks, tilts = (count + lanes - 1) // lanes, len(out.ess) // (segments * count)
    while start < stop:
        segment, first = start // blocks, start % blocks * lanes
        together = min(len(work.limits), stop - start, blocks - start % blocks)
        start += together
        for b in range(together):
            _begin(points, first + b * lanes, work, b)
        last = (segment + 1) * len(middles) // segments - 1
        for tile in range(segment * len(middles) // segments, last + 1):
            rows, powers = bins.starts[tile + 1] - bins.starts[tile], bins.powers[tile]
            rise = middles[min(tile + 1, last)] - middles[tile]
            farthest = _read(bins, bins.starts[tile], rows, work)
            _fit_transfer(line.nodes[powers], powers, bins.spans[tile], work)
            for b in range(together):
                _weigh(rows, farthest <= work.limits[b], work, b)
                live = _gather(rows, bins.cutoff, work, b)
                if live:
                    _sum_tile(live, powers, work)
                    _add_to_bin(powers, work, b)
                if rise or tile == last:
                    _close_bin(line, middles[tile], rise, work, b)
        for point in range(0, min(together * lanes, count - first), LANES):
            b, part = point // lanes, point % lanes // LANES
            for tilt in range(tilts):
                at = (segment * tilts + tilt) * count + first + point
                sums = work.sums[b, part, :, tilt]
                for lane in range(min(LANES, count - first - point)):
                    top = work.tops[b, part, tilt, lane] + line.levels[tilt]
                    write_averages(bins.samples, sums, lane, top, _LEAST_TOTAL, out, at + lane)


@step
def _begin(points: Points, first: int, work: Work, b: int) -> None:
    work.limits[b], work.rests[b] = np.inf, 0
    for part in range(work.peaks.shape[1]):
        begin(points.anchored, first + part * LANES, work.terms[b, part], work.peaks[b, part])
        for lane in range(LANES):
            point = min(first + part * LANES + lane, len(points.limits) - 1)
            work.limits[b] = min(work.limits[b], points.limits[point])
            work.scales[b, part, lane] = -np.inf
            for k in range(points.expanded.shape[1]):
                work.expanded[b, part, k, lane] = points.expanded[point, k]
        for tilt in range(work.tops.shape[2]):
            store(work.tops, (b, part, tilt, 0), full(work.tops, -np.inf))


@step
def _read(bins: Bins, start: int, count: int, work: Work) -> float:
    """Give the largest squared distance from the centre. The last sample fills up a block."""
    samples, positions, table = bins.samples, bins.positions, bins.samples.table
    d, farthest = work.gaps.shape[1] - 2, 0.0
    for i in range(count + -count % ROWS):
        x, gaps, at = work.rows[i], work.gaps[i], start + min(i, count - 1)
        if len(table):
            later, position = positions[min(at + _AHEAD, len(positions) - 1)], positions[at]
            for k in range(0, len(x) + 7, 8):
                prefetch(table, (later, k))
            for k in range(len(x)):
                x[k] = table[position, k]
        else:
            read_values(samples, positions[at], x)
        center_values(samples, x, work.values[i])
        for k in range(d):
            gaps[k] = x[k] - samples.center[k]
        gaps[d] = squared_length(gaps[:d])
        farthest = max(farthest, gaps[d])
        work.logs[i], work.offsets[i] = bins.logs[at], bins.offsets[at]
    return farthest


@step
def _fit_transfer(nodes: Array, powers: int, span: Array, work: Work) -> None:
    """Interpolate each power of the offset in a bin by a few of the offset in a tile."""
    transfer, raised = work.transfer, work.raised
    for power in range(powers):
        for j in range(POWERS):
            transfer[power, j] = 0
    for node in range(powers):
        # The middle's powers go in apart, or the terms of a high degree would cancel.
        offset, here, middle = span[0] + span[1] * nodes[node, 0], 1.0, 1.0
        for j in range(POWERS):
            raised[j] = here - middle
            transfer[0, j] += middle / powers
            here, middle = here * offset, middle * span[0]
        for power in range(powers):
            for j in range(POWERS):
                transfer[power, j] += nodes[node, 1 + power] * raised[j]


@step
def _weigh(rows: int, near: bool, work: Work, b: int) -> None:
    """Find a tile's exponents, and raise the peaks."""
    peaks, exponents = work.peaks[b], work.exponents
    for part in range(len(peaks)):
        peak, terms, expanded = load(peaks, (part, 0)), work.terms[b, part], work.expanded[b, part]
        for i in range(0, rows if near else 0, ROWS):
            block = add_dots(work.gaps, i, expanded, len(expanded), fill_rows(work.logs, i, ROWS))
            store(exponents, (part, i, 0), block)
            peak = maximum(largest_row(block), peak)
        for i in range(0 if near else rows):
            exponent = add_exponents(work.rows[i], terms, full(peak, work.logs[i]))
            store(exponents, (part, i, 0), exponent)
            peak = maximum(exponent, peak)
        store(peaks, (part, 0), peak)


@step
def _gather(rows: int, cutoff: float, work: Work, b: int) -> int:
    """Pack the weights of the samples that have any, and count them."""
    peaks, exponents, kept, weights = work.peaks[b], work.exponents, work.kept, work.weights
    last, count = len(peaks) - 1, 0
    floor, other = load(peaks, (0, 0)) - cutoff, load(peaks, (last, 0)) - cutoff
    for i in range(0 if work.rests[b] else rows):
        gaps = load(exponents, (0, i, 0)) - floor
        if last:
            gaps = maximum(load(exponents, (last, i, 0)) - other, gaps)
        kept[count] = i
        count += lanes_above(gaps, -1) != 0
    if work.rests[b]:
        work.rests[b], count = work.rests[b] - 1, rows
        for i in range(rows):
            kept[i] = i
    elif count == rows > TILE // 2:
        work.rests[b] = _REST_TILES
    for part in range(len(peaks)):
        peak = load(peaks, (part, 0))
        for j in range(count):
            exponent = load(exponents, (part, kept[j], 0))
            store(weights, (j, part * LANES), exp2_above(exponent - peak, -cutoff))
    return count


@step
def _sum_tile(count: int, powers: int, work: Work) -> None:
    weights, panel, kept, values = work.weights, work.panel, work.kept, work.values
    source, offsets = weights, work.offsets
    for power in range(powers):
        sums = work.fresh[power]
        for at in range(0, sums.size, LANES):
            store(sums, (0, at), full(sums, 0))
        total = squares = full(panel, 0)
        pair = full(fill_rows(panel, (0, 0), 2), 0)
        for j in range(count):
            weight = load(source, (j, 0)) * offsets[kept[j]] if power else load(source, (j, 0))
            store(panel, (j, 0), weight)
            total += weight
            squares = fma(weight, load(weights, (j, 0)), squares)
            pair = add_outer(values, (kept[j], 0), 1, weight, pair)
        add_to(sums, (TOTAL, 0), total)
        add_to(sums, (SQUARES, 0), squares)
        add_to(sums, (VALUES, 0), pair)
        add_values(sums[VALUES + 2 :], panel, kept, count, values, 2)
        source = panel


@step
def _add_to_bin(powers: int, work: Work, b: int) -> None:
    """Add a tile's moments to the bin's, and make those relative to any new peaks."""
    for part in range(work.peaks.shape[1]):
        peak, moments = load(work.peaks, (b, part, 0)), work.moments[b, part]
        scale = load(work.scales, (b, part, 0))
        store(work.scales, (b, part, 0), peak)
        if lanes_above(peak, scale):
            decay = exp2_above(scale - peak, -_DEPTH)
            for k in range(len(moments)):
                factor = decay * decay if k == SQUARES else decay
                for j in range(POWERS):
                    store(moments, (k, j, 0), load(moments, (k, j, 0)) * factor)
        for k in range(len(moments)):
            for j in range(0, POWERS, ROWS):
                block = load_block(moments, (k, j, 0), fill_rows(moments, (0, 0, 0), ROWS))
                for power in range(powers):
                    moment = load(work.fresh, (power, k, part * LANES))
                    block = add_outer(work.transfer, (power, j), 1, moment, block)
                store(moments, (k, j, 0), block)


@step
def _close_bin(line: Line, middle: float, rise: float, work: Work, b: int) -> None:
    """End a bin, before one whose middle is higher by ``rise``."""
    for part in range(work.peaks.shape[1]):
        if lanes_above(load(work.scales, (b, part, 0)), -np.inf):
            _hand_out(line, middle, work, b, part)
        store(work.scales, (b, part, 0), full(work.scales, -np.inf))
        # Under every tilt, some earlier sample is worth this much in the next bin.
        store(work.peaks, (b, part, 0), load(work.peaks, (b, part, 0)) - rise)


@step
def _hand_out(line: Line, middle: float, work: Work, b: int, part: int) -> None:
    """Add a bin's moments to every tilt's sums."""
    moments, sums, tops = work.moments[b, part], work.sums[b, part], work.tops[b, part]
    gains = work.gains
    for first in range(0, sums.shape[1], ROWS):
        for row in range(ROWS):
            level = load(work.scales, (b, part, 0)) + line.steps[first + row] * middle
            top = load(tops, (first + row, 0))
            store(tops, (first + row, 0), maximum(level, top))
            lower = exp2_above(0.0 - abs(level - top), -_DEPTH)
            new, old = (
                where_positive(level - top, 1.0, lower),
                where_positive(top - level, 1.0, lower),
            )
            store(gains, (0, 0, row, 0), new)
            store(gains, (0, 1, row, 0), old)
            store(gains, (1, 0, row, 0), new * new)
            store(gains, (1, 1, row, 0), old * old)
        for k in range(len(sums)):
            kind, block = int(k == SQUARES), full(fill_rows(gains, (0, 0, 0, 0), ROWS), 0)
            for power in range(line.series.shape[1]):
                moment = load(moments, (k, power, 0))
                block = add_outer(line.series, (kind, power, first), 1, moment, block)
            earlier = load_block(sums, (k, first, 0), block) * load_block(gains, (kind, 1), block)
            store(sums, (k, first, 0), fma(block, load_block(gains, (kind, 0), block), earlier))
