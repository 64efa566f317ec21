"""The two steps of building a tree that visit every sample."""

from typing import NamedTuple

from ...._runtime.jit import kernel
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    add_to,
    full,
    lane_max,
    lane_min,
    load,
    load_lanes,
    maximum,
    minimum,
    store,
)
from .chebyshev import ORDER, combine

# The columns of `Tree.links`. The second child follows the first; −1 means none.
START, STOP, CHILD, SLOT = 0, 1, 2, 3
# The columns of `Tree.boxes`. Points take four each, padded with zeros; the mean is measured
# from LOW.
LOW, HIGH, MEAN, LOG_MASS, VARIANCE, BOX_WIDTH = 0, 4, 8, 12, 13, 14
# Samples added to the moments at once: their products then stay in the second cache.
BATCH = 32


class Tree(NamedTuple):
    """A k-d tree over weighted samples. Logarithms are in base 2."""

    points: Array  # (d, N): in tree order, padded to whole cache lines
    log_weights: Array  # (N,), padded likewise
    links: Array  # (nodes, 4)
    boxes: Array  # (nodes, BOX_WIDTH)
    moments: Array  # (slots, ORDER^(d − 1), ORDER), as `tree_build` in `_sums` describes


@kernel
def split_nodes(
    columns: Array, links: Array, boxes: Array, cuts: Array, leaf: int, start: int, stop: int
) -> None:
    """Find each node's box and, unless it is a leaf, halve the box's longest side.

    ``columns`` is the points' d rows and their positions. A leaf's cut is left alone.
    """
    for node in range(start, stop):
        first, last = links[node, START], links[node, STOP]
        longest, length, middle = 0, 0.0, 0.0
        for axis in range(len(columns) - 1):
            lows = highs = full(columns, columns[axis, first])
            whole = last - (last - first) % LANES
            for i in range(first, whole, LANES):
                lows = minimum(load(columns, (axis, i)), lows)
                highs = maximum(load(columns, (axis, i)), highs)
            for i in range(whole, last):
                lows = minimum(columns[axis, i], lows)
                highs = maximum(columns[axis, i], highs)
            low, high = lane_min(lows), lane_max(highs)
            boxes[node, LOW + axis], boxes[node, HIGH + axis] = low, high
            if high - low > length:
                longest, length, middle = axis, high - low, low + 0.5 * (high - low)
                if middle == high:  # neighbouring floats, which would leave one side empty
                    middle = low
        if last - first > leaf and length > 0:
            # Swapping every sample avoids a branch that no processor could predict.
            cut = first
            for j in range(first, last):
                below = columns[longest, j] <= middle
                for k in range(len(columns)):
                    columns[k, j], columns[k, cut] = columns[k, cut], columns[k, j]
                cut += below
            cuts[node] = cut


@kernel
def add_sample_moments(
    tree: Tree, nodes: Array, tables: Array, products: Array, start: int, stop: int
) -> None:
    """Add to each node's Chebyshev moments the samples of its children that have none.

    ``tables`` (3, BATCH, ORDER) and ``products`` (BATCH × ORDER²,) are working memory.
    """
    points, links, boxes = tree.points, tree.links, tree.boxes
    d, rows = len(points), tree.moments.shape[1]
    for position in range(start, stop):
        node = nodes[position]
        child, slot = links[node, CHILD], links[node, SLOT]
        begin = links[child + (links[child, SLOT] >= 0), START]
        end = links[child + (links[child + 1, SLOT] < 0), STOP]
        for first in range(begin, end, BATCH):
            count = BATCH if first + BATCH < end else end - first
            for axis in range(d):
                low = boxes[node, LOW + axis]
                length = boxes[node, HIGH + axis] - low
                for i in range(count):
                    place = (points[axis, first + i] - low) / length if length else 0.5
                    tables[axis, i, 0], tables[axis, i, 1] = 1.0, 2 * place - 1
                for n in range(2, ORDER):
                    for i in range(count):
                        latest = 2 * tables[axis, i, 1] * tables[axis, i, n - 1]
                        tables[axis, i, n] = latest - tables[axis, i, n - 2]
            for i in range(count):
                weight = 2.0 ** (tree.log_weights[first + i] - boxes[node, LOG_MASS])
                products[i * rows] = weight
                for n in range(rows // ORDER):
                    outer = weight * tables[2, i, n] if d == 3 else weight
                    inner = load_lanes(tables, (1, i, 0), ORDER)
                    store(products, i * rows + n * ORDER, inner * outer)
            for row in range(rows):
                add_to(tree.moments, (slot, row, 0), combine(products, row, rows, tables[0], count))
