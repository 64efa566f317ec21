"""Sums over the tree, with a bound on the error relative to the sum itself.

A walk keeps a lower bound on the sum. It skips a node whose largest possible weight is within
the node's share of the tolerance, uses the node's moments if a polynomial is that close to
exp(ℓ) on its box, and otherwise opens it. Exponents are in base 2, and a vector of four holds
one coordinate in each lane.
"""

import numpy as np

from .._runtime.exp import LOG2_E, exp2_above
from .._runtime.jit import kernel, step
from .._runtime.vector import (
    Vector,
    add_to,
    fma,
    full,
    item,
    lane_max,
    lane_sum,
    lanes_above,
    load_lanes,
    lowest_bit,
    maximum,
    minimum,
    store,
    where_positive,
)
from .._types import Array
from .chebyshev import NODES, ORDER, TO_COEFFICIENTS, combine
from .records import Exponents
from .tree_build import CHILD, HIGH, LOG_MASS, LOW, MEAN, SLOT, START, STOP, VARIANCE, Tree

# A walk's sums: Σ w·exp(ℓ)·(x − anchor) in the first lanes, then Σ w·exp(ℓ), over 2^SCALE.
TOTAL, SCALE, SUMS_WIDTH = 3, 4, 5
# A query's terms: a vector each, then the curvature. The mode is measured from the anchor.
_ANCHOR, _SLOPE, _MODE, _CURVATURE = 0, 4, 8, 12
# The rows of working memory. Coefficients have zeros around them, so they can be shifted.
_WEIGHT, _MOMENT, _SCRATCH, _EDGE = 0, 3, 6, 8

_LEAF_LANES = 8  # twelve would not leave registers for the four sums
_LANE_NUMBERS = np.arange(float(_LEAF_LANES))
_HEADROOM = 400.0  # weights may pass 2^SCALE by this many binary orders before sums are rescaled

# Degree ORDER − 2 leaves the last moment for x·exp(ℓ). If |f| ≤ M on the Bernstein ellipse of
# size ρ, that interpolant is within 4Mρ^−degree/(ρ − 1) of f. Any ρ gives a bound; these four
# span the useful range.
_RHO = np.array([1.8, 2.6, 3.7, 5.5])
_MAJOR, _MINOR = (_RHO + 1 / _RHO) / 2, (_RHO - 1 / _RHO) / 2
_SQUARES = _MAJOR**2 + _MINOR**2
_TURN = _MAJOR / _SQUARES
_LOG_DECAY = np.log2(4 * _RHO ** (2.0 - ORDER) / (_RHO - 1))
_TO_COEFFICIENTS = TO_COEFFICIENTS * (np.arange(ORDER) < ORDER - 1)


@kernel
def tree_sums(
    tree: Tree, queries: Exponents, tolerance: float, out: Array, start: int, stop: int
) -> None:
    """Fill ``out[start:stop]``, of width ``SUMS_WIDTH``, to a relative error of 2^tolerance."""
    stack = np.empty(tree.depth + 2, np.int64)
    heights = np.empty(tree.depth + 2, np.float64)
    terms = np.empty(_CURVATURE + 1, np.float64)
    work = np.empty((1, _SCRATCH + 2, ORDER + 2 * _EDGE), np.float64)[0]
    for k in range(len(terms)):
        terms[k] = 0.0
    for row in range(len(work)):
        for n in range(work.shape[1]):
            work[row, n] = row < _MOMENT and n == _EDGE  # an absent axis has the factor 1
    for query in range(start, stop):
        curvature = terms[_CURVATURE] = queries.curvature[query] * LOG2_E
        for axis in range(len(tree.points)):
            slope = terms[_SLOPE + axis] = queries.slope[query, axis] * LOG2_E
            terms[_ANCHOR + axis] = queries.anchor[query, axis]
            terms[_MODE + axis] = slope / curvature if slope else 0.0
        _walk(tree, terms, tolerance, out[query], stack, heights, work)


