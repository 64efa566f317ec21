"""Sums over the tree, with a bound on the error relative to the sum itself.

A walk keeps a lower bound on the sum. It skips a node whose largest possible weight is within
the node's share of the tolerance, uses the node's moments if a polynomial is that close to
exp(ℓ) on its box, and otherwise opens it. Exponents are in base 2, and a vector of four holds
one coordinate in each lane.
"""

from typing import NamedTuple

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
# `Work.terms` has a vector for each of these. The mode is measured from the anchor.
_ANCHOR, _SLOPE, _MODE, _B, _C, _TOP, _FOUND, _TERMS_WIDTH = range(0, 32, 4)
# `Work.factors` has a row for each axis's exp(ℓ), then for each axis's t·exp(ℓ), then a spare.
_MOMENT, _TAILS = 3, 6

_LEAF_LANES = 8  # twelve would not leave registers for the four sums
_LANE_NUMBERS = np.arange(float(_LEAF_LANES))
_HEADROOM = 40.0  # weights may pass 2^SCALE by this many binary orders before sums are rescaled

# If |f| ≤ M on the Bernstein ellipse of size ρ, the interpolants of f and t·f are within
# 4Mρ^(2 − ORDER)/(ρ − 1) of them. Any ρ gives a bound; these four span the useful range.
_RHO = np.array([1.8, 2.6, 3.7, 5.5])
_MAJOR, _MINOR = (_RHO + 1 / _RHO) / 2, (_RHO - 1 / _RHO) / 2
_ELLIPSES = np.column_stack(
    [_MAJOR, _MAJOR**2 + _MINOR**2, _MINOR**2 / 2, np.log2(4 * _RHO ** (2.0 - ORDER) / (_RHO - 1))]
)


class Work(NamedTuple):
    """One thread's working memory."""

    stack: Array  # nodes to visit
    uppers: Array  # their upper bounds
    terms: Array
    factors: Array
    exponents: Array  # of one leaf


def workspace(depth: int, leaf: int) -> Work:
    """Make working memory for a tree of the given depth and leaf size."""
    factors = np.zeros((_TAILS + 1, ORDER))
    factors[:_MOMENT, 0] = 1  # for the axes that are absent
    stack, uppers = np.empty(depth + 2, np.int64), np.empty(depth + 2)
    return Work(stack, uppers, np.zeros(_TERMS_WIDTH), factors, np.empty(leaf + _LEAF_LANES))


