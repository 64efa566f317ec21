"""Runs queries on the tree."""

import math
from functools import partial

import numpy as np

from ..._kernels.score.records import Averages, Exponents
from ..._kernels.score.tree.build import Tree as Nodes
from ..._kernels.score.tree.nodes import SCALE, SUMS_WIDTH, TOTAL
from ..._kernels.score.tree.walk import tree_sums, workspace
from ..._runtime.exp import LN_2, LOG2_E
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import run
from ..._runtime.types import Array
from ..._runtime.vector import LANES
from ..averages import empty_averages
from ..bulk import center_and_spread, surveyed
from ..store import SampleStore, Weights
from .route import NOTHING, Route
from .tasks import ENOUGH_TASKS
from .tree_build import LEAF, split, weigh

_MOST_DIMENSIONS = 3
# By item size and dimension: the sample count from which the tree is the safer choice over all
# noise levels, counting its build against 10,000 queries.
_PAYS_FROM = {8: {1: 320, 2: 1_500, 3: 25_000}, 4: {1: 1_100, 2: 4_500, 3: 25_000}}
# By dimension: a walk's cost, timed on a million samples at σ = 0.3.
_WALK_NS = {1: 900, 2: 7_000, 3: 150_000}
# A log weight that no exponent can make up for, and that sums of nodes can take where −inf fails.
_NO_WEIGHT = -1e300
# Queries are sorted on a grid of at most 2^16 cells, which NumPy sorts by counting, over this many
# spreads.
_KEY_BITS, _GRID_SPREADS = 16, 7
# By dimension: a cell's number with zeros after each bit, so that the axes can interleave.
_SPACED_BITS = {
    d: sum(
        (np.arange(2 ** (_KEY_BITS // d), dtype=np.uint16) >> bit & 1) << bit * d
        for bit in range(_KEY_BITS // d)
    )
    for d in (1, 2, 3)
}


def unfit_for(d: int, gradients: bool) -> str | None:
    """Say why no tree can be built, in words that follow its name."""
    if d > _MOST_DIMENSIONS:
        return f"is for at most {_MOST_DIMENSIONS} dimensions, and the samples have {d}"
    return "does not take grad_log_p" if gradients else None


def pays(count: int, d: int, dtype: np.dtype) -> bool:
    """Say whether there are enough samples to repay its build."""
    return count >= _PAYS_FROM[dtype.itemsize][d]


class Tree(Route):
    """A k-d tree whose large nodes answer from their moments."""

    name = "tree"

    def refusal(self) -> str | None:
        request = self.request
        if request.exact or request.centers is not None or self.store.k > self.store.d:
            return "gives only the samples' mean, to within rtol"
        singly = request.entropy or request.top or request.allowed
        return "knows nothing of single samples" if singly else None

    def cost(self) -> float:
        return self.call.size * (1 + self.request.ess) * _walk_ns(self.store.count, self.store.d)

    def prepare(self) -> None:
        self._walker().weighed(self.weights, 1, self.threads)

    def run(self) -> tuple[Averages, Array]:
        found = self._walker().average(self.weights, self.queries, self.request.ess, self.threads)
        return found, NOTHING

    def _walker(self) -> "_Walker":
        make = partial(_Walker, self.store, self.settings.rtol, self.threads)
        return self.store.point_layouts.once(Tree, make)


def _walk_ns(count: int, d: int) -> float:
    return min(_WALK_NS[d], 200 + count)


class _Walker:
    """The samples in tree order, under any weights."""

    def __init__(self, store: SampleStore, rtol: float, threads: int | None) -> None:
        self._count, d = store.count, store.d
        columns = aligned_zeros((d + 1, math.ceil(self._count / 8) * 8))
        points = columns[:d, : self._count]
        points[:] = store.points(np.s_[:]).T
        columns[d, : self._count] = np.arange(self._count)
        self._center, self._spread = center_and_spread(points.T[surveyed(self._count)])
        ranges = store.box[1] - store.box[0]
        # An error in the weights moves the mean by up to that share of the samples' range.
        # A spread is at least 1/√2N of its range, even where it underflows.
        ratio = np.min(self._spread[ranges > 0] / ranges[ranges > 0], initial=1)
        self._tolerance = math.log2(rtol) + math.log2(max(ratio, (2 * self._count) ** -0.5))
        self._skeleton = split(columns, self._count, threads)
        self._points, self._positions = columns[:d], columns[d, : self._count]

    def average(
        self, weights: Weights, queries: Exponents, ess: bool, threads: int | None
    ) -> Averages:
        """Average the samples. The ESS takes a second walk, with every weight squared."""
        order = self._visiting_order(queries.anchor)
        sums = self._walk(self.weighed(weights, 1, threads), queries, order, threads)
        total, scale = sums[:, TOTAL], sums[:, SCALE]
        mean = sums[:, : queries.anchor.shape[1]] / total[:, None]
        mean += queries.anchor
        effective = np.ones(len(sums))
        if ess:
            doubled = Exponents(queries.anchor, 2 * queries.slope, 2 * queries.curvature)
            squares = self._walk(self.weighed(weights, 2, threads), doubled, order, threads)
            log_ess = np.log2(total * total / squares[:, TOTAL]) + (2 * scale - squares[:, SCALE])
            effective = np.exp2(np.clip(log_ess, 0, math.log2(self._count)))
        log_total = scale * LN_2 + np.log(total)
        return empty_averages(len(sums), 0)._replace(log_total=log_total, ess=effective, mean=mean)

    def weighed(self, weights: Weights, power: int, threads: int | None) -> Nodes:
        """Give the tree with the weights raised to ``power``."""

        def make(logs: Array) -> Nodes:
            if power > 1 and not logs.any():
                return self.weighed(weights, 1, threads)
            ordered = aligned_zeros(self._points.shape[1:])
            if logs.any():
                logs = np.maximum(logs[self._positions.astype(np.intp)], _NO_WEIGHT)
                ordered[: self._count] = logs * (power * LOG2_E)
            return weigh(self._skeleton, self._points, ordered, threads)

        return weights.derived((Tree, power), make)

    def _visiting_order(self, anchors: Array) -> Array:
        """Order queries along a Z-curve, so that a packet's need the same nodes."""
        size, d = anchors.shape
        if size <= LANES:
            return np.arange(size)
        keys, spaced = np.zeros(size, np.uint16), np.asarray(_SPACED_BITS[d])
        for axis in range(d):
            places = (anchors[:, axis] - self._center[axis]) / (
                _GRID_SPREADS * self._spread[axis] + 1e-150
            )
            cells = np.clip((places + 0.5) * len(spaced), 0, len(spaced) - 1)
            keys |= spaced[cells.astype(np.intp)] << axis
        return np.argsort(keys, kind="stable")

    def _walk(self, tree: Nodes, queries: Exponents, order: Array, threads: int | None) -> Array:
        size, d = queries.anchor.shape
        # In three dimensions a few queries are already worth several threads.
        sums = np.empty((size, SUMS_WIDTH))
        packet = min(max(size // ENOUGH_TASKS, 1), LANES) if d == 3 else LANES

        def task(start: int, stop: int) -> None:
            work = workspace(len(self._skeleton.levels), LEAF)
            tree_sums(tree, queries, order, packet, self._tolerance, work, sums, start, stop)

        run(task, math.ceil(size / packet), packet * _walk_ns(self._count, d), threads)
        return sums