@step
def _walk(
    tree: Tree,
    terms: Array,
    tolerance: float,
    sums: Array,
    stack: Array,
    heights: Array,
    work: Array,
) -> None:
    links, boxes, d = tree.links, tree.boxes, len(tree.points)
    store(sums, 0, full(load_lanes(sums, 0, 4), 0))
    sums[SCALE] = -np.inf
    # The n-th approximation may use c/((n + c)(n + c + 1)) of the tolerance, and those shares
    # add up to 1. They are most even when c is about the number of approximations.
    usual = 6.0**d
    used = 0.0
    # Rounding in the moments is about 2^−44 of a node's largest possible weight.
    rounding_room = max(tolerance + 44, 4.0)
    lower = -np.inf
    stack[0], heights[0], size = 0, _upper_bound(boxes, 0, terms), 1
    while size:
        size -= 1
        node, upper = item(stack, size), item(heights, size)
        share = _log2_below(usual / ((used + usual) * (used + usual + 1)))
        if upper < lower + tolerance + share:
            used += 1
            continue
        child = item(links, (node, CHILD))
        if child < 0:
            _add_leaf(tree, node, terms, upper, sums)
            lower = max(lower, sums[SCALE] + _log2_below(sums[TOTAL]))
            continue
        if item(links, (node, SLOT)) >= 0:
            lower = max(lower, _lower_bound(boxes, node, terms))
            # Half is for interpolation and half for the terms that are left out.
            allowed = lower + tolerance + share - upper - 1
            if upper < lower + rounding_room and _log_error(boxes, node, terms) < allowed:
                _add_polynomial(tree, node, terms, upper, allowed, sums, work)
                lower = max(lower, sums[SCALE] + _log2_below(sums[TOTAL]))
                used += 1
                continue
        left, right = _upper_bound(boxes, child, terms), _upper_bound(boxes, child + 1, terms)
        # The heavier child goes first, to raise the lower bound early.
        stack[size], heights[size] = child + (right <= left), min(left, right)
        stack[size + 1], heights[size + 1] = child + (right > left), max(left, right)
        size += 2


@step
def _log2_below(x: float) -> float:
    """At most 0.09 under log₂ x, read from the bits of x."""
    return np.float64(max(x, 0.0)).view(np.int64) * 2.0**-52 - 1023


@step
def _sides(boxes: Array, node: int, terms: Array) -> tuple[Vector, Vector]:
    """Give the box's low corner, measured from the anchor, and its lengths."""
    low = load_lanes(boxes, (node, LOW), 4)
    return low - load_lanes(terms, _ANCHOR, 4), load_lanes(boxes, (node, HIGH), 4) - low


@step
def _upper_bound(boxes: Array, node: int, terms: Array) -> float:
    """Give log₂ of the node's mass times the largest exp(ℓ) on its box."""
    anchor = load_lanes(terms, _ANCHOR, 4)
    low, high = load_lanes(boxes, (node, LOW), 4), load_lanes(boxes, (node, HIGH), 4)
    best = minimum(maximum(load_lanes(terms, _MODE, 4), low - anchor), high - anchor)
    exponent = best * fma(best, -0.5 * terms[_CURVATURE], load_lanes(terms, _SLOPE, 4))
    return lane_sum(exponent) + item(boxes, (node, LOG_MASS))


@step
def _lower_bound(boxes: Array, node: int, terms: Array) -> float:
    """Bound log₂ of the node's sum from below, by Jensen's inequality."""
    low, length = _sides(boxes, node, terms)
    slope, bend = load_lanes(terms, _SLOPE, 4), -0.5 * terms[_CURVATURE]
    mean = low + load_lanes(boxes, (node, MEAN), 4)
    far = abs(low) + length
    rounding = far * (abs(slope) - far * bend) * 1e-13
    exponent = lane_sum(mean * fma(mean, bend, slope) - rounding)
    return exponent + bend * item(boxes, (node, VARIANCE)) + item(boxes, (node, LOG_MASS))


@step
def _parabola(boxes: Array, node: int, terms: Array) -> tuple[Vector, Vector, Vector]:
    """Write each axis's ℓ as bt − ct²/2 − top for t in [−1, 1], with a maximum of 0."""
    low, length = _sides(boxes, node, terms)
    half = length * 0.5
    b = (load_lanes(terms, _SLOPE, 4) - (low + half) * terms[_CURVATURE]) * half
    c = half * terms[_CURVATURE] * half
    best = minimum(abs(b) / c, 1)
    return b, c, best * (abs(b) - c * best * 0.5)


