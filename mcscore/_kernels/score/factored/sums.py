"""The factored sweep: every point under every tilt, without an exponential for each pair.

Sample i's weight for point m under tilt t is K[m, i]·g[t, i], so the sums of each value y are
one matrix product, of K·y with g. Each factor is scaled by its own largest value, so the product
is tiny where they peak on different samples. The caller tells those entries from the peaks, and
redoes them.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, add_outer, fill_rows
from ...._runtime.exp import LOG2_E, exp2_above
from ...._runtime.jit import kernel, step, view_step
from ...._runtime.memory import aligned_zeros
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    add_to,
    full,
    lanes_above,
    lanes_for,
    load,
    maximum,
    store,
)
from ..products import SQUARES, TOTAL, VALUES
from ..records import Averages, Exponents
from ..samples import Samples, read_values
from ..sweeps import add_exponents, begin, center_values, write_averages

# Long tiles spend less on adding up, and wide ones must still fit the second cache.
_LONGEST_TILE, _SHORTEST_TILE, _TILE_NUMBERS = 240, 32, 2**15
# Tilts multiplied at once. They must lie in one vector, which at 128 bits has six lanes.
_TILTS = ROWS if LANES % ROWS == 0 else LANES // 2
# Factors peak at 2^HEIGHT, where a tile's sum of squared products just fits float32.
HEIGHT = 29.0
# By item size: factors this many binary orders lower are dropped, so that the square of a
# product is never subnormal.
CUTOFFS = {4: 60.0, 8: 250.0}


class Slab(NamedTuple):
    """A run of samples, and the tilts' factors g at them."""

    samples: Samples
    first: int  # the position where the run starts
    log_weights: Array  # (N,)
    factors: Array  # (tilt blocks, N, LANES): first log ratios, then relative to 2^peaks
    peaks: Array  # (tilts, rounded up to whole blocks)
    cutoff: float


class Work(NamedTuple):
    """One thread's working memory."""

    terms: Array  # (parts, 2d + 1, LANES): anchors, slopes and curvatures
    peaks: Array  # (parts, LANES)
    exponents: Array  # (parts, tile, LANES)
    rows: Array  # (tile, k): the values as read, if the samples have no table
    values: Array  # (tile, width): as y, for the rows that have any weight
    factors: Array  # (tile, lanes): K at those
    panel: Array  # (tile, lanes): K², or K times one of the values
    tilts: Array  # (2, tilt blocks, tile, LANES): g, and its square
    sums: Array  # (2 + width, tilts rounded up, lanes)


