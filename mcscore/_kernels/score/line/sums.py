"""The sweep along a line, where tilt t's log weights are a + τ·y + c with |τ| ≤ 1.

Samples are sorted by y, into bins. Within one, exp(τ·y) is a short polynomial in a sample's
offset from the middle. So each point sums a bin once for each power of that offset, and every
tilt's sums are a combination of those moments. Each bin has its own scale, so nothing underflows.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, add_outer, fill_rows, load_block
from ...._runtime.exp import exp2_above
from ...._runtime.jit import kernel, step, view_step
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
from ..samples import Samples, exponent_at, read_values, values_at
from ..sweeps import add_exponents, begin, center_values, write_averages

# The most samples that go together. Their weights and moments' factors fit the first cache.
TILE = 96
# A scale this many binary orders under another is 0 beside it. Its square is still normal.
_DEPTH = 250.0
_LEAST_TOTAL = 1e-100
# Sorted samples are scattered in memory, so each is fetched this many turns before its own.
_AHEAD = 12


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
    """One thread's working memory."""

    terms: Array  # (parts, 2d + 1, LANES)
    peaks: Array  # (parts, LANES): the bin's scale
    exponents: Array  # (parts, TILE, LANES)
    rows: Array  # (TILE, k): the values as read, if the samples have no table
    values: Array  # (TILE, width): as y
    kept: Array  # (TILE,): the rows that have any weight. The next three are for those
    offsets: Array  # (TILE,)
    weights: Array  # (TILE, lanes)
    panel: Array  # (TILE, lanes): those times a power of the offset
    moments: Array  # (powers, 2 + width, lanes)
    gains: Array  # (2, 2, ROWS, LANES): of the bin's sums and the earlier ones; then their squares
    tops: Array  # (parts, T, LANES): the scale of each tilt's sums
    sums: Array  # (parts, 2 + width, T, LANES)


def workspace(d: int, k: int, width: int, line: Line, dtype: np.dtype) -> Work:
    """Make working memory for ``width`` means, of k values in d dimensions."""
    lanes, (_, powers, tilts), even = (
        lanes_for(dtype.itemsize),
        line.series.shape,
        width + width % 2,
    )
    parts = lanes // LANES
    return Work(
        aligned_zeros((parts, 2 * d + 1, LANES)),
        np.empty((parts, LANES)),
        aligned_zeros((parts, TILE, LANES)),
        np.empty((TILE, k)),
        np.zeros((TILE, even), dtype),
        np.empty(TILE, np.int64),
        np.empty(TILE, dtype),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((TILE, lanes), dtype),
        aligned_zeros((powers, VALUES + even, lanes)),
        aligned_zeros((2, 2, ROWS, LANES)),
        aligned_zeros((parts, tilts, LANES)),
        aligned_zeros((parts, VALUES + even, tilts, LANES)),
    )


