"""Builds the tree, one level at a time: boxes going down, then their summaries coming up.

A large node keeps the Chebyshev moments Σ w·T_i(t₂)·T_j(t₁)·T_k(t₀) / Σ w of its samples,
where t is a sample's place in the node's box, from −1 to 1. They give the sum of any
polynomial over the node, so they depend on no query.
"""

import math
from typing import NamedTuple

import numpy as np

from .._runtime.jit import kernel, step
from .._runtime.vector import (
    LANES,
    add_to,
    full,
    item,
    lane_max,
    lane_min,
    load,
    load_lanes,
    maximum,
    minimum,
    store,
)
from .._types import Array
from .chebyshev import NODES, ORDER, TO_COEFFICIENTS, combine, tabulate

# The columns of `Tree.links`. The second child follows the first; −1 means none.
START, STOP, CHILD, SLOT = 0, 1, 2, 3
# The columns of `Tree.boxes`. Points take four each, padded with zeros; the mean is measured
# from LOW.
LOW, HIGH, MEAN, LOG_MASS, VARIANCE, BOX_WIDTH = 0, 4, 8, 12, 13, 14

# Samples added to the moments at once: their products then stay in the second cache.
_BATCH = 32


class Tree(NamedTuple):
    """A k-d tree over weighted samples. Logarithms are in base 2."""

    points: Array  # (d, N + LANES): in tree order, with padding that a vector may read
    log_weights: Array  # (N + LANES,)
    links: Array  # (nodes, 4)
    boxes: Array  # (nodes, BOX_WIDTH)
    moments: Array  # (slots, ORDER^(d − 1), ORDER)
    depth: int


@kernel
def split_nodes(
    columns: Array, links: Array, boxes: Array, cuts: Array, leaf: int, start: int, stop: int
) -> None:
    """Find each node's box and, unless it is a leaf, halve the box's longest side.

    ``columns`` is the points' d rows and the log weights. A leaf gets a cut of 0.
    """
    d = len(columns) - 1
    for node in range(start, stop):
        first, last = links[node, START], links[node, STOP]
        longest, length = 0, 0.0
        for axis in range(d):
            low, high = _bounds(columns[axis], first, last)
            boxes[node, LOW + axis], boxes[node, HIGH + axis] = low, high
            if high - low > length:
                longest, length = axis, high - low
        cuts[node] = 0
        if last - first > leaf and length > 0:
            low, high = boxes[node, LOW + longest], boxes[node, HIGH + longest]
            middle = low + 0.5 * length
            # Between neighbouring floats the middle may round up, and leave one side empty.
            cuts[node] = _partition(columns, first, last, longest, middle if middle < high else low)


@step
def _bounds(values: Array, first: int, last: int) -> tuple[float, float]:
    lows = highs = full(values, values[first])
    whole = last - (last - first) % LANES
    for i in range(first, whole, LANES):
        lows, highs = minimum(load(values, i), lows), maximum(load(values, i), highs)
    low, high = lane_min(lows), lane_max(highs)
    for i in range(whole, last):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@step
def _partition(columns: Array, first: int, last: int, axis: int, middle: float) -> int:
    """Move the samples at or below ``middle`` to the front, with no unpredictable branch."""
    cut = np.uint64(first)
    for i in range(np.uint64(first), np.uint64(last)):
        below = item(columns, (axis, i)) <= middle
        for k in range(len(columns)):
            columns[k, i], columns[k, cut] = columns[k, cut], columns[k, i]
        cut += np.uint64(below)
    return np.int64(cut)  # type: ignore[return-value]


@kernel
def summarize_nodes(tree: Tree, nodes: Array, start: int, stop: int) -> None:
    """Give each node its mass, mean, variance and moments. Its children must have theirs."""
    rows = tree.moments.shape[1]
    tables = np.empty((3, _BATCH, ORDER), np.float64)
    buffers = np.empty((1, 2, _BATCH * max(rows, ORDER)), np.float64)[0]
    for node in nodes[start:stop]:
        child, slot = tree.links[node, CHILD], tree.links[node, SLOT]
        if child < 0:
            _summarize_leaf(tree, node)
        else:
            _summarize_parent(tree.boxes, node, child)
        if slot >= 0:
            for part in range(child, child + 2):
                if tree.links[part, SLOT] < 0:
                    _add_samples(tree, node, part, tables, buffers[0])
                else:
                    _add_moments(tree, node, part, tables, buffers)