def tile_length(k: int) -> int:
    """Choose how many samples of k values go together."""
    return min(max(_TILE_NUMBERS // k, _SHORTEST_TILE), _LONGEST_TILE)


def workspace(d: int, k: int, width: int, tilts: int, dtype: np.dtype) -> Work:
    """Make working memory for ``width`` means, of k values in d dimensions."""
    lanes, tile = lanes_for(dtype.itemsize), tile_length(k)
    return Work(
        aligned_zeros((lanes // LANES, 2 * d + 1, LANES)),
        np.empty((lanes // LANES, LANES)),
        aligned_zeros((lanes // LANES, tile, LANES)),
        np.empty((tile, k)),
        np.empty((tile, width), dtype),
        aligned_zeros((tile, lanes), dtype),
        aligned_zeros((tile, lanes), dtype),
        aligned_zeros((2, -(-tilts // LANES), tile, LANES), dtype),
        aligned_zeros((VALUES + width, tilts + -tilts % _TILTS, lanes)),
    )


@kernel
def tilt_factors(
    slab: Slab, tilts: Exponents, terms: Array, spare: Array, start: int, stop: int
) -> None:
    """Fill the slab's factors and peaks for blocks ``start`` to ``stop`` of the tilts."""
    for block in range(start, stop):
        peak, factors = slab.peaks[block * LANES :], slab.factors[block]
        begin(tilts, block * LANES, terms, peak)
        for row in range(0, len(factors), len(spare)):
            _exponents(_tile(slab, row, spare), slab.log_weights[row:], terms, peak, factors[row:])
        _exponentiate(factors, len(factors), peak, slab.cutoff)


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
    count, sums, lanes = len(points.curvature), work.sums, work.sums.shape[2]
    length = len(work.rows)
    tiles, blocks = (len(slab.log_weights) + length - 1) // length, (count + lanes - 1) // lanes
    for task in range(start, stop):
        segment, first = task // blocks, task % blocks * lanes
        for part in range(len(work.peaks)):
            begin(points, first + part * LANES, work.terms[part], work.peaks[part])
            for k in range(len(sums)):
                for tilt in range(sums.shape[1]):
                    store(sums, (k, tilt, part * LANES), full(sums, 0))
        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            table = _tile(slab, tile * length, work.rows)
            _point_factors(table, slab.cutoff, work)
            _add_tile(work, _gather(slab, tile * length, table, work))
        _finish(slab, work, first, point_peaks[segment], out, segment, segments)


@view_step
def _tile(slab: Slab, row: int, spare: Array) -> Array:
    """Give the values of the tile that starts at a row of the slab."""
    samples, first = slab.samples, slab.first + row
    count = min(len(spare), len(slab.log_weights) - row)
    if len(samples.table):
        return samples.table[first : first + count]
    for i in range(count):
        read_values(samples, first + i, spare[i])
    return spare[:count]


@step
def _exponents(
    table: Array, log_weights: Array | None, terms: Array, peak: Array, out: Array
) -> None:
    """Give ℓ at each row, and raise each lane's peak to the largest.

    With log weights, those are added, and so are the log ratios that ``out`` holds.
    """
    top = load(peak, 0)
    for i in range(len(table)):
        exponent = full(out, 0)
        if log_weights is not None:
            exponent = (load(out, (i, 0)) + log_weights[i]) * LOG2_E
        exponent = add_exponents(table[i], terms, exponent)
        store(out, (i, 0), exponent)
        top = maximum(exponent, top)
    store(peak, 0, top)


@step
def _exponentiate(out: Array, count: int, peak: Array, cutoff: float) -> None:
    for i in range(count):
        store(out, (i, 0), exp2_above(load(out, (i, 0)) - load(peak, 0), -cutoff) * 2.0**HEIGHT)


@step
def _point_factors(table: Array, cutoff: float, work: Work) -> None:
    """Find K at a tile's rows, and make the sums relative to any new peaks."""
    for part in range(len(work.peaks)):
        peak, sums = work.peaks[part], work.sums
        previous = load(peak, 0)
        _exponents(table, None, work.terms[part], peak, work.exponents[part])
        _exponentiate(work.exponents[part], len(table), peak, cutoff)
        if lanes_above(load(peak, 0), previous):
            decay = exp2_above(previous - load(peak, 0), -cutoff)
            for k in range(len(sums)):
                factor = decay * decay if k == SQUARES else decay
                for tilt in range(sums.shape[1]):
                    at = k, tilt, part * LANES
                    store(sums, at, load(sums, at) * factor)


@step
def _gather(slab: Slab, row: int, table: Array, work: Work) -> int:
    """Pack the rows that have weight at any point, and count them."""
    count = 0
    for i in range(len(table)):
        live = 0
        for part in range(len(work.peaks)):
            factor = load(work.exponents, (part, i, 0))
            store(work.factors, (count, part * LANES), factor)
            live |= lanes_above(factor, 0)
        if live:
            for block in range(len(slab.factors)):
                factor = load(slab.factors, (block, row + i, 0))
                store(work.tilts, (0, block, count, 0), factor)
                store(work.tilts, (1, block, count, 0), factor * factor)
            center_values(slab.samples, table[i], work.values[count])
            count += 1
    return count


@step
def _add_tile(work: Work, count: int) -> None:
    factors, panel, sums = work.factors, work.panel, work.sums
    for k in range(len(sums) if count else 0):
        for i in range(count if k == SQUARES else 0):
            store(panel, (i, 0), load(factors, (i, 0)) * load(factors, (i, 0)))
        for i in range(count if k >= VALUES else 0):
            store(panel, (i, 0), load(factors, (i, 0)) * work.values[i, k - VALUES])
        left, right = factors if k == TOTAL else panel, work.tilts[1 if k == SQUARES else 0]
        for tilt in range(0, sums.shape[1], _TILTS):
            block = full(fill_rows(left, (0, 0), _TILTS), 0)
            for i in range(count):
                at = tilt // LANES, i, tilt % LANES
                block = add_outer(right, at, 1, load(left, (i, 0)), block)
            add_to(sums, (k, tilt, 0), block)


@step
def _finish(
    slab: Slab, work: Work, first: int, peaks: Array, out: Averages, segment: int, segments: int
) -> None:
    """Write a block's averages, and its points' peaks."""
    sums, count = work.sums, len(peaks)
    tilts, least = len(out.ess) // (segments * count), 2.0 ** (2 * (HEIGHT - slab.cutoff))
    for tilt in range(tilts):
        for lane in range(min(sums.shape[2], count - first)):
            at = (segment * tilts + tilt) * count + first + lane
            peak = peaks[first + lane] = work.peaks[lane // LANES, lane % LANES]
            top = peak + slab.peaks[tilt] - 2 * HEIGHT
            write_averages(slab.samples, sums[:, tilt], lane, top, least, out, at)
