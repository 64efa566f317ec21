"""Sums over the tree, with a bound on the error relative to the sum itself.

A walk keeps a lower bound on the sum. It skips a node whose largest possible weight is within
the node's share of the tolerance, uses the node's moments if a polynomial is that close to
exp(ℓ) on its box, and otherwise opens it. Exponents are in base 2, and a vector of four holds
one coordinate in each lane.

A packet of neighbouring queries walks together, so that a node is fetched once for them all.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import (
    LANES,
    Vector,
    add_to,
    fma,
    full,
    item,
    lane_max,
    lane_sum,
    lanes_above,
    load,
    load_lanes,
    lowest_bit,
    maximum,
    minimum,
    store,
)
from .chebyshev import NODES, ORDER, TO_COEFFICIENTS, combine
from .records import Exponents
from .tree_build import CHILD, HIGH, LOG_MASS, LOW, MEAN, SLOT, START, STOP, VARIANCE, Tree

# A walk's sums: Σ w·exp(ℓ)·(x − anchor) in the first lanes, then Σ w·exp(ℓ), over 2^SCALE.
TOTAL, SCALE, SUMS_WIDTH = 3, 4, 5
# A query's terms: a vector for each of these. The mode is measured from the anchor.
_ANCHOR, _SLOPE, _MODE, _B, _C, _TOP, _FOUND = range(0, 28, 4)
# Then the curvature, the lower bound on log₂ of the sum, and the count of approximations.
_CURVATURE, _LOWER, _USED, _TERMS_WIDTH = 28, 29, 30, 32
# `Work.factors` has a row for each axis's exp(ℓ), then for each axis's t·exp(ℓ), then a spare.
_MOMENT, _TAILS = 3, 6

_LEAF_LANES = 8  # twelve would not leave registers for the four sums
_EDGE = 24  # room for any vector on either side of a leaf's exponents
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

    stack: Array  # (depth, 2): nodes to visit, and a bit for each query that needs them
    uppers: Array  # (depth, packet): their upper bounds
    terms: Array  # (packet, _TERMS_WIDTH)
    factors: Array
    exponents: Array  # of one leaf


def workspace(depth: int, leaf: int, packet: int) -> Work:
    """Make working memory for a tree's depth and leaf size, and up to 63 queries a packet."""
    factors = aligned_zeros((_TAILS + 1, ORDER))
    factors[:_MOMENT, 0] = 1  # for the axes that are absent
    stack, uppers = np.empty((depth + 2, 2), np.int64), np.empty((depth + 2, packet))
    terms = aligned_zeros((packet, _TERMS_WIDTH))
    return Work(stack, uppers, terms, factors, aligned_zeros((leaf + 4 * _EDGE,)))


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
    """Fill ``out`` for packets ``start`` to ``stop`` of the queries, taken in ``order``.

    The relative error is at most 2^tolerance.
    """
    points, log_weights, links, boxes, moments = tree
    stack, uppers, all_terms, factors, exponents = work
    d, packet = len(points), len(all_terms)
    # The n-th approximation may use c/((n + c)(n + c + 1)) of the tolerance, and those shares
    # add up to 1. They are most even when c is about the number of approximations.
    usual = 5.0**d
    # Rounding in the moments is about 2^−44 of a node's largest possible weight.
    rounding_room = _larger(tolerance + 44, 4.0)
    for first in range(start * packet, stop * packet, packet):
        members = packet if first + packet < len(order) else len(order) - first
        for member in range(members):
            query = item(order, first + member)
            uppers[0, member] = _begin(
                links, boxes, queries, query, packet, all_terms[member], out[query]
            )
        stack[0, 0], stack[0, 1], top = 0, (1 << members) - 1, 0
        while top >= 0:
            node, waiting = item(stack, (top, 0)), item(stack, (top, 1))
            child, slot = item(links, (node, CHILD)), item(links, (node, SLOT))
            opening = votes = 0
            while waiting:
                member = lowest_bit(waiting)
                waiting &= waiting - 1
                terms, upper = all_terms[member], item(uppers, (top, member))
                used = terms[_USED] + usual
                share = tolerance + _log2_below(usual / (used * (used + 1)))
                if upper < terms[_LOWER] + share:
                    terms[_USED] += 1
                    continue
                if slot >= 0 and upper > terms[_LOWER]:
                    terms[_LOWER] = _larger(_lower_bound(boxes, node, terms), terms[_LOWER])
                # Half the share is for interpolation, and half for the terms that are left out.
                allowed = terms[_LOWER] + share - upper - 1
                sums = out[item(order, first + member)]
                if child < 0:
                    span, mass = links[node], item(boxes, (node, LOG_MASS))
                    _add_leaf(points, log_weights, span, mass, terms, upper, exponents, sums)
                elif (
                    slot >= 0
                    and upper < terms[_LOWER] + rounding_room
                    and _log_error(boxes, node, terms) < allowed
                ):
                    _sum_polynomial(moments[slot], d, terms, upper, allowed, factors, sums)
                    _add_found(boxes, node, terms, sums)
                    terms[_USED] += 1
                else:
                    left = uppers[top, member] = _upper_bound(boxes, child, terms)
                    right = uppers[top + 1, member] = _upper_bound(boxes, child + 1, terms)
                    opening |= 1 << member
                    votes += 1 if left > right else -1
                    continue
                terms[_LOWER] = _larger(sums[SCALE] + _log2_below(sums[TOTAL]), terms[_LOWER])
            if opening:
                # The heavier child goes on top, to raise the lower bounds early.
                swap = votes > 0
                stack[top, 0], stack[top + 1, 0] = child + swap, child + 1 - swap
                stack[top, 1] = stack[top + 1, 1] = opening
                for member in range(members if swap else 0):
                    left, right = item(uppers, (top, member)), item(uppers, (top + 1, member))
                    uppers[top, member], uppers[top + 1, member] = right, left
            top += 1 if opening else -1