@step
def _summarize_leaf(tree: Tree, node: int) -> None:
    first, last, box = tree.links[node, START], tree.links[node, STOP], tree.boxes[node]
    top = _bounds(tree.log_weights, first, last)[1]
    mass = square = 0.0
    for i in range(first, last):
        weight = 1.0 if tree.log_weights[i] == top else 2.0 ** (tree.log_weights[i] - top)
        mass += weight
        for axis in range(len(tree.points)):
            gap = item(tree.points, (axis, i)) - box[LOW + axis]
            box[MEAN + axis] += weight * gap
            square += weight * gap * gap
    box[LOG_MASS] = top + math.log2(mass)
    # Only a lower bound on the sum uses the variance, and stays one if rounding goes up.
    box[VARIANCE] = square / mass * (1 + 1e-12)
    for axis in range(3):
        box[MEAN + axis] /= mass
        box[VARIANCE] -= box[MEAN + axis] * box[MEAN + axis]


@step
def _summarize_parent(boxes: Array, node: int, child: int) -> None:
    box, left, right = boxes[node], boxes[child], boxes[child + 1]
    top = max(left[LOG_MASS], right[LOG_MASS])
    a, b = 2.0 ** (left[LOG_MASS] - top), 2.0 ** (right[LOG_MASS] - top)
    box[LOG_MASS] = top + math.log2(a + b)
    a, b = a / (a + b), b / (a + b)
    box[VARIANCE] = a * left[VARIANCE] + b * right[VARIANCE]
    for axis in range(3):
        left_mean = left[LOW + axis] - box[LOW + axis] + left[MEAN + axis]
        right_mean = right[LOW + axis] - box[LOW + axis] + right[MEAN + axis]
        box[MEAN + axis] = a * left_mean + b * right_mean
        box[VARIANCE] += a * b * (left_mean - right_mean) * (left_mean - right_mean)


@step
def _place(box: Array, axis: int, above_low: float) -> float:
    """Map a distance from the box's low side to [−1, 1]."""
    length = box[HIGH + axis] - box[LOW + axis]
    return 2 * (above_low / length) - 1 if length > 0 else 0.0


@step
def _add_samples(tree: Tree, node: int, part: int, tables: Array, products: Array) -> None:
    """Add the samples of the child ``part`` to the node's moments."""
    box, moments = tree.boxes[node], tree.moments[tree.links[node, SLOT]]
    d, rows, last = len(tree.points), len(moments), tree.links[part, STOP]
    for first in range(tree.links[part, START], last, _BATCH):
        count = min(_BATCH, last - first)
        for axis in range(d):
            for i in range(count):
                above_low = item(tree.points, (axis, first + i)) - box[LOW + axis]
                tables[axis, i, 1] = _place(box, axis, above_low)
            tabulate(tables[axis], count)
        for i in range(count):
            weight = 2.0 ** (tree.log_weights[first + i] - box[LOG_MASS])
            products[i * rows] = weight
            for n in range(rows // ORDER):
                outer = weight * tables[2, i, n] if d == 3 else weight
                store(products, i * rows + n * ORDER, load_lanes(tables, (1, i, 0), ORDER) * outer)
        for row in range(rows):
            add_to(moments, (row, 0), combine(products, row, rows, tables[0], count))


@step
def _add_moments(tree: Tree, node: int, part: int, tables: Array, buffers: Array) -> None:
    """Add the moments of the child ``part``, exactly: the node's polynomials are also its."""
    box, inner = tree.boxes[node], tree.boxes[part]
    moments, values, transfer = tree.moments[tree.links[node, SLOT]], tables[0], tables[1]
    rows, source = len(moments), 0
    share = 2.0 ** (inner[LOG_MASS] - box[LOG_MASS])
    for row in range(rows):
        child_moments = load_lanes(tree.moments, (tree.links[part, SLOT], row, 0), ORDER)
        store(buffers, (source, row * ORDER), child_moments * share)
    # Each pass changes the basis of the leading axis and moves that axis to the end.
    for axis in range(len(tree.points) - 1, -1, -1):
        gap, length = inner[LOW + axis] - box[LOW + axis], inner[HIGH + axis] - inner[LOW + axis]
        for i in range(ORDER):
            values[i, 1] = _place(box, axis, gap + 0.5 * (1 + NODES[i]) * length)
        tabulate(values, ORDER)
        for n in range(ORDER):
            store(transfer, (n, 0), combine(_TO_COEFFICIENTS_FLAT, n, ORDER, values, ORDER))
        for row in range(rows):
            changed = combine(buffers[source], row, rows, transfer, ORDER)
            store(buffers, (1 - source, row * ORDER), changed)
        source = 1 - source
    for row in range(rows):
        add_to(moments, (row, 0), load_lanes(buffers, (source, row * ORDER), ORDER))


_TO_COEFFICIENTS_FLAT = TO_COEFFICIENTS.ravel()
