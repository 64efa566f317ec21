"""Steps that kernels share: above all, two matrix products, a block of registers at a time.

A block of queries has an array ``sums`` of shape (2 + k, lanes): the total weight, the total
squared weight, then the weighted sums of k values. k is even.
"""

import math

from ..._runtime.blocks import ROWS, add_outer, fill_rows
from ..._runtime.exp import LN_2
from ..._runtime.jit import step
from ..._runtime.types import Array
from ..._runtime.vector import Vector, add_to, fma, full, lane_sum, load, load_lanes, prefetch
from .records import Averages

TOTAL, SQUARES, VALUES = 0, 1, 2
# More sums than this are a wide sample's, and are no longer in cache when their turn comes.
_CACHED_SUMS = 64
# Enough partial sums of squares to fill whole registers of any width.
_SQUARE_LANES = 32

Four = tuple[Vector, Vector, Vector, Vector]


@step
def four_dots(
    rows: Array, at: tuple[int, int, int, int], column: int, lanes: Array, count: int, start: Four
) -> Four:
    """Add to ``start`` the products of ``rows[at, column:]`` with ``count`` rows of ``lanes``."""
    a, b, c, d = start
    for k in range(count):
        factor = load(lanes, (k, 0))
        a = fma(factor, rows[at[0], column + k], a)
        b = fma(factor, rows[at[1], column + k], b)
        c = fma(factor, rows[at[2], column + k], c)
        d = fma(factor, rows[at[3], column + k], d)
    return a, b, c, d


@step
def add_dots(rows: Array, first: int, lanes: Array, count: int, block: Vector) -> Vector:
    """Add to a block the products of ``rows[first:]`` with ``count`` rows of ``lanes``."""
    for k in range(count):
        block = add_outer(rows, (first, k), rows.shape[1], load(lanes, (k, 0)), block)
    return block


@step
def add_weighted(
    sums: Array, weights: Array, kept: Array, count: int, rows: Array, column: int
) -> None:
    """Add the first ``count`` weights of a tile, with the values ``rows[kept[i], column:]``."""
    if (len(sums) - VALUES) % ROWS == 0:  # two values beside the totals would leave a ragged end
        add_totals(sums, weights, count)
        add_values(sums[VALUES:], weights, kept, count, rows, column)
        return
    total = squares = full(weights, 0)
    pair = full(fill_rows(weights, (0, 0), 2), 0)
    for i in range(count):
        weight = load(weights, (i, 0))
        total += weight
        squares = fma(weight, weight, squares)
        pair = add_outer(rows, (kept[i], column), 1, weight, pair)
    add_to(sums, (TOTAL, 0), total)
    add_to(sums, (SQUARES, 0), squares)
    add_to(sums, (VALUES, 0), pair)
    add_values(sums[VALUES + 2 :], weights, kept, count, rows, column + 2)


@step
def add_values(
    sums: Array, weights: Array, kept: Array, count: int, rows: Array, column: int
) -> None:
    """Add weighted values alone, one to each of an even number of ``sums``."""
    width, tile = len(sums), (weights, kept, count, rows)
    for k in range(0, width - ROWS + 1, ROWS):
        for j in range(0, ROWS * sums.shape[1] if width > _CACHED_SUMS else 0, 8):
            prefetch(sums, (k, j))
        add_to(sums, (k, 0), _weighted(tile, column + k, fill_rows(weights, (0, 0), ROWS)))
    if width % ROWS >= 4:
        k = width - width % ROWS
        add_to(sums, (k, 0), _weighted(tile, column + k, fill_rows(weights, (0, 0), 4)))
    if width % 4:
        k = width - 2
        add_to(sums, (k, 0), _weighted(tile, column + k, fill_rows(weights, (0, 0), 2)))


@step
def _weighted(tile: tuple[Array, Array, int, Array], column: int, like: Vector) -> Vector:
    weights, kept, count, rows = tile
    block = full(like, 0)
    for i in range(count):
        block = add_outer(rows, (kept[i], column), 1, load(weights, (i, 0)), block)
    return block


@step
def add_totals(sums: Array, weights: Array, count: int) -> None:
    """Add the weights and their squares alone."""
    total = squares = full(weights, 0)
    for i in range(count):
        weight = load(weights, (i, 0))
        total += weight
        squares = fma(weight, weight, squares)
    add_to(sums, (TOTAL, 0), total)
    add_to(sums, (SQUARES, 0), squares)


@step
def add_squares(
    sums: Array, centers: Array, weights: Array, kept: Array, count: int, rows: Array, column: int
) -> None:
    """As `add_values`, for the values' squared distances from each lane's ``centers``."""
    for k in range(len(sums)):
        center, total = load(centers, (k, 0)), full(weights, 0)
        for i in range(count):
            gap = rows[kept[i], column + k] - center
            total = fma(gap * gap, load(weights, (i, 0)), total)
        add_to(sums, (k, 0), total)


@step
def write_totals(
    out: Averages, at: int, sums: Array, lane: int, peak: float, least: float
) -> float:
    """Finish a lane's totals, which are relative to 2^peak, and give the total weight.

    ``least`` is added to it, so that a lane with no weights left still has a logarithm.
    """
    total = sums[TOTAL, lane] + least
    out.log_total[at] = peak * LN_2 + math.log(total)
    out.ess[at] = total * total / (sums[SQUARES, lane] + least * least)
    return total


@step
def squared_length(point: Array) -> float:
    """Give |point|², in float64 from partial sums in the point's own type."""
    whole, square = len(point) - len(point) % _SQUARE_LANES, 0.0
    if whole:
        terms = full(load_lanes(point, 0, _SQUARE_LANES), 0)
        for k in range(0, whole, _SQUARE_LANES):
            part = load_lanes(point, k, _SQUARE_LANES)
            terms = fma(part, part, terms)
        square += lane_sum(terms)
    for k in range(whole, len(point)):
        square += point[k] * point[k]
    return square
