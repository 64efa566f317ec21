"""Adds a node to one query's sums: from its moments, or a leaf sample by sample."""

import numpy as np

from ...._runtime.exp import exp2_above
from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    Vector,
    add_to,
    fma,
    full,
    lane_max,
    lane_sum,
    lanes_above,
    load,
    load_lanes,
    lowest_bit,
    maximum,
    store,
)
from .bounds import ALLOWED, ANCHOR, CURVATURE, SLOPE, TOP, B, C
from .build import HIGH, LOW, START, STOP
from .chebyshev import NODES, ORDER, TO_COEFFICIENTS

# A query's sums: Σ w·exp(ℓ)·(x − anchor) on each axis, then Σ w·exp(ℓ), over 2^SCALE.
TOTAL, SCALE, SUMS_WIDTH = 3, 4, 5
# The rows of ``factors``: each axis's exp(ℓ) and its t·exp(ℓ), then sums along the first axis.
_MOMENT, _PLAIN, _SECOND, _THIRD, _TAILS, FACTORS = 3, 6, 7, 8, 9, 10

_LEAF_LANES = 8  # twelve would not leave registers for the four sums
EDGE = 24  # room for any vector on either side of a leaf's exponents
_HEADROOM = 40.0  # weights may pass 2^SCALE by this many binary orders before sums are rescaled


@step
def _make_room(sums: Array, exponent: float) -> float:
    """Rescale the sums if 2^exponent would tower over them, and give their scale."""
    if exponent > sums[SCALE] + _HEADROOM:
        store(sums, 0, load_lanes(sums, 0, 4) * 2.0 ** (sums[SCALE] - exponent))
        sums[SCALE] = exponent
    return sums[SCALE]


@step
def add_polynomial(
    moments: Array,
    box: Array,
    d: int,
    terms: Array,
    lane: int,
    upper: float,
    factors: Array,
    sums: Array,
) -> None:
    """Add a node from its moments, given the box's b, c and top in ``terms``."""
    t, height = load_lanes(NODES, 0, ORDER), upper - _make_room(sums, upper)
    for axis in range(d):
        slope = fma(t, -0.5 * terms[C + axis, lane], terms[B + axis, lane])
        f = exp2_above(fma(t, slope, height - terms[TOP + axis, lane]), -500)
        store(factors, (axis, 0), f)
        store(factors, (_MOMENT + axis, 0), f * t)
        height = 0.0
    if d == 3:
        _sum_planes(moments, 2.0 ** terms[ALLOWED, lane], factors)
    else:
        plain, second = _combine(factors, 1, moments, 0, len(moments))
        store(factors, (_PLAIN, 0), plain)
        store(factors, (_SECOND, 0), second)
    f, plain = load_lanes(factors, (0, 0), ORDER), load_lanes(factors, (_PLAIN, 0), ORDER)
    total = lane_sum(plain * f)
    for axis in range(d):
        along = load_lanes(factors, (_PLAIN + axis, 0), ORDER) if axis else plain * t
        low, high = box[LOW + axis], box[HIGH + axis]
        # Places in the box turn into distances from the anchor.
        inside = (lane_sum(along * f) + total) * 0.5 * (high - low)
        sums[axis] += inside + (low - terms[ANCHOR + axis, lane]) * total
    sums[TOTAL] += total


@step
def _sum_planes(moments: Array, allowed: float, factors: Array) -> None:
    """Sum over two axes of three. No moment exceeds 1, so small coefficients are left out."""
    for axis in (1, 2):
        plain, moment = _combine(factors, axis, TO_COEFFICIENTS, 0, ORDER)
        store(factors, (axis, 0), plain)
        store(factors, (_MOMENT + axis, 0), moment)
    limit, tail = allowed / (2 * ORDER), 0.0
    for j in range(ORDER - 1, -1, -1):
        tail += _larger_size(factors, 1, j)
        factors[_TAILS, j] = tail
    for row in range(_PLAIN, _TAILS):
        store(factors, (row, 0), full(load_lanes(factors, (0, 0), ORDER), 0))
    for i in range(ORDER):
        tails = load_lanes(factors, (_TAILS, 0), ORDER) * _larger_size(factors, 2, i)
        count = lowest_bit(~lanes_above(tails, limit))
        if count:
            a, b = _combine(factors, 1, moments, i * ORDER, count)
            add_to(factors, (_PLAIN, 0), a * factors[2, i])
            add_to(factors, (_SECOND, 0), b * factors[2, i])
            add_to(factors, (_THIRD, 0), a * factors[_MOMENT + 2, i])


