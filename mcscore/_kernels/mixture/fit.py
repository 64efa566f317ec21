"""A round of expectation–maximisation: each sample's share in each component, and their moments.

A sample has a last coordinate of 1, so that one product serves a mean and a matrix alike.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import kernel, step
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, load, store
from ..score.products import add_values, four_dots
from ..score.tally import softmax

# Samples whose shares are found before any are added up: a multiple of every vector width.
TILE = 192
# A share under 2^−_CUTOFF changes no fit, and skipping those saves most of the moments' cost.
_CUTOFF = 24.0


class Points(NamedTuple):
    """Samples (1, x), in tiles that are filled up with samples of no weight."""

    rows: Array  # (tiles, TILE, 1 + d, filled up to whole vectors)
    lanes: Array  # (tiles, TILE / LANES, 1 + d, LANES): the same, one to a lane
    weights: Array  # (tiles, TILE)


class Work(NamedTuple):
    """One thread's working memory."""

    shares: Array  # (K, TILE)
    weighted: Array  # (TILE, LANES)
    kept: Array  # (TILE,)
    totals: Array  # (2, LANES)


def workspace(components: int) -> Work:
    """Make working memory for a number of components."""
    shares, weighted = aligned_zeros((components, TILE)), aligned_zeros((TILE, LANES))
    return Work(shares, weighted, np.empty(TILE, np.int64), np.empty((2, LANES)))


@kernel
def expect(
    points: Points,
    whiteners: Array,
    heights: Array,
    work: Work,
    moments: Array,
    log_densities: Array,
    start: int,
    stop: int,
) -> None:
    """Add tiles ``start`` to ``stop`` to the ``moments``, or if those are empty fill the densities.

    ``whiteners`` (K, d filled up to fours, 1 + d) take (1, x) to standard normal, and are lower
    triangular. ``moments[k, b, a, lane]`` gains Σ share·x[a]·x[b·LANES + lane], for a in block b
    or an earlier one.
    """
    shares, totals, width = work.shares, work.totals, points.lanes.shape[2]
    for tile in range(start, stop):
        for i in range(0, TILE, LANES):
            _log_weights(points.lanes[tile, i // LANES], whiteners, heights, shares, i)
            peak, total = softmax(shares, i, _CUTOFF, load(points.weights, (tile, i)))
            store(totals, (0, 0), peak)
            store(totals, (1, 0), total)
            for lane in range(0 if len(moments) else LANES):
                log_densities[tile, i + lane] = totals[0, lane] + math.log(totals[1, lane])
        rows = points.rows[tile]
        for k in range(len(moments)):
            count = 0
            for i in range(TILE):
                work.kept[count] = i
                count += shares[k, i] > 0
            for block in range(moments.shape[1] if count else 0):
                for i in range(count):
                    row = work.kept[i]
                    store(work.weighted, (i, 0), load(rows, (row, block * LANES)) * shares[k, row])
                some = min((block + 1) * LANES, width + width % 2)
                add_values(moments[k, block, :some], work.weighted, work.kept, count, rows, 0)


@step
def _log_weights(x: Array, whiteners: Array, heights: Array, out: Array, first: int) -> None:
    zero = full(x, 0)
    for k in range(len(heights)):
        squares = zero
        for j in range(0, whiteners.shape[1], 4):
            rows, count = (j, j + 1, j + 2, j + 3), min(j + 5, len(x))
            a, b, c, d = four_dots(whiteners[k], rows, 0, x, count, (zero, zero, zero, zero))
            squares += fma(a, a, b * b) + fma(c, c, d * d)
        store(out, (k, first), fma(squares, -0.5, heights[k]))
