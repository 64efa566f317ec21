"""Weighs every window of every image against a query's, with neighbouring pixels in the lanes.

A window's exponent is the sum of its pixels' terms, in base 2. A block of images goes through the
box filter a row at a time, which keeps the work in the first cache. A row's *places* are its
columns, and any that wrapping repeats, in whole vectors. With k values at each, a row has the shape
(vectors, k, lanes), so that every stride in a loop is a constant.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.jit import kernel, step
from ...._runtime.stacks import STACK, get, load_stack, put
from ...._runtime.types import Array
from ...._runtime.vector import fma, full, load_register, prefetch, register_lanes, store
from ..samples import row_of
from .block import Block, Rows, Source, choose_columns, fill
from .box import Filter, five, restart, sum_across, sum_down
from .weighing import Span, Totals, Weighing, add_centers, add_windows, normalise, settle

# Blocks' sums that add up in the working type before they go into float64.
TERMS = 256


class Grid(NamedTuple):
    """Which windows meet.

    A *move* along an axis is five numbers: how far on the images' windows are, the range of the
    query's windows that they may match, and the range of those windows' pixels.
    """

    radius: int  # from a window's centre to its last row
    rows: Array  # where each row starts among all places, going round again for wrapping
    down: Array  # (n, 5)
    across: Array  # (m, 5): with ranges of whole vectors
    columns: Array  # (m, places): the images' column at each place
    fences: Array  # (m, places): 0 at the windows that match, and infinite elsewhere


class Images(NamedTuple):
    """The samples to go through."""

    source: Source
    positions: Array
    bias: Array  # (count,): log₂ w
    groups: Array  # what `Windows.exclude` is compared with, or empty for the positions
    cutoff: float


class Windows(NamedTuple):
    """A few queries."""

    terms: Array  # (M, H, vectors, 2·C, lanes): the anchor, and then the negated slope
    bend: Array  # (M, 1, vectors, 1, lanes): −λ/2, and 0 past the last column
    exclude: Array  # (M,)
    shares: Array  # (M, H, vectors, 1, lanes): 1 over each total, to spread weights; or empty


class Work(NamedTuple):
    """One thread's working memory, which starts as zeros."""

    block: Block
    bias: Array  # (STACK, lanes)
    recent: Totals  # of the last few terms, in the working type
    exponents: Filter
    weights: Filter


@kernel
def window_sums(
    grid: Grid, images: Images, windows: Windows, totals: Totals, work: Work, start: int, stop: int
) -> None:
    """Add terms ``start`` to ``stop``: one for each block, each move across, and each move down."""
    downs, ways = len(grid.down), len(grid.across)
    for place in range(totals.peaks.size):
        work.recent.peaks[0, 0, 0, 0, place] = totals.peaks[0, 0, 0, 0, place]
    for group in range(start // downs, (stop + downs - 1) // downs):
        first, across = group // ways * STACK, group % ways
        if ways > 1 or group == start // downs:
            choose_columns(work.block, grid.columns[across], images.source.width)
        fill(work.block, images.source, _rows(images, first))
        ahead, terms = _rows(images, first + STACK), max(group * downs, start)
        for query in range(len(windows.bend)):
            _set_bias(images, first, windows.exclude[query], work.bias)
            for term in range(terms, min((group + 1) * downs, stop)):
                move, fetching = (term - group * downs, across), query == 0 and term == terms
                _add_move(grid, images, windows, query, work, move, ahead, fetching)
                if (term + 1) % TERMS == 0 or term + 1 == stop:
                    settle(work.recent, totals, query)


@step
def _position(images: Images, number: int) -> int:
    return images.positions[min(number, len(images.positions) - 1)]


@step
def _rows(images: Images, first: int) -> Rows:
    samples = images.source.samples
    a, b = row_of(samples, _position(images, first)), row_of(samples, _position(images, first + 1))
    c = row_of(samples, _position(images, first + 2))
    return a, b, c, row_of(samples, _position(images, first + 3))


@step
def _set_bias(images: Images, first: int, exclude: int, out: Array) -> None:
    for b in range(STACK):
        position = _position(images, first + b)
        group = images.groups[position] if len(images.groups) else position
        wanted = first + b < len(images.positions) and group != exclude
        store(out, b, full(load_register(out, 0), images.bias[position] if wanted else -np.inf))


@step
def _add_move(
    grid: Grid,
    images: Images,
    windows: Windows,
    query: int,
    work: Work,
    move: tuple[int, int],
    ahead: Rows,
    fetching: bool,
) -> None:
    """Weigh the block's windows that are one distance on. Meanwhile, fetch the images ``ahead``."""
    shift, start, stop, first, last = five(grid.down[move[0]])
    _, left, right, leftmost, rightmost = five(grid.across[move[1]])
    rows, radius = grid.rows, grid.radius
    y, channels, raw = work.block.y[0, 0, 0, 0], work.block.y.shape[2], images.source.samples.raw
    terms, bend = windows.terms[query, 0, 0, 0], windows.bend[query, 0, 0, 0]
    peaks, sums = work.recent.peaks[query, 0, 0, 0], work.recent.sums[query, 0, 0, 0]
    summed, fences = work.recent.sums.shape[3] - 1, grid.fences[move[1]]
    weighing = Weighing(y, work.bias[0], fences, -images.cutoff, peaks, sums, summed)
    exponents, weights, spreading = work.exponents, work.weights, len(windows.shares) > 0
    restart(exponents)
    restart(weights)
    fetches = fetching * ((raw.shape[1] - 1) // (64 * (last - first)) + 1)  # cache lines a row
    slot = later = 0  # where the next row goes, in the exponents' ring and in the weights'
    for row in range(first, last + 2 * radius if spreading else stop + radius):
        if row < last:
            for line in range((row - first) * fetches, (row - first + 1) * fetches):
                for b in range(STACK):
                    prefetch(raw, (ahead[b], 64 * line))
            span = rows[row], rows[row + shift], leftmost, rightmost
            if channels == 3:  # a constant count unrolls the loop
                _pixel_terms(terms, bend, y, 3, span, exponents.ring[slot])
            else:
                _pixel_terms(terms, bend, y, channels, span, exponents.ring[slot])
        center, top = row - radius, row - 2 * radius
        if center < stop:
            slot = sum_down(exponents, slot, row - first, row >= last, leftmost, rightmost)
        if start <= center < stop:
            sum_across(exponents, left, right)
            span = rows[center], rows[center + shift], left, right
            if spreading:
                shares = windows.shares[query, 0, 0, 0]
                normalise(weighing, exponents, shares, span, weights.ring[later])
            else:
                add_centers(weighing, exponents, span)
        if spreading and center >= start:
            later = sum_down(weights, later, center - start, center >= stop, left, right)
            if top >= first:
                sum_across(weights, leftmost, rightmost)
                add_windows(weighing, weights, (rows[top], rows[top + shift], leftmost, rightmost))


@step
def _pixel_terms(
    query: Array, bend: Array, y: Array, channels: int, span: Span, out: Array
) -> None:
    """Give one row's terms, summed over the channels."""
    (row, source, start, stop), lanes = span, register_lanes(y)
    for place in range(start, stop, lanes):
        bends = load_stack(bend, place, 0)
        terms = full(bends, 0)
        for k in range(channels):
            at = 2 * channels * (row + place) + k * lanes
            gap = load_stack(query, at, 0) - get(y, channels * (source + place) + k * lanes)
            terms = fma(gap, fma(gap, bends, load_stack(query, at + channels * lanes, 0)), terms)
        put(out, place, terms)
