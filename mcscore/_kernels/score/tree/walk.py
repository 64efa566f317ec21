"""Sums over the tree, with a bound on the error relative to the sum itself.

A walk keeps a lower bound on the sum. It skips a node whose largest possible weight is within
the node's share of the tolerance, uses the node's moments if a polynomial is that close to
exp(ℓ) on its box, and otherwise opens it. Exponents are in base 2.

A packet of neighbouring queries walks together, one to a lane, so that a node is fetched and
judged once for them all. A lane that does not need a node has an upper bound of −inf there.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.exp import LOG2_E, log2_below
from ...._runtime.jit import kernel, step
from ...._runtime.memory import aligned_zeros
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    Vector,
    full,
    lane_sum,
    lanes_above,
    load,
    lowest_bit,
    maximum,
    store,
    where_positive,
)
from ..records import Exponents
from . import bounds
from .bounds import ALLOWED, ANCHOR, CURVATURE, LOWER, MODE, SLOPE, TERMS, USED
from .build import CHILD, LOG_MASS, SLOT, Tree
from .chebyshev import ORDER
from .nodes import EDGE, FACTORS, SCALE, SUMS_WIDTH, TOTAL, add_leaf, add_polynomial


class Work(NamedTuple):
    """One thread's working memory."""

    stack: Array  # (depth,): nodes to visit
    uppers: Array  # (depth, LANES): their upper bounds
    terms: Array  # (TERMS, LANES)
    sums: Array  # (LANES, SUMS_WIDTH)
    totals: Array  # (2, LANES): the sums' totals and scales again
    factors: Array
    exponents: Array  # of one leaf


def workspace(depth: int, leaf: int) -> Work:
    """Make working memory for a tree's depth and leaf size."""
    factors = aligned_zeros((FACTORS, ORDER))
    factors[1, 0] = 1  # for a second axis that is absent
    return Work(
        np.empty(depth + 2, np.int64),
        aligned_zeros((depth + 2, LANES)),
        aligned_zeros((TERMS, LANES)),
        np.empty((LANES, SUMS_WIDTH)),
        aligned_zeros((2, LANES)),
        factors,
        aligned_zeros((leaf + 4 * EDGE,)),
    )


