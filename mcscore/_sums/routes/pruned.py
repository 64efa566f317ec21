"""Sums over the samples that an index cannot rule out, and hands the rest to the dense kernel.

Every choice here is made from the call's own inputs, so results do not depend on earlier calls.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._kernels.score.pruned.bounds import TILE, Index, Probes
from ..._kernels.score.pruned.probes import Shortlists, count_survivors, expand, seed
from ..._kernels.score.pruned.projection import (
    LEAST_SQUARE,
    SLAB_UNIT,
    find_directions,
    find_features,
    project,
)
from ..._kernels.score.pruned.sums import Search, pruned_sums, workspace
from ..._kernels.score.records import Averages, Exponents
from ..._kernels.score.scan.sums import Columns
from ..._kernels.score.tally import TALLY_WIDTH
from ..._runtime.exp import LN_2
from ..._runtime.memory import aligned_zeros, odd_lines
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run, usable_cores
from ..._runtime.types import Array
from ..averages import empty_averages, put
from ..exponents import select, value_at
from ..protocol import Request
from ..store import SampleStore, Weights
from .dense import Dense
from .index import bound_weights, build_index, room_to_project, slab_ends
from .route import Method, Problem
from .scan import by_column, by_tile, statistic_for, tolerable_cutoff

# The likeliest groups, tiles and samples that are searched for a first best exponent.
_SHORTLISTS, _NARROW_SHORTLISTS = (8, 16, 6), (4, 6, 2)
# A near sample's later lengths are about this share of the query's, or if less of the usual ones.
_LIKELY_LENGTH = 0.7
# The tiles that stand for all in estimating the cost, if that is a small share of them.
_SAMPLED_TILES, _LEAST_STRIDE = 24, 48
# Queries that share the index's tiles, and whose directions stay in the second cache.
_GROUP = 64
# Two kernels fetch the samples twice, for about this share of a whole dense call.
_SPLIT_COST = 0.08
# Without the index: if over half of a few samples count for the sharpest queries, none can gain.
_GLANCED, _SHARPEST = 32, 3
# Trying to prune and failing should add under a fifth to a dense sum. So that must cost this
# many times a query's plan, and this much in all.
_LEAST_PLANS, _LEAST_NS = 10, 6e6


class Pruned(Method):
    """Bounds on principal axes drop the samples that cannot count. It suits low noise."""

    name = "pruned"

    def __init__(self, store: SampleStore, problem: Problem) -> None:
        super().__init__(store, problem)
        self._dense, self._cutoff = Dense(store, problem), tolerable_cutoff(store, problem)

    def prepare(self, weights: Weights, threads: int | None) -> None:
        self._dense.prepare(weights, threads)

    def query_ns(self, weights: Weights, queries: Exponents, threads: int | None) -> float:
        dense_ns, size = self._dense.query_ns(weights, queries, threads), len(queries.curvature)
        if not self._may_gain(weights, queries):
            return dense_ns
        some = select(queries, np.arange(0, size, math.ceil(size / 16)))
        costs = self._plan(weights, some, Request(), threads)[1]
        return float(np.minimum(costs + self._plan_ns(), dense_ns).mean())

    def average(
        self, weights: Weights, queries: Exponents, request: Request, threads: int | None
    ) -> Averages:
        if not self._may_gain(weights, queries):
            return self._dense.average(weights, queries, request, threads)
        search, costs = self._plan(weights, queries, request, threads)
        # The dense kernel takes the dearest queries, as many as makes the total least.
        order = np.argsort(-costs, kind="stable")
        saved = np.append(0, np.cumsum(costs[order]))
        dense_ns = self._dense.call_ns(np.arange(len(saved)))
        saved[1:-1] -= _SPLIT_COST * dense_ns[-1]
        count = int((dense_ns - saved).argmin())
        handed, kept = np.sort(order[:count]), order[count:]
        if not len(kept):
            return self._dense.average(weights, queries, request, threads)
        out = self._sum(weights, search, kept, costs, threads)
        if count:
            some = select(queries, handed), request.select(handed)
            put(out, handed, self._dense.average(weights, *some, threads))
        return out

    def _may_gain(self, weights: Weights, queries: Exponents) -> bool:
        """Say whether a call is worth the index, without building it."""
        some = np.s_[:: math.ceil(self.store.count / _GLANCED)]
        points = self.store.point_layouts.once("glance", lambda: self.store.points(some))
        for query in np.argsort(-queries.curvature, kind="stable")[:_SHARPEST]:
            logs = weights.logs[some] + value_at(select(queries, query), points)
            if 2 * np.count_nonzero(logs > logs.max() - self._cutoff * LN_2) <= len(logs) + 1:
                return True
        return False

    def _index(self, threads: int | None) -> Index:
        return self.store.point_layouts.once(Index, lambda: build_index(self.store, threads))

    def _plan(
        self, weights: Weights, queries: Exponents, request: Request, threads: int | None
    ) -> tuple[Search, Array]:
        """Seed the queries, and estimate the nanoseconds that each will take."""
        store, index, size = self.store, self._index(threads), len(queries.curvature)
        weight_bounds = weights.derived(Index, partial(bound_weights, index))
        statistic = statistic_for(store, request, self._cutoff)
        probes = _room_for_probes(index, store.d, size)
        search = Search(
            store.samples,
            weights.logs,
            index,
            weight_bounds,
            queries,
            probes,
            statistic,
            request.top,
        )
        tiles = len(index.positions) // TILE
        stride = min(max(tiles // _SAMPLED_TILES, _LEAST_STRIDE), tiles)
        counts = np.zeros((size, 2 + len(index.axes.ends)))
        guesses = probes._replace(
            features=np.empty_like(probes.features), modes=np.empty_like(probes.modes)
        )
        group = _group_size(size, threads)

        def task(start: int, stop: int) -> None:
            work = workspace(store.d, store.k, group)
            lists = _shortlists(self._by_column(), request.top)
            for first in range(start * group, stop * group, group):
                last = min(first + group, size)
                _fill_probes(search, guesses, first, last)
                seed(search, guesses, lists, work, first, last)
                count_survivors(search, work, stride, counts, first, last)

        run(task, math.ceil(size / group), group * self._plan_ns(), threads)
        shares = counts / len(range(stride // 2, tiles, stride))
        return search, tiles * (
            0.5 * index.features.shape[1] + (shares * self._stage_ns(index)).sum(axis=1)
        )

    def _plan_ns(self) -> float:
        d, axes = self.store.d, slab_ends(self.store.count, self.store.d)[-1]
        return (10_000 if self._by_column() else 15_000) + d * (10 + 0.03 * axes)

    def _stage_ns(self, index: Index) -> Array:
        """Give the cost of a tile with any sample left, then of a sample left at each stage."""
        d, k = self.store.d, self.store.k
        if self._by_column():
            return np.array([TILE * (2.6 + 0.22 * (d + k)), 0, 0])
        return np.array(
            [30, *(4.5 + 0.025 * np.diff(index.axes.ends)), 20 + 0.06 * d, 40 + 0.43 * (d + k)]
        )

    def _by_column(self) -> bool:
        """Say whether to add whole tiles, where the first slab is the whole sample."""
        return self.store.d <= SLAB_UNIT and not self.store.wide

    def _sum(
        self, weights: Weights, search: Search, kept: Array, costs: Array, threads: int | None
    ) -> Averages:
        store, size, columns = self.store, len(search.queries.curvature), None
        if self._by_column():
            positions = search.layout.positions
            values = store.layouts.once(Index, lambda: by_column(store, TILE, positions))
            logs = weights.derived(
                Columns, lambda logs: by_tile(logs[positions[: len(logs)]], TILE)
            )
            columns = Columns(values, logs, positions.reshape(-1, TILE))
        out, tallies = empty_averages(size, store.k, search.top), np.empty((size, TALLY_WIDTH))
        groups = _groups(kept, search.probes.near_slots, costs, threads)
        group, extent = max(map(len, groups)), len(search.layout.tile_boxes)

        def task(start: int, stop: int) -> Iterator[None]:
            work = workspace(store.d, store.k, group)
            if not stop:
                pruned_sums(search, columns, kept[:0], work, tallies, out, 0, 0)
            for members in groups[start:stop]:
                for part in even_slices(
                    extent, int(extent * LONGEST_TASK_NS / costs[members].sum())
                ):
                    yield pruned_sums(
                        search, columns, members, work, tallies, out, part.start, part.stop
                    )

        run(task, len(groups), float(costs[kept].sum()) / len(groups), threads)
        return out


class DenseOrPruned(Pruned):
    """What ``"auto"`` falls back on: the dense kernel, pruning the calls that are large enough."""

    name = Dense.name

    @staticmethod
    def suits(problem: Problem) -> bool:
        return True

    def _may_gain(self, weights: Weights, queries: Exponents) -> bool:
        size = len(queries.curvature)
        large = self._dense.call_ns(size) >= _LEAST_NS + _LEAST_PLANS * size * self._plan_ns()
        return bool(large) and super()._may_gain(weights, queries)


def _group_size(size: int, threads: int | None) -> int:
    """Choose how many queries go together, so that each thread has as many groups."""
    share = math.ceil(size / (threads or usable_cores()))
    return math.ceil(share / math.ceil(share / _GROUP))


def _groups(kept: Array, near_slots: Array, costs: Array, threads: int | None) -> list[Array]:
    """Group queries with their neighbours, which need the same tiles, at about equal costs."""
    kept = kept[np.argsort(near_slots[kept], kind="stable")]
    count = math.ceil(len(kept) / _group_size(len(kept), threads))
    totals = np.cumsum(costs[kept] + 0.3 * costs[kept].mean())  # which also limits their sizes
    cuts = np.searchsorted(totals, np.arange(1, count) * totals[-1] / count, "right")
    return [members for members in np.split(kept, cuts) if len(members)]


def _room_for_probes(index: Index, d: int, size: int) -> Probes:
    count, single = index.features.shape[1], np.float32
    return Probes(
        direction=aligned_zeros((size, odd_lines(d, np.int16)), np.int16),
        slabs=aligned_zeros((size, odd_lines(index.axes.ends[-1], np.int16)), np.int16),
        features=np.empty((size, count), single),
        modes=np.empty((size, count - 1), single),
        norms=np.empty(size, single),
        scales=np.empty(size, single),
        floors=np.empty(size, single),
        exact_scales=np.empty(size),
        offsets=np.empty(size),
        bests=np.empty((size, 2)),
        near_slots=np.empty(size, np.int64),
    )


def _fill_probes(search: Search, guesses: Probes, first: int, last: int) -> None:
    probes, axes, part = search.probes, search.layout.axes, slice(first, last)
    theta, coordinates = room_to_project(axes, last - first)
    expand(search.samples, search.queries, probes, theta, first, last)
    # Features are longer than their points, by the slack; a smaller λ makes up for that.
    curvature = probes.features[part, -1] * np.float32(1 - 1.5 * axes.slack)
    project(axes, theta, coordinates)
    find_features(axes, theta, coordinates, probes.features[part], probes.slabs[part])
    probes.norms[part] = np.sqrt(LEAST_SQUARE - 2 * probes.features[part, -1])
    find_directions(theta, probes.norms[part], probes.direction[part])
    probes.features[part, -1] = curvature
    guesses.features[part] = probes.features[part]
    lengths = guesses.features[part, axes.ends[0] : -1]
    usual = curvature[:, None] * search.layout.usual_lengths
    lengths[:] = _LIKELY_LENGTH * np.minimum(lengths, usual)
    with np.errstate(all="ignore"):
        for each in (probes, guesses):
            each.modes[part] = each.features[part, :-1] / curvature[:, None]


def _shortlists(narrow: bool, top: int) -> Shortlists:
    groups, tiles, slots = _NARROW_SHORTLISTS if narrow else _SHORTLISTS
    sizes = np.array([groups + top // 64, tiles + top // 4, slots + 2 * top, max(top, 1)])
    return Shortlists(np.empty((4, sizes.max())), np.empty((4, sizes.max()), np.int64), sizes)