@step
def _begin(
    links: Array,
    boxes: Array,
    queries: Exponents,
    query: int,
    packet: int,
    terms: Array,
    sums: Array,
) -> float:
    """Set up a query's terms and sums, and give the root's upper bound."""
    curvature = terms[_CURVATURE] = item(queries.curvature, query) * LOG2_E
    for axis in range(queries.anchor.shape[1]):
        slope = terms[_SLOPE + axis] = item(queries.slope, (query, axis)) * LOG2_E
        terms[_ANCHOR + axis] = item(queries.anchor, (query, axis))
        terms[_MODE + axis] = slope / curvature if slope else 0.0
    store(sums, 0, full(load_lanes(sums, 0, 4), 0))
    terms[_LOWER] = sums[SCALE] = -np.inf
    terms[_USED], child = 0, item(links, (0, CHILD))
    # A packet may set off away from this query, which then needs a lower bound beforehand.
    while packet > 1 and child >= 0:
        node = child + (_upper_bound(boxes, child + 1, terms) > _upper_bound(boxes, child, terms))
        terms[_LOWER] = _larger(_lower_bound(boxes, node, terms), terms[_LOWER])
        child = item(links, (node, CHILD))
    return _upper_bound(boxes, np.int64(0), terms)  # a literal 0 would compile it again


@step
def _add_found(boxes: Array, node: int, terms: Array, sums: Array) -> None:
    """Add what `_sum_polynomial` found, turning places in the box into distances."""
    low, length = _sides(boxes, node, terms)
    total = terms[_FOUND + TOTAL]
    add_to(sums, 0, (load_lanes(terms, _FOUND, 4) + total) * length * 0.5 + low * total)
    sums[TOTAL] += total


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
def _log_error(boxes: Array, node: int, terms: Array) -> float:
    """Bound log₂ of the interpolation error on the box, relative to the largest value there.

    Each axis's ℓ is bt − ct²/2 for t in [−1, 1], with a maximum of top. Those go in ``terms``.
    """
    low, length = _sides(boxes, node, terms)
    half, curvature = length * 0.5, terms[_CURVATURE]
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
        # One loop for both would run out of registers.
        plane = moments[i * ORDER :]
        a = combine(factors[1], 0, 1, plane, count)
        b = combine(factors[_MOMENT + 1], 0, 1, plane, count if d > 1 else 0)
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
    span: Array,
    log_mass: float,
    terms: Array,
    upper: float,
    exponents: Array,
    sums: Array,
) -> None:
    """Add a leaf's samples exactly."""
    first, last = span[START], span[STOP]
    d, bend = len(points), -0.5 * terms[_CURVATURE]
    # Reading starts on a cache line, and what lies outside the leaf is then given no weight.
    start = first & -_LEAF_LANES
    shift = _EDGE - start
    for i in range(start, last, _LEAF_LANES):
        exponent = load_lanes(log_weights, i, _LEAF_LANES)
        for axis in range(3):
            if axis < d:
                gap = load_lanes(points, (axis, i), _LEAF_LANES) - item(terms, _ANCHOR + axis)
                exponent = fma(gap, fma(gap, bend, item(terms, _SLOPE + axis)), exponent)
        store(exponents, i + shift, exponent)
    top = full(exponents, -np.inf)
    store(
        exponents, first + shift - _LEAF_LANES, full(load_lanes(exponents, 0, _LEAF_LANES), -np.inf)
    )
    store(exponents, last + shift, full(load_lanes(exponents, 0, _EDGE), -np.inf))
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
    total = x = y = z = full(load_lanes(exponents, 0, _LEAF_LANES), 0)
    for i in range(start, last, _LEAF_LANES):
        weight = load_lanes(exponents, i + shift, _LEAF_LANES)
        total += weight
        x = fma(weight, load_lanes(points, (0, i), _LEAF_LANES) - item(terms, _ANCHOR), x)
        y = fma(weight, load_lanes(points, (second, i), _LEAF_LANES) - item(terms, _ANCHOR + 1), y)
        z = fma(weight, load_lanes(points, (third, i), _LEAF_LANES) - item(terms, _ANCHOR + 2), z)
    # A lone sample may stand for many copies. Their count could be lost in a large exponent.
    copies = 2.0 ** (log_mass - item(log_weights, first)) if last == first + 1 else 1.0
    sums[0] += lane_sum(x) * copies
    sums[1] += lane_sum(y) * copies
    sums[2] += lane_sum(z) * copies
    sums[TOTAL] += lane_sum(total) * copies
