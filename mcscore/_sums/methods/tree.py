"""Runs queries on the tree."""

import math
from functools import cached_property

import numpy as np

from ..._kernels.score.records import Averages, Exponents
from ..._kernels.score.tree_build import Tree
from ..._kernels.score.tree_query import SCALE, SUMS_WIDTH, TOTAL, tree_sums, workspace
from ..._runtime.exp import LN_2, LOG2_E
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import run
from ..._runtime.types import Array
from .choice import tree_ns
from .tasks import ENOUGH_TASKS
from .tree_build import LEAF, split, weigh

# Queries are sorted on a grid of 32 cells an axis, over four spreads each way.
_CELL_BITS = 5
_CELLS_PER_SPREAD = 4
# A cell's number with two zeros after each bit, so that three axes can interleave.
_SPACED_BITS = np.array([int(f"{cell:b}", 8) for cell in range(2**_CELL_BITS)], np.uint16)
# A tree with fewer samples stays in cache in any order.
_SORT_FROM = 20_000
# Queries that walk together in three dimensions, where one alone reads megabytes.
_PACKET = 32


class KDTree:
    """A k-d tree whose large nodes answer from their moments."""

    def __init__(self, samples: Array, log_weights: Array, rtol: float, threads: int | None):
        self._threads, (self._count, d) = threads, samples.shape
        columns = aligned_zeros((d + 1, math.ceil(self._count / 8) * 8))
        points = columns[:d, : self._count]
        points[:] = samples.T
        np.multiply(log_weights, LOG2_E, out=columns[d, : self._count])
        self._center, self._spread, ranges = np.array(
            [(x.mean(), x.std(), np.ptp(x)) for x in points]
        ).T
        # An error in the weights moves the mean by up to that share of the samples' range.
        # A spread is at least 1/√2N of its range, even where it underflows.
        ratio = np.min(self._spread[ranges > 0] / ranges[ranges > 0], initial=1)
        self._tolerance = math.log2(rtol) + math.log2(max(ratio, (2 * self._count) ** -0.5))
        self._skeleton = split(columns, self._count, threads)
        self._columns = columns
        self._tree = weigh(self._skeleton, columns[:d], columns[d], threads)

    def average(self, queries: Exponents, ess: bool, threads: int | None) -> Averages:
        """Average the samples. The ESS takes a second walk, with every weight squared."""
        self._threads = threads
        order = self._visiting_order(queries.anchor)
        sums = self._walk(self._tree, queries, order)
        total, scale = sums[:, TOTAL], sums[:, SCALE]
        mean = sums[:, : queries.anchor.shape[1]] / total[:, None]
        mean += queries.anchor
        effective = np.ones(len(sums))
        if ess:
            doubled = Exponents(queries.anchor, 2 * queries.slope, 2 * queries.curvature)
            squares = self._walk(self._squared_tree, doubled, order)
            log_ess = np.log2(total * total / squares[:, TOTAL]) + (2 * scale - squares[:, SCALE])
            effective = np.exp2(np.clip(log_ess, 0, math.log2(self._count)))
        return Averages(scale * LN_2 + np.log(total), effective, mean)

    @cached_property
    def _squared_tree(self) -> Tree:
        points, log_weights = self._columns[:-1], self._columns[-1]
        if not log_weights.any():
            return self._tree
        return weigh(self._skeleton, points, 2 * log_weights, self._threads)

    def _visiting_order(self, anchors: Array) -> Array:
        """Order queries along a Z-curve, so that each finds its neighbours' nodes in cache."""
        size, d = anchors.shape
        if d == 1 or size == 1 or self._count < _SORT_FROM:
            return np.arange(size)
        keys, half = np.zeros(size, np.uint16), 2 ** (_CELL_BITS - 1)
        for axis in range(d):
            width = self._spread[axis] / _CELLS_PER_SPREAD + 1e-150
            cells = np.clip((anchors[:, axis] - self._center[axis]) / width + half, 0, 2 * half - 1)
            keys |= _SPACED_BITS[cells.astype(np.intp)] << axis
        return np.argsort(keys, kind="stable")

    def _walk(self, tree: Tree, queries: Exponents, order: Array) -> Array:
        size, d = queries.anchor.shape
        sums, packet = np.empty((size, SUMS_WIDTH)), 1
        if d == 3 and self._count >= _SORT_FROM:
            packet = min(max(size // ENOUGH_TASKS, 1), _PACKET)

        def task(start: int, stop: int) -> None:
            work = workspace(len(self._skeleton.levels), LEAF, packet)
            tree_sums(tree, queries, order, self._tolerance, work, sums, start, stop)

        run(task, math.ceil(size / packet), packet * tree_ns(self._count, d), self._threads)
        return sums
