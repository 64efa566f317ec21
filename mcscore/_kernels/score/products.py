"""The weighted sums of a tile, shared by the kernels that put queries in the lanes.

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
    width = len(sums) - VALUES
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
    # Four values at once make twelve independent sums, enough to keep both FMA units busy.
    for k in range(2, width - 3, 4):
        a = b = c = d = full(weights, 0)
        for i in range(count):
            weight, row = load(weights, (i, 0)), item(kept, i)
            a = fma(weight, item(rows, (row, column + k)), a)
            b = fma(weight, item(rows, (row, column + k + 1)), b)
            c = fma(weight, item(rows, (row, column + k + 2)), c)
            d = fma(weight, item(rows, (row, column + k + 3)), d)
        _add_four(sums, VALUES + k, a, b, c, d)
    if width % 4 == 0:
        a = b = full(weights, 0)
        for i in range(count):
            weight, row = load(weights, (i, 0)), item(kept, i)
            a = fma(weight, item(rows, (row, column + width - 2)), a)
            b = fma(weight, item(rows, (row, column + width - 1)), b)
        add_to(sums, (width, 0), a)
        add_to(sums, (width + 1, 0), b)


@step
def _add_four(sums: Array, first: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    add_to(sums, (first, 0), a)
    add_to(sums, (first + 1, 0), b)
    add_to(sums, (first + 2, 0), c)
    add_to(sums, (first + 3, 0), d)


@step
def write_lane(out: Averages, at: int, sums: Array, lane: int, peak: float, center: Array) -> None:
    """Finish one lane, whose weights are relative to 2^peak and values to ``center``."""
    total = sums[TOTAL, lane]
    out.log_total[at] = peak * LN_2 + math.log(total)
    out.ess[at] = total * total / sums[SQUARES, lane]
    for k in range(len(center)):
        out.mean[at, k] = center[k] + sums[VALUES + k, lane] / total