@kernel
def add_line_terms(
    samples: Samples, first: int, pair: Exponents, spare: Array, out: Array, start: int, stop: int
) -> None:
    """Add two exponents to ``out[:, start:stop]``, whose columns start at position ``first``."""
    for i in range(start, stop):
        x = values_at(samples, first + i, spare)
        for j in range(2):
            out[j, i] += exponent_at(x, pair, j)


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
    for task in range(start, stop):
        segment, first = task // blocks, task % blocks * lanes
        for part in range(len(work.peaks)):
            begin(points, first + part * LANES, work.terms[part], work.peaks[part])
            for tilt in range(work.tops.shape[1]):
                store(work.tops, (part, tilt, 0), full(work.tops, -np.inf))
        last, live = (segment + 1) * len(middles) // segments - 1, 0
        for tile in range(segment * len(middles) // segments, last + 1):
            _weigh(bins, bins.starts[tile], bins.starts[tile + 1], work)
            kept = _gather(bins, bins.starts[tile], bins.starts[tile + 1], work)
            _add_moments(work, kept)
            live += kept
            rise = middles[min(tile + 1, last)] - middles[tile]
            if rise or tile == last:
                for part in range(len(work.peaks)):
                    if live:
                        _close_bin(line, middles[tile], part, work)
                    # Under every tilt, some earlier sample is worth this much in the next bin.
                    store(work.peaks, (part, 0), load(work.peaks, (part, 0)) - rise)
                live = 0
        for tilt in range(tilts):
            for point in range(min(lanes, count - first)):
                part, lane = point // LANES, point % LANES
                at = (segment * tilts + tilt) * count + first + point
                top, sums = (
                    work.tops[part, tilt, lane] + line.levels[tilt],
                    work.sums[part, :, tilt],
                )
                write_averages(bins.samples, sums, lane, top, _LEAST_TOTAL, out, at)


@view_step
def _row(bins: Bins, at: int, spare: Array) -> Array:
    table = bins.samples.table
    return table[bins.positions[at]] if len(table) else spare


@step
def _weigh(bins: Bins, start: int, stop: int, work: Work) -> None:
    """Find a tile's exponents, and make the bin's moments relative to any new peaks."""
    table, moments = bins.samples.table, work.moments
    for at in range(start, start if len(table) else stop):
        read_values(bins.samples, bins.positions[at], work.rows[at - start])
    for part in range(len(work.peaks)):
        peak = previous = load(work.peaks, (part, 0))
        for at in range(start, stop):
            later = bins.positions[min(at + _AHEAD, len(bins.positions) - 1)]
            for k in range(0, table.shape[1] + 7 if len(table) else 0, 8):
                prefetch(table, (later, k))
            x, log = _row(bins, at, work.rows[at - start]), full(peak, bins.logs[at])
            exponent = add_exponents(x, work.terms[part], log)
            store(work.exponents, (part, at - start, 0), exponent)
            peak = maximum(exponent, peak)
        if lanes_above(peak, previous):
            store(work.peaks, (part, 0), peak)
            decay = exp2_above(previous - peak, -_DEPTH)
            for power in range(len(moments)):
                for k in range(moments.shape[1]):
                    place, factor = (
                        (power, k, part * LANES),
                        decay * decay if k == SQUARES else decay,
                    )
                    store(moments, place, load(moments, place) * factor)


@step
def _gather(bins: Bins, start: int, stop: int, work: Work) -> int:
    """Pack the samples that have weight at any point, and count them."""
    count, floor = 0, -bins.cutoff
    for i in range(stop - start):
        live = 0
        for part in range(len(work.peaks)):
            live |= lanes_above(
                load(work.exponents, (part, i, 0)) - load(work.peaks, (part, 0)), floor
            )
        work.kept[count] = i
        count += live != 0
    for part in range(len(work.peaks)):
        peak = load(work.peaks, (part, 0))
        for j in range(count):
            exponent = load(work.exponents, (part, work.kept[j], 0))
            store(work.weights, (j, part * LANES), exp2_above(exponent - peak, floor))
    for j in range(count):
        i = work.kept[j]
        work.offsets[j] = bins.offsets[start + i]
        center_values(bins.samples, _row(bins, start + i, work.rows[i]), work.values[i])
    return count


@step
def _add_moments(work: Work, count: int) -> None:
    source, panel, kept, values = work.weights, work.panel, work.kept, work.values
    for power in range(len(work.moments) if count else 0):
        sums = work.moments[power]
        total = squares = full(panel, 0)
        pair = full(fill_rows(panel, (0, 0), 2), 0)
        for j in range(count):
            weight = load(source, (j, 0)) * work.offsets[j] if power else load(source, (j, 0))
            store(panel, (j, 0), weight)
            total += weight
            squares = fma(weight, load(work.weights, (j, 0)), squares)
            pair = add_outer(values, (kept[j], 0), 1, weight, pair)
        add_to(sums, (TOTAL, 0), total)
        add_to(sums, (SQUARES, 0), squares)
        add_to(sums, (VALUES, 0), pair)
        add_values(sums[VALUES + 2 :], panel, kept, count, values, 2)
        source = panel


@step
def _close_bin(line: Line, middle: float, part: int, work: Work) -> None:
    """Add a bin's moments to every tilt's sums, and clear them."""
    moments, sums, gains, lane = work.moments, work.sums[part], work.gains, part * LANES
    for first in range(0, sums.shape[1], ROWS):
        for row in range(ROWS):
            level = load(work.peaks, (part, 0)) + line.steps[first + row] * middle
            top = load(work.tops, (part, first + row, 0))
            store(work.tops, (part, first + row, 0), maximum(level, top))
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
