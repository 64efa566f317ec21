"""The two matrix products, four vectors at a time: twelve registers keep both FMA units busy.

A block of queries has an array ``sums`` of shape (2 + k, lanes): the total weight, the total
squared weight, then the weighted sums of k values. k is even.
"""

import math

from ..._runtime.exp import LN_2
from ..._runtime.jit import step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, Vector, add_to, fma, full, item, load, store
from .records import Averages

TOTAL, SQUARES, VALUES = 0, 1, 2

Four = tuple[Vector, Vector, Vector, Vector]


@step
def four_dots(
    rows: Array, at: tuple[int, int, int, int], column: int, lanes: Array, count: int, start: Four
) -> Four:
    """Add to ``start`` the products of ``rows[at, column:]`` with ``count`` rows of ``lanes``."""
    a, b, c, d = start
    for k in range(count):
        factor = load(lanes, (k, 0))
        a = fma(factor, item(rows, (at[0], column + k)), a)
        b = fma(factor, item(rows, (at[1], column + k)), b)
        c = fma(factor, item(rows, (at[2], column + k)), c)
        d = fma(factor, item(rows, (at[3], column + k)), d)
    return a, b, c, d


@step
def add_weighted(
    sums: Array,
    factors: Array,
    scales: Array | None,
    weights: Array,
    kept: Array,
    count: int,
    rows: Array,
    column: int,
) -> None:
    """Add the first ``count`` weights of a tile, with the values ``rows[kept[i], column:]``.

    A weight is ``factors[i] * scales[kept[i] * LANES]``, which is left in ``weights``. Without
    ``scales``, the two arrays are the same.
    """
    a = b = c = d = full(weights, 0)
    for i in range(count):
        weight, row = load(factors, (i, 0)), item(kept, i)
        if scales is not None:
            weight *= item(scales, row * LANES)
            store(weights, (i, 0), weight)
        a += weight
        b = fma(weight, weight, b)
        c = fma(weight, item(rows, (row, column)), c)
        d = fma(weight, item(rows, (row, column + 1)), d)
    _add_four(sums, 0, a, b, c, d)
    add_values(sums[VALUES + 2 :], weights, kept, count, rows, column + 2)


@step
def add_values(
    sums: Array, weights: Array, kept: Array, count: int, rows: Array, column: int
) -> None:
    """Add weighted values alone, one to each of an even number of ``sums``."""
    width = len(sums)
    for k in range(0, width - 3, 4):
        a = b = c = d = full(weights, 0)
        for i in range(count):
            weight, row = load(weights, (i, 0)), item(kept, i)
            a = fma(weight, item(rows, (row, column + k)), a)
            b = fma(weight, item(rows, (row, column + k + 1)), b)
            c = fma(weight, item(rows, (row, column + k + 2)), c)
            d = fma(weight, item(rows, (row, column + k + 3)), d)
        _add_four(sums, k, a, b, c, d)
    if width % 4:
        a = b = full(weights, 0)
        for i in range(count):
            weight, row = load(weights, (i, 0)), item(kept, i)
            a = fma(weight, item(rows, (row, column + width - 2)), a)
            b = fma(weight, item(rows, (row, column + width - 1)), b)
        add_to(sums, (width - 2, 0), a)
        add_to(sums, (width - 1, 0), b)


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
            gap = item(rows, (item(kept, i), column + k)) - center
            total = fma(gap * gap, load(weights, (i, 0)), total)
        add_to(sums, (k, 0), total)


@step
def _add_four(sums: Array, first: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    add_to(sums, (first, 0), a)
    add_to(sums, (first + 1, 0), b)
    add_to(sums, (first + 2, 0), c)
    add_to(sums, (first + 3, 0), d)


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
