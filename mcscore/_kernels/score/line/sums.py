"""The sweep along a line, where tilt t's log weights are a + τ·y + c with |τ| ≤ 1.

Samples are sorted by y, into bins. Within one, exp(τ·y) is a short polynomial in a sample's
offset from the middle. So each point sums a bin once for each power of that offset, and every
tilt's sums are a combination of those moments. Each bin has its own scale, so nothing underflows.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, add_outer, fill_rows, load_block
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
from ..products import SQUARES, TOTAL, VALUES, add_values
from ..records import Averages, Exponents
from ..samples import Samples, read_values
from ..sweeps import add_exponents, begin, center_values, write_averages

# The most samples that go together. Their weights and moments' factors fit the first cache.
TILE = 96
# A scale this many binary orders under another is 0 beside it. Its square is still normal.
_DEPTH = 250.0
_LEAST_TOTAL = 1e-100
# Sorted samples are scattered in memory, so each is fetched this many turns before its own.
_AHEAD = 24
# The blocks of points that share the reading of a tile, and the room for their sums.
_MOST_BLOCKS, _HELD_NUMBERS = 4, 2**17


class Bins(NamedTuple):
    """Samples in the order of y, cut into tiles that each lie in one bin. Logs are in base 2."""

    samples: Samples
    positions: Array  # (n,)
    logs: Array  # (n,): a
    offsets: Array  # (n,): from the middle of the bin, as a share of half its width
    starts: Array  # (tiles + 1,)
    middles: Array  # (tiles,): the y of each tile's bin
    cutoff: float  # weights this far under a bin's peak are dropped


class Line(NamedTuple):
    """T tilts. Arrays are filled up to a multiple of `ROWS`."""

    steps: Array  # (T,): τ
    levels: Array  # (T,): c
    series: Array  # (2, powers, T): the polynomials' coefficients, for weights and their squares


class Work(NamedTuple):
    """One thread's working memory, for a few blocks of points that share each tile."""

    # A tile's samples:
    rows: Array  # (TILE, k)
    values: Array  # (TILE, width): as y
    offsets: Array  # (TILE,)
    # One block's weights at those:
    exponents: Array  # (parts, TILE, LANES)
    kept: Array  # (TILE,): the rows that have any. The next two are for those alone
    weights: Array  # (TILE, lanes)
    panel: Array  # (TILE, lanes): times a power of the offset
    gains: Array  # (2, 2, ROWS, LANES): of the bin's sums and the earlier ones; then their squares
    # What each block has so far:
    terms: Array  # (blocks, parts, 2d + 1, LANES)
    peaks: Array  # (blocks, parts, LANES): the bin's scale
    live: Array  # (blocks,): the bin's samples that have weight
    moments: Array  # (blocks, powers, 2 + width, lanes)
    tops: Array  # (blocks, parts, T, LANES): the scale of each tilt's sums
    sums: Array  # (blocks, parts, 2 + width, T, LANES)