@step
def _log_error(boxes: Array, node: int, terms: Array) -> float:
    """Bound log₂ of the interpolation error on the box, relative to the largest value there."""
    b, c, top = _parabola(boxes, node, terms)
    turn = abs(b) / c
    error = full(b, np.inf)
    for i in range(len(_RHO)):
        # The real part of the exponent on the ellipse is a parabola in the angle's cosine.
        cosine = minimum(turn * _TURN[i], 1)
        height = cosine * (abs(b) * _MAJOR[i] - c * cosine * (0.5 * _SQUARES[i]))
        error = minimum(height + c * (0.5 * _MINOR[i] * _MINOR[i]) + _LOG_DECAY[i], error)
    return lane_max(error - top) + 2  # three errors e compound to less than 4e


@step
def _rescale(sums: Array, scale: float) -> None:
    vector = load_lanes(sums, 0, 4)
    store(sums, 0, vector * exp2_above(full(vector, sums[SCALE] - scale), -1000))
    sums[SCALE] = scale


@step
def _add_polynomial(
    tree: Tree, node: int, terms: Array, upper: float, allowed: float, sums: Array, work: Array
) -> None:
    """Add the node's sums from its moments, less terms that add up to under 2^allowed."""
    d, moments = len(tree.points), tree.moments[item(tree.links, (node, SLOT))]
    b, c, top = _parabola(tree.boxes, node, terms)
    store(work, (_SCRATCH + 1, 0), b)
    store(work, (_SCRATCH + 1, 4), c)
    store(work, (_SCRATCH + 1, 8), top)
    t = load_lanes(NODES, 0, ORDER)
    for axis in range(d):
        parabola = work[_SCRATCH + 1, axis:]
        exponent = fma(t, fma(t, -0.5 * parabola[4], parabola[0]), -parabola[8])
        store(work, (_SCRATCH, 0), exp2_above(exponent, -200))
        coefficients = combine(work[_SCRATCH], 0, 1, _TO_COEFFICIENTS, ORDER)
        store(work, (_WEIGHT + axis, _EDGE), coefficients)
    for axis in range(d):
        # t·T_n = (T_n−1 + T_n+1)/2, except that t·T_0 = T_1.
        work[_WEIGHT + axis, _EDGE] *= 2
        lower = load_lanes(work, (_WEIGHT + axis, _EDGE - 1), ORDER)
        higher = load_lanes(work, (_WEIGHT + axis, _EDGE + 1), ORDER)
        store(work, (_MOMENT + axis, _EDGE), (lower + higher) * 0.5)
        work[_WEIGHT + axis, _EDGE] *= 0.5

    planes = ORDER if d == 3 else 1
    powers = exp2_above(full(b, allowed), -1000)
    _contract(moments, planes, lane_max(powers) / (2 * planes), work)

    if upper > sums[SCALE] + _HEADROOM:
        _rescale(sums, upper)
    low, length = _sides(tree.boxes, node, terms)
    found, total = load_lanes(work, (_SCRATCH, 0), 4), work[_SCRATCH, TOTAL]
    height = exp2_above(full(b, upper - sums[SCALE]), -1000)
    add_to(sums, 0, fma(found + total, length * 0.5, low * total) * height)
    sums[TOTAL] += total * lane_max(height)