@step
def _larger_size(factors: Array, axis: int, j: int) -> float:
    return max(abs(factors[axis, j]), abs(factors[_MOMENT + axis, j]))


@step
def _combine(
    factors: Array, axis: int, rows: Array, first: int, count: int
) -> tuple[Vector, Vector]:
    """Sum ``count`` of the rows, weighted by an axis's exp(ℓ) and by its t·exp(ℓ)."""
    plain = moment = full(load_lanes(rows, (0, 0), ORDER), 0)
    for i in range(count):
        row = load_lanes(rows, (first + i, 0), ORDER)
        plain = fma(row, factors[axis, i], plain)
        moment = fma(row, factors[_MOMENT + axis, i], moment)
    return plain, moment


@step
def add_leaf(
    points: Array,
    log_weights: Array,
    span: Array,
    log_mass: float,
    terms: Array,
    lane: int,
    upper: float,
    exponents: Array,
    sums: Array,
) -> None:
    """Add a leaf's samples exactly."""
    first, last = span[START], span[STOP]
    d, bend = len(points), -0.5 * terms[CURVATURE, lane]
    # Reading starts on a cache line, and what lies outside the leaf is then given no weight.
    start = first & -_LEAF_LANES
    shift = EDGE - start
    for i in range(start, last, _LEAF_LANES):
        exponent = load_lanes(log_weights, i, _LEAF_LANES)
        for axis in range(3):
            if axis < d:
                gap = load_lanes(points, (axis, i), _LEAF_LANES) - terms[ANCHOR + axis, lane]
                exponent = fma(gap, fma(gap, bend, terms[SLOPE + axis, lane]), exponent)
        store(exponents, i + shift, exponent)
    top = full(exponents, -np.inf)
    zero = total = x = y = z = full(load_lanes(exponents, 0, _LEAF_LANES), 0)
    store(exponents, first + shift - _LEAF_LANES, zero - np.inf)
    store(exponents, last + shift, full(load_lanes(exponents, 0, EDGE), -np.inf))
    if upper + 1e-14 * abs(upper) >= sums[SCALE] + _HEADROOM:
        # The box's maximum may be far above that of its samples, so scale by what they have.
        for i in range(first, last, LANES):
            top = maximum(load(exponents, i + shift), top)
        _make_room(sums, lane_max(top))
    scale = sums[SCALE]
    for i in range(start, (last + _LEAF_LANES - 1) & -_LEAF_LANES, LANES):
        store(exponents, i + shift, exp2_above(load(exponents, i + shift) - scale, -200))
    # An absent axis repeats the first, in a lane of the sums that nothing reads.
    second, third = 1 * (d > 1), 2 * (d > 2)
    anchors = (terms[ANCHOR, lane], terms[ANCHOR + 1, lane], terms[ANCHOR + 2, lane])
    for i in range(start, last, _LEAF_LANES):
        weight = load_lanes(exponents, i + shift, _LEAF_LANES)
        total += weight
        x = fma(weight, load_lanes(points, (0, i), _LEAF_LANES) - anchors[0], x)
        y = fma(weight, load_lanes(points, (second, i), _LEAF_LANES) - anchors[1], y)
        z = fma(weight, load_lanes(points, (third, i), _LEAF_LANES) - anchors[2], z)
    # A lone sample may stand for many copies. Their count could be lost in a large exponent.
    copies = 2.0 ** (log_mass - log_weights[first]) if last == first + 1 else 1.0
    sums[0] += lane_sum(x) * copies
    sums[1] += lane_sum(y) * copies
    sums[2] += lane_sum(z) * copies
    sums[TOTAL] += lane_sum(total) * copies