def workspace(d: int, k: int, width: int, line: Line, dtype: np.dtype, blocks: int) -> Work:
    """Make working memory for ``width`` means, of k values in d dimensions."""
    lanes, (_, powers, tilts) = lanes_for(dtype.itemsize), line.series.shape
    parts, sums = lanes // LANES, VALUES + width + width % 2
    blocks = min(blocks, max(_HELD_NUMBERS // (sums * tilts * lanes), 1), _MOST_BLOCKS)
    return Work(
        np.empty((TILE, k)),
        np.zeros((TILE, sums - VALUES), dtype),
        np.empty(TILE, dtype),
        aligned_zeros((parts, TILE, LANES)),
        np.empty(TILE, np.int64),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((2, 2, ROWS, LANES)),
        aligned_zeros((blocks, parts, 2 * d + 1, LANES)),
        np.empty((blocks, parts, LANES)),
        np.zeros(blocks, np.int64),
        aligned_zeros((blocks, powers, sums, lanes)),
        aligned_zeros((blocks, parts, tilts, LANES)),
        aligned_zeros((blocks, parts, sums, tilts, LANES)),
    )


@kernel
def line_sums(
    bins: Bins,
    line: Line,
    points: Exponents,
    work: Work,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Do tasks ``start`` to ``stop``, each a block of points against a segment of tiles.

    ``out`` has a row for each segment, tilt and point.
    """
    count, lanes, middles = len(points.curvature), work.weights.shape[1], bins.middles
    blocks, tilts = (count + lanes - 1) // lanes, len(out.ess) // (segments * count)
    while start < stop:
        segment, first = start // blocks, start % blocks * lanes
        together = min(len(work.live), stop - start, blocks - start % blocks)
        start += together
        for point in range(0, together * lanes, LANES):
            b, part = point // lanes, point % lanes // LANES
            begin(points, first + point, work.terms[b, part], work.peaks[b, part])
            for tilt in range(work.tops.shape[2]):
                store(work.tops, (b, part, tilt, 0), full(work.tops, -np.inf))
        last = (segment + 1) * len(middles) // segments - 1
        for tile in range(segment * len(middles) // segments, last + 1):
            logs = bins.logs[bins.starts[tile] : bins.starts[tile + 1]]
            rise = middles[min(tile + 1, last)] - middles[tile]
            _read(bins, bins.starts[tile], len(logs), work)
            for b in range(together):
                _weigh(logs, work, b)
                _add_moments(work, b, _gather(len(logs), bins.cutoff, work, b))
                if rise or tile == last:
                    _close_bin(line, middles[tile], rise, work, b)
        for point in range(min(together * lanes, count - first)):
            b, part, lane = point // lanes, point % lanes // LANES, point % LANES
            for tilt in range(tilts):
                at = (segment * tilts + tilt) * count + first + point
                top = work.tops[b, part, tilt, lane] + line.levels[tilt]
                sums = work.sums[b, part, :, tilt]
                write_averages(bins.samples, sums, lane, top, _LEAST_TOTAL, out, at)


@step
def _read(bins: Bins, start: int, count: int, work: Work) -> None:
    samples, positions, table = bins.samples, bins.positions, bins.samples.table
    for i in range(count):
        x, position = work.rows[i], positions[start + i]
        if len(table):
            later = positions[min(start + i + _AHEAD, len(positions) - 1)]
            for k in range(0, len(x) + 7, 8):
                prefetch(table, (later, k))
            for k in range(len(x)):
                x[k] = table[position, k]
        else:
            read_values(samples, position, x)
        center_values(samples, x, work.values[i])
        work.offsets[i] = bins.offsets[start + i]


@step
def _weigh(logs: Array, work: Work, b: int) -> None:
    """Find a tile's exponents, and make the bin's moments relative to any new peaks."""
    moments, peaks, rows, exponents = work.moments[b], work.peaks[b], work.rows, work.exponents
    for part in range(len(peaks)):
        peak = previous = load(peaks, (part, 0))
        terms = work.terms[b, part]
        for i in range(len(logs)):
            exponent = add_exponents(rows[i], terms, full(peak, logs[i]))
            store(exponents, (part, i, 0), exponent)
            peak = maximum(exponent, peak)
        if lanes_above(peak, previous):
            store(peaks, (part, 0), peak)
            decay = exp2_above(previous - peak, -_DEPTH)
            for power in range(len(moments)):
                for k in range(moments.shape[1]):
                    at, factor = (power, k, part * LANES), decay * decay if k == SQUARES else decay
                    store(moments, at, load(moments, at) * factor)


@step
def _gather(rows: int, cutoff: float, work: Work, b: int) -> int:
    """Pack the weights of the samples that have any, and count them."""
    peaks, exponents, kept, weights, count = (
        work.peaks[b],
        work.exponents,
        work.kept,
        work.weights,
        0,
    )
    last = len(peaks) - 1
    floor, other = load(peaks, (0, 0)) - cutoff, load(peaks, (last, 0)) - cutoff
    for i in range(rows):
        gaps = load(exponents, (0, i, 0)) - floor
        if last:
            gaps = maximum(load(exponents, (last, i, 0)) - other, gaps)
        kept[count] = i
        count += lanes_above(gaps, -1) != 0
    for part in range(len(peaks)):
        peak = load(peaks, (part, 0))
        for j in range(count):
            exponent = load(exponents, (part, kept[j], 0))
            store(weights, (j, part * LANES), exp2_above(exponent - peak, -cutoff))
    work.live[b] += count
    return count


@step
def _add_moments(work: Work, b: int, count: int) -> None:
    weights, panel, kept, values, offsets = (
        work.weights,
        work.panel,
        work.kept,
        work.values,
        work.offsets,
    )
    source = weights
    for power in range(work.moments.shape[1] if count else 0):
        sums = work.moments[b, power]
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
def _close_bin(line: Line, middle: float, rise: float, work: Work, b: int) -> None:
    """End a bin, before one whose middle is higher by ``rise``."""
    for part in range(work.peaks.shape[1]):
        if work.live[b]:
            _hand_out(line, middle, work, b, part)
        # Under every tilt, some earlier sample is worth this much in the next bin.
        store(work.peaks, (b, part, 0), load(work.peaks, (b, part, 0)) - rise)
    work.live[b] = 0


@step
def _hand_out(line: Line, middle: float, work: Work, b: int, part: int) -> None:
    """Add a bin's moments to every tilt's sums, and clear them."""
    moments, sums, tops = work.moments[b], work.sums[b, part], work.tops[b, part]
    gains, lane = work.gains, part * LANES
    for first in range(0, sums.shape[1], ROWS):
        for row in range(ROWS):
            level = load(work.peaks, (b, part, 0)) + line.steps[first + row] * middle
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
            for power in range(len(moments)):
                moment = load(moments, (power, k, lane))
                block = add_outer(line.series, (kind, power, first), 1, moment, block)
            earlier = load_block(sums, (k, first, 0), block) * load_block(gains, (kind, 1), block)
            store(sums, (k, first, 0), fma(block, load_block(gains, (kind, 0), block), earlier))
    for power in range(len(moments)):
        for k in range(len(sums)):
            store(moments, (power, k, lane), full(moments, 0))