@step
def _contract(moments: Array, planes: int, limit: float, work: Array) -> None:
    """Sum moments times coefficients into the scratch row: Σ f·t on each axis, then Σ f.

    No moment exceeds 1, so each plane stops where its remaining coefficients are under
    ``limit``.
    """
    tail = 0.0
    for j in range(ORDER - 1, -1, -1):
        tail += max(abs(work[_WEIGHT + 1, _EDGE + j]), abs(work[_MOMENT + 1, _EDGE + j]))
        work[_SCRATCH, j] = tail
    tails = load_lanes(work, (_SCRATCH, 0), ORDER)
    plain = second = third = full(tails, 0)
    for i in range(planes):
        weight, moment = work[_WEIGHT + 2, _EDGE + i], work[_MOMENT + 2, _EDGE + i]
        a = b = full(tails, 0)
        for j in range(lowest_bit(~lanes_above(tails * max(abs(weight), abs(moment)), limit))):
            row = load_lanes(moments, (i * ORDER + j, 0), ORDER)
            a = fma(row, item(work, (_WEIGHT + 1, _EDGE + j)), a)
            b = fma(row, item(work, (_MOMENT + 1, _EDGE + j)), b)
        plain, second, third = fma(a, weight, plain), fma(b, weight, second), fma(a, moment, third)
    weights = load_lanes(work, (_WEIGHT, _EDGE), ORDER)
    work[_SCRATCH, 0] = lane_sum(plain * load_lanes(work, (_MOMENT, _EDGE), ORDER))
    work[_SCRATCH, 1] = lane_sum(second * weights)
    work[_SCRATCH, 2] = lane_sum(third * weights)
    work[_SCRATCH, TOTAL] = lane_sum(plain * weights)


@step
def _leaf_exponents(
    tree: Tree, i: int, last: int, terms: Array
) -> tuple[Vector, Vector, Vector, Vector]:
    """Give log₂ w + ℓ for a vector of samples, and their coordinates from the anchor."""
    points, bend = tree.points, -0.5 * terms[_CURVATURE]
    x = load_lanes(points, (0, i), _LEAF_LANES) - terms[_ANCHOR]
    y = z = full(x, 0)
    exponent = fma(x, fma(x, bend, terms[_SLOPE]), load_lanes(tree.log_weights, i, _LEAF_LANES))
    if len(points) > 1:
        y = load_lanes(points, (1, i), _LEAF_LANES) - terms[_ANCHOR + 1]
        exponent = fma(y, fma(y, bend, terms[_SLOPE + 1]), exponent)
    if len(points) > 2:
        z = load_lanes(points, (2, i), _LEAF_LANES) - terms[_ANCHOR + 2]
        exponent = fma(z, fma(z, bend, terms[_SLOPE + 2]), exponent)
    if i + _LEAF_LANES > last:
        inside = (last - i) - load_lanes(_LANE_NUMBERS, 0, _LEAF_LANES)
        exponent = where_positive(inside, exponent, -np.inf)
    return exponent, x, y, z


@step
def _add_leaf(tree: Tree, node: int, terms: Array, upper: float, sums: Array) -> None:
    """Add a leaf's samples exactly."""
    low, length = _sides(tree.boxes, node, terms)
    if lanes_above(length, 0) == 0:  # copies of one point, however many: the bound is the sum
        if upper > sums[SCALE] + _HEADROOM:
            _rescale(sums, upper)
        height = exp2_above(full(low, upper - sums[SCALE]), -1000)
        add_to(sums, 0, low * height)
        sums[TOTAL] += lane_max(height)
        return
    first, last = item(tree.links, (node, START)), item(tree.links, (node, STOP))
    zero = full(load_lanes(_LANE_NUMBERS, 0, _LEAF_LANES), 0)
    if upper + 1e-14 * abs(upper) >= sums[SCALE] + _HEADROOM:
        # The box's maximum may be far above that of its samples, so scale by what they have.
        tops = zero - np.inf
        for i in range(first, last, _LEAF_LANES):
            tops = maximum(_leaf_exponents(tree, i, last, terms)[0], tops)
        _rescale(sums, max(sums[SCALE], lane_max(tops)))
    scale = sums[SCALE]
    total = along_x = along_y = along_z = zero
    for i in range(first, last, _LEAF_LANES):
        exponent, x, y, z = _leaf_exponents(tree, i, last, terms)
        weight = exp2_above(exponent - scale, -200)
        total += weight
        along_x, along_y = fma(weight, x, along_x), fma(weight, y, along_y)
        along_z = fma(weight, z, along_z)
    sums[0] += lane_sum(along_x)
    sums[1] += lane_sum(along_y)
    sums[2] += lane_sum(along_z)
    sums[TOTAL] += lane_sum(total)
