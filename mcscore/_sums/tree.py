"""Builds the tree and runs queries on it."""

import math
from functools import cached_property, partial

import numpy as np

from .._kernels.chebyshev import ORDER
from .._kernels.records import Averages, Exponents
from .._kernels.tree_build import (
    BOX_WIDTH,
    CHILD,
    MEAN,
    SLOT,
    START,
    STOP,
    Tree,
    split_nodes,
    summarize_nodes,
)
from .._kernels.tree_query import SCALE, SUMS_WIDTH, TOTAL, tree_sums
from .._runtime.exp import LN_2, LOG2_E
from .._runtime.threads import run
from .._runtime.vector import LANES
from .._types import Array
from .choice import tree_ns

# Summing this many samples costs a few visits to a node.
_LEAF = 128
# By dimension: a node keeps moments if summing its samples would cost more than using them.
_MOMENTS_FROM = {1: 129, 2: 300, 3: 2_000}


class Hierarchy:
    """A k-d tree whose large nodes answer from their moments."""

    def __init__(self, samples: Array, log_weights: Array, rtol: float, threads: int | None):
        self._threads, self._count = threads, len(samples)
        d = samples.shape[1]
        columns = np.zeros((d + 1, self._count + LANES))
        columns[:d, : self._count] = samples.T
        columns[d, : self._count] = log_weights * LOG2_E
        # An error in the weights moves the mean by up to that share of the samples' range.
        spreads = [row.std() / np.ptp(row) for row in columns[:d, : self._count] if np.ptp(row)]
        self._tolerance = math.log2(rtol * max(min(spreads, default=1), 0.5 / self._count**0.5))
        self._even = not log_weights.any()
        self._links, self._boxes, self._levels = _split(columns, self._count, threads)
        self._tree = self._summarize(columns[:d], columns[d], self._boxes)

    def average(self, queries: Exponents, ess: bool, threads: int | None) -> Averages:
        """Average the samples. The ESS takes a second walk, with every weight squared."""
        self._threads = threads
        sums = self._walk(self._tree, queries)
        total, scale = sums[:, TOTAL], sums[:, SCALE]
        mean = sums[:, : queries.anchor.shape[1]] / total[:, None]
        mean += queries.anchor
        effective = np.ones(len(sums))
        if ess:
            doubled = Exponents(queries.anchor, 2 * queries.slope, 2 * queries.curvature)
            squares = self._walk(self._squared_tree, doubled)
            log_ess = np.log2(total * total / squares[:, TOTAL]) + (2 * scale - squares[:, SCALE])
            effective = np.exp2(np.clip(log_ess, 0, math.log2(self._count)))
        return Averages(scale * LN_2 + np.log(total), effective, mean)

    @cached_property
    def _squared_tree(self) -> Tree:
        if self._even:
            return self._tree
        return self._summarize(self._tree.points, 2 * self._tree.log_weights, self._boxes.copy())

    def _summarize(self, points: Array, log_weights: Array, boxes: Array) -> Tree:
        links, d = self._links, len(points)
        boxes[:, MEAN:] = 0
        moments = np.zeros((links[:, SLOT].max() + 1, ORDER ** (d - 1), ORDER))
        tree = Tree(points, log_weights, links, boxes, moments, len(self._levels))
        for level in reversed(self._levels):
            nodes = np.arange(level.start, level.stop)
            large = links[level, SLOT] >= 0
            moments_ns = _MOMENTS_FROM[d] * (20 * d + 0.1 * ORDER**d)
            for some, node_ns in [(nodes[~large], 10 * _LEAF), (nodes[large], moments_ns)]:
                run(partial(summarize_nodes, tree, some), len(some), node_ns, self._threads)
        return tree

    def _walk(self, tree: Tree, queries: Exponents) -> Array:
        size, d = queries.anchor.shape
        sums = np.empty((size, SUMS_WIDTH))
        task = partial(tree_sums, tree, queries, self._tolerance, sums)
        run(task, size, tree_ns(self._count, d), self._threads)
        return sums


def _split(columns: Array, count: int, threads: int | None) -> tuple[Array, Array, list[slice]]:
    """Sort ``columns`` into tree order. Give the links, the boxes and each level's nodes."""
    all_links, all_boxes, levels = [], [], []
    starts, stops, first = np.array([0]), np.array([count]), 0
    while size := len(starts):
        links, boxes = np.full((size, 4), -1, np.int64), np.zeros((size, BOX_WIDTH))
        links[:, START], links[:, STOP] = starts, stops
        cuts = np.empty(size, np.int64)
        task = partial(split_nodes, columns, links, boxes, cuts, _LEAF)
        run(task, size, 4 * (stops - starts).mean(), threads)
        split = cuts > 0
        links[split, CHILD] = first + size + 2 * np.arange(split.sum())
        all_links.append(links)
        all_boxes.append(boxes)
        levels.append(slice(first, first + size))
        first += size
        starts = np.column_stack([starts, cuts])[split].ravel()
        stops = np.column_stack([cuts, stops])[split].ravel()
    links = np.concatenate(all_links)
    sizes = links[:, STOP] - links[:, START]
    large = (links[:, CHILD] >= 0) & (sizes >= _MOMENTS_FROM[len(columns) - 1])
    links[large, SLOT] = np.arange(large.sum())
    return links, np.concatenate(all_boxes), levels