@kernel
def tree_sums(
    tree: Tree,
    queries: Exponents,
    order: Array,
    tolerance: float,
    work: Work,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill the rows ``order[start:stop]`` of ``out``, to a relative error of 2^tolerance."""
    points, log_weights, links, boxes, moments = tree
    stack, uppers, terms, factors, exponents = work
    # The n-th approximation may use c/((n + c)(n + c + 1)) of the tolerance, and those shares
    # add up to 1. They are most even when c is about the number of approximations.
    usual = 6.0 ** len(points)
    # Rounding in the moments is about 2^−44 of a node's largest possible weight.
    rounding_room = _larger(tolerance + 44, 4.0)
    for position in range(start, stop):
        query = item(order, position)
        curvature = item(queries.curvature, query) * LOG2_E
        for axis in range(len(points)):
            slope = terms[_SLOPE + axis] = item(queries.slope, (query, axis)) * LOG2_E
            terms[_ANCHOR + axis] = item(queries.anchor, (query, axis))
            terms[_MODE + axis] = slope / curvature if slope else 0.0
        sums = out[query]
        store(sums, 0, full(load_lanes(sums, 0, 4), 0))
        lower = sums[SCALE] = -np.inf
        used, size = 0.0, 0
        stack[0], uppers[0] = 0, _upper_bound(boxes, size, terms, curvature)
        while size >= 0:
            node, upper = item(stack, size), item(uppers, size)
            size -= 1
            share = tolerance + _log2_below(usual / ((used + usual) * (used + usual + 1)))
            if upper < lower + share:
                used += 1
                continue
            child, slot = item(links, (node, CHILD)), item(links, (node, SLOT))
            if slot >= 0:
                lower = _larger(_lower_bound(boxes, node, terms, curvature), lower)
            # Half the share is for interpolation, and half for the terms that are left out.
            allowed = lower + share - upper - 1
            if child < 0:
                first, last = item(links, (node, START)), item(links, (node, STOP))
                _add_leaf(points, log_weights, first, last, terms, curvature, exponents, sums)
            elif (
                slot >= 0
                and upper < lower + rounding_room
                and _log_error(boxes, node, terms, curvature) < allowed
            ):
                _sum_polynomial(moments[slot], len(points), terms, upper, allowed, factors, sums)
                low, length = _sides(boxes, node, terms)
                total = item(terms, _FOUND + TOTAL)
                add_to(sums, 0, (load_lanes(terms, _FOUND, 4) + total) * length * 0.5 + low * total)
                sums[TOTAL] += total
                used += 1
            else:
                left = _upper_bound(boxes, child, terms, curvature)
                right = _upper_bound(boxes, child + 1, terms, curvature)
                # The heavier child goes on top, to raise the lower bound early.
                at_left, at_right = size + 1 + (left >= right), size + 2 - (left >= right)
                stack[at_left], uppers[at_left] = child, left
                stack[at_right], uppers[at_right] = child + 1, right
                size += 2
                continue
            lower = _larger(sums[SCALE] + _log2_below(sums[TOTAL]), lower)


@step
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@step
def _log2_below(x: float) -> float:
    """At most 0.09 under log₂ x, read from the bits of x."""
    return np.float64(x).view(np.int64) * 2.0**-52 - 1023 if x > 0 else -np.inf


@step
def _sides(boxes: Array, node: int, terms: Array) -> tuple[Vector, Vector]:
    """Give the box's low corner, measured from the anchor, and its lengths."""
    low = load_lanes(boxes, (node, LOW), 4)
    return low - load_lanes(terms, _ANCHOR, 4), load_lanes(boxes, (node, HIGH), 4) - low


@step
def _upper_bound(boxes: Array, node: int, terms: Array, curvature: float) -> float:
    """Give log₂ of the node's mass times the largest exp(ℓ) on its box."""
    anchor = load_lanes(terms, _ANCHOR, 4)
    low, high = load_lanes(boxes, (node, LOW), 4), load_lanes(boxes, (node, HIGH), 4)
    best = minimum(maximum(load_lanes(terms, _MODE, 4), low - anchor), high - anchor)
    exponent = best * fma(best, -0.5 * curvature, load_lanes(terms, _SLOPE, 4))
    return lane_sum(exponent) + item(boxes, (node, LOG_MASS))


@step
def _lower_bound(boxes: Array, node: int, terms: Array, curvature: float) -> float:
    """Bound log₂ of the node's sum from below, by Jensen's inequality."""
    low, length = _sides(boxes, node, terms)
    slope, bend = load_lanes(terms, _SLOPE, 4), -0.5 * curvature
    mean = low + load_lanes(boxes, (node, MEAN), 4)
    far = abs(low) + length
    rounding = far * (abs(slope) - far * bend) * 1e-13
    exponent = lane_sum(mean * fma(mean, bend, slope) - rounding)
    return exponent + bend * item(boxes, (node, VARIANCE)) + item(boxes, (node, LOG_MASS))


@step
def _log_error(boxes: Array, node: int, terms: Array, curvature: float) -> float:
    """Bound log₂ of the interpolation error on the box, relative to the largest value there.

    Each axis's ℓ is bt − ct²/2 for t in [−1, 1], with a maximum of top. Those go in ``terms``.
    """
    low, length = _sides(boxes, node, terms)
    half = length * 0.5
    b = (load_lanes(terms, _SLOPE, 4) - (low + half) * curvature) * half
    c = half * curvature * half
    steep = abs(b)
    turn = steep / c
    top = minimum(turn, 1) * (steep - c * minimum(turn, 1) * 0.5)
    store(terms, _B, b)
    store(terms, _C, c)
    store(terms, _TOP, top)
    error = full(b, np.inf)
    for i in range(len(_ELLIPSES)):
        # On the ellipse, the exponent's real part is a parabola in the angle's cosine.
        major, squares = item(_ELLIPSES, (i, 0)), item(_ELLIPSES, (i, 1))
        cosine = minimum(turn * (major / squares), 1)
        height = cosine * (steep * major - c * cosine * (0.5 * squares))
        error = minimum(height + fma(c, item(_ELLIPSES, (i, 2)), item(_ELLIPSES, (i, 3))), error)
    return lane_max(error - top) + 2  # three errors e compound to less than 4e


@step
def _make_room(sums: Array, exponent: float) -> float:
    """Rescale the sums if 2^exponent would tower over them, and give their scale."""
    if exponent > sums[SCALE] + _HEADROOM:
        store(sums, 0, load_lanes(sums, 0, 4) * 2.0 ** (sums[SCALE] - exponent))
        sums[SCALE] = exponent
    return sums[SCALE]


@step
def _sum_polynomial(
    moments: Array, d: int, terms: Array, upper: float, allowed: float, factors: Array, sums: Array
) -> None:
    """Put a node's Σ f·t on each axis, and its Σ f, in ``terms``, on the scale of ``sums``."""
    t, height = load_lanes(NODES, 0, ORDER), upper - _make_room(sums, upper)
    for axis in range(d):
        slope = fma(t, -0.5 * item(terms, _C + axis), item(terms, _B + axis))
        f = exp2_above(fma(t, slope, height - item(terms, _TOP + axis)), -500)
        store(factors, (axis, 0), f)
        store(factors, (_MOMENT + axis, 0), f * t)
        height = 0.0
    planes, count, limit = 1, len(moments), 0.0
    if d == 3:
        # No moment exceeds 1, so a plane can stop where its remaining coefficients are small.
        planes, limit, tail = ORDER, 2.0**allowed / (2 * ORDER), 0.0
        for row in (1, 2, _MOMENT + 1, _MOMENT + 2):
            store(factors, (row, 0), combine(factors[row], 0, 1, TO_COEFFICIENTS, count // ORDER))
        for j in range(ORDER - 1, -1, -1):
            tail += _larger(abs(item(factors, (1, j))), abs(item(factors, (_MOMENT + 1, j))))
            factors[_TAILS, j] = tail
    plain = second = third = full(t, 0)
    for i in range(planes):
        weight, moment = item(factors, (2, i)), item(factors, (_MOMENT + 2, i))
        if d == 3:
            tails = load_lanes(factors, (_TAILS, 0), ORDER) * _larger(abs(weight), abs(moment))
            count = lowest_bit(~lanes_above(tails, limit))
        a = b = full(t, 0)
        for j in range(count):
            values = load_lanes(moments, (i * ORDER + j, 0), ORDER)
            a = fma(values, item(factors, (1, j)), a)
            b = fma(values, item(factors, (_MOMENT + 1, j)), b)
        plain, second, third = fma(a, weight, plain), fma(b, weight, second), fma(a, moment, third)
    f = load_lanes(factors, (0, 0), ORDER)
    terms[_FOUND] = lane_sum(plain * f * t)
    terms[_FOUND + 1] = lane_sum(second * f)
    terms[_FOUND + 2] = lane_sum(third * f)
    terms[_FOUND + TOTAL] = lane_sum(plain * f)


@step
def _add_leaf(
    points: Array,
    log_weights: Array,
    first: int,
    last: int,
    terms: Array,
    curvature: float,
    exponents: Array,
    sums: Array,
) -> None:
    """Add a leaf's samples exactly."""
    d, bend, lanes = len(points), -0.5 * curvature, load_lanes(_LANE_NUMBERS, 0, _LEAF_LANES)
    top = full(lanes, -np.inf)
    for i in range(first, last, _LEAF_LANES):
        exponent = load_lanes(log_weights, i, _LEAF_LANES)
        for axis in range(3):
            if axis < d:
                gap = load_lanes(points, (axis, i), _LEAF_LANES) - item(terms, _ANCHOR + axis)
                exponent = fma(gap, fma(gap, bend, item(terms, _SLOPE + axis)), exponent)
        exponent = where_positive((last - i) - lanes, exponent, -np.inf)
        store(exponents, i - first, exponent)
        top = maximum(exponent, top)
    # The box's maximum may be far above that of its samples, so scale by what they have.
    scale = _make_room(sums, lane_max(top))
    for i in range(0, last - first, _LEAF_LANES):
        store(exponents, i, exp2_above(load_lanes(exponents, i, _LEAF_LANES) - scale, -200))
    # An absent axis repeats the first, in a lane of the sums that nothing reads.
    second, third = int(d > 1), 2 * (d > 2)
    total = x = y = z = full(lanes, 0)
    for i in range(first, last, _LEAF_LANES):
        weight = load_lanes(exponents, i - first, _LEAF_LANES)
        total += weight
        x = fma(weight, load_lanes(points, (0, i), _LEAF_LANES) - item(terms, _ANCHOR), x)
        y = fma(weight, load_lanes(points, (second, i), _LEAF_LANES) - item(terms, _ANCHOR + 1), y)
        z = fma(weight, load_lanes(points, (third, i), _LEAF_LANES) - item(terms, _ANCHOR + 2), z)
    sums[0] += lane_sum(x)
    sums[1] += lane_sum(y)
    sums[2] += lane_sum(z)
    sums[TOTAL] += lane_sum(total)