@kernel
def tree_sums(
    tree: Tree,
    queries: Exponents,
    order: Array,
    packet: int,
    tolerance: float,
    work: Work,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill ``out`` for packets ``start`` to ``stop`` of the queries, taken in ``order``.

    A packet has at most `LANES`. The relative error is at most 2^tolerance.
    """
    for first in range(start * packet, stop * packet, packet):
        members = order[first : first + packet]
        _begin(queries, members, work)
        _scout(tree, len(members), work)
        _walk(tree, len(members), tolerance, work)
        for lane in range(len(members)):
            for k in range(SUMS_WIDTH):
                out[members[lane], k] = work.sums[lane, k]


@step
def _begin(queries: Exponents, members: Array, work: Work) -> None:
    """Put the queries in the lanes. Spare lanes repeat the last."""
    terms = work.terms
    for lane in range(LANES):
        query = members[min(lane, len(members) - 1)]
        curvature = terms[CURVATURE, lane] = queries.curvature[query] * LOG2_E
        for axis in range(queries.anchor.shape[1]):
            slope = terms[SLOPE + axis, lane] = queries.slope[query, axis] * LOG2_E
            terms[ANCHOR + axis, lane] = queries.anchor[query, axis]
            terms[MODE + axis, lane] = slope / curvature if slope else 0.0
        for k in range(SCALE):
            work.sums[lane, k] = 0.0
        terms[LOWER, lane] = work.sums[lane, SCALE] = work.totals[1, lane] = -np.inf
        terms[USED, lane] = 0.0


@step
def _start(tree: Tree, members: int, work: Work) -> None:
    work.stack[0] = 0
    store(
        work.uppers,
        (0, 0),
        bounds.upper_bound(tree.boxes, work.stack[0], len(tree.points), work.terms),
    )
    for lane in range(members, LANES):
        work.uppers[0, lane] = -np.inf


@step
def _scout(tree: Tree, members: int, work: Work) -> None:
    """Take each query to its likeliest leaf, for a lower bound wherever the packet sets off."""
    uppers, top = work.uppers, 0
    _start(tree, members, work)
    while top >= 0:
        node, upper = work.stack[top], load(uppers, (top, 0))
        child = tree.links[node, CHILD]
        if lanes_above(upper, -np.inf):
            bounds.raise_lower_bound(tree.boxes, node, len(tree.points), work.terms)
            if child >= 0:
                _open(tree, child, upper, top, work)
                below, above = load(uppers, (top, 0)), load(uppers, (top + 1, 0))
                store(uppers, (top, 0), where_positive(below - above, below, -np.inf))
                store(uppers, (top + 1, 0), where_positive(below - above, -np.inf, above))
                top += 2
        top -= 1


@step
def _walk(tree: Tree, members: int, tolerance: float, work: Work) -> None:
    terms, d, top = work.terms, len(tree.points), 0
    # The n-th approximation may use c/((n + c)(n + c + 1)) of the tolerance, and those shares
    # add up to 1. They are most even when c is about the number of approximations.
    usual = 5.0**d
    whole_share = tolerance + np.log2(usual) - 0.09
    # Rounding in the moments is about 2^−44 of a node's largest possible weight.
    rounding_room = max(tolerance + 44, 4.0)
    _start(tree, members, work)
    while top >= 0:
        node, reached = work.stack[top], load(work.uppers, (top, 0))
        used = load(terms, (USED, 0)) + usual
        share = whole_share - log2_below(used * (used + 1))
        needless = load(terms, (LOWER, 0)) + share - reached
        opening = upper = where_positive(needless, -np.inf, reached)
        child, slot = tree.links[node, CHILD], tree.links[node, SLOT]
        live = lanes_above(upper, -np.inf)
        if live and slot >= 0:
            bounds.raise_lower_bound(tree.boxes, node, d, terms)
            lower = load(terms, (LOWER, 0))
            # Half the share is for interpolation, and half for the terms that are left out.
            store(terms, (ALLOWED, 0), lower + share - upper - 1)
            smooth = bounds.interpolates(tree.boxes, node, d, terms, lower + rounding_room - upper)
            opening = where_positive(smooth, -np.inf, upper)
        store(terms, (USED, 0), used - usual + where_positive(reached - opening, 1, 0))
        opened = lanes_above(opening, -np.inf) if child >= 0 else 0
        if live != opened:
            _add_node(tree, node, live & ~opened, work.uppers[top], work)
        if opened:
            _open(tree, child, opening, top, work)
        top += 1 if opened else -1


@step
def _open(tree: Tree, child: int, upper: Vector, top: int, work: Work) -> None:
    """Stack two children. The one that most find heavier goes on top, to raise the bounds early."""
    needed, d = upper + np.inf, len(tree.points)
    left = where_positive(needed, bounds.upper_bound(tree.boxes, child, d, work.terms), -np.inf)
    right = where_positive(
        needed, bounds.upper_bound(tree.boxes, child + 1, d, work.terms), -np.inf
    )
    votes = where_positive(left - right, 1, where_positive(needed, -1, full(upper, 0)))
    swap = 1 if lane_sum(votes) > 0 else 0
    work.stack[top + swap], work.stack[top + 1 - swap] = child, child + 1
    store(work.uppers, (top + swap, 0), left)
    store(work.uppers, (top + 1 - swap, 0), right)


@step
def _add_node(tree: Tree, node: int, lanes: int, uppers: Array, work: Work) -> None:
    """Add a node for each of some lanes, and raise their lower bounds to their sums."""
    terms, totals, box, span = work.terms, work.totals, tree.boxes[node], tree.links[node]
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        sums, upper = work.sums[lane], uppers[lane]
        if span[CHILD] < 0:
            mass = box[LOG_MASS]
            add_leaf(
                tree.points, tree.log_weights, span, mass, terms, lane, upper, work.exponents, sums
            )
        else:
            moments = tree.moments[span[SLOT]]
            add_polynomial(moments, box, len(tree.points), terms, lane, upper, work.factors, sums)
        totals[0, lane], totals[1, lane] = sums[TOTAL], sums[SCALE]
    total = load(totals, (0, 0))
    found = where_positive(total, load(totals, (1, 0)) + log2_below(total), -np.inf)
    store(terms, (LOWER, 0), maximum(found, load(terms, (LOWER, 0))))
