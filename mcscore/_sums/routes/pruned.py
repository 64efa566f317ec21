"""Sums over the samples that an index cannot rule out."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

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
from ..._kernels.score.records import Averages
from ..._kernels.score.scan.sums import Columns
from ..._kernels.score.tally import TALLY_WIDTH
from ..._runtime.exp import LN_2
from ..._runtime.memory import aligned_zeros, odd_lines
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run, usable_cores
from ..._runtime.types import Array
from ..averages import empty_averages
from ..exponents import select, value_at
from .dense import dense_ns
from .index import bound_weights, build_index, fits_in_memory, room_to_project, slab_ends
from .route import Route
from .scan import by_column, by_tile, scan_ns, statistic_for, tolerable_cutoff
from .tasks import FEWEST_IN_LANES

# The likeliest groups, tiles and samples that are searched for a first best exponent.
_SHORTLISTS, _NARROW_SHORTLISTS = (8, 16, 6), (4, 6, 2)
# A near sample's later lengths are about this share of the query's, or if less of the usual ones.
_LIKELY_LENGTH = 0.7
# The tiles that stand for all in estimating the cost, if that is a small share of them.
_SAMPLED_TILES, _LEAST_STRIDE = 24, 48
# Queries that share the index's tiles, and whose directions stay in the second cache.
_GROUP = 64
# Shares of a dense call: what is left at low noise, where most of its second product is skipped
# (timed at d = 784 and σ = 0.1); and an allowance for fetching the samples a second time.
_SPARSE_COST, _SPLIT_COST = 0.7, 0.08
# Without the index: if over half of a few samples count for the sharpest queries, none can gain.
_GLANCED, _SHARPEST = 32, 3
# Trying to prune and failing should add under a fifth to a dense sum. So that must cost this
# many times a query's plan, and this much in all.
_LEAST_PLANS, _LEAST_NS = 10, 6e6


class Pruned(Route):
    """Bounds on principal axes drop the samples that cannot count. It hands back dear queries."""

    name = "pruned"

    def refusal(self) -> str | None:
        if self.request.exact:
            return "drops light samples"
        trial_ns = _LEAST_NS + _LEAST_PLANS * self.call.size * self._plan_ns()
        if self.settings.method != self.name and self._full_ns(self.call.size) < trial_ns:
            return "is not worth trying on so short a call"
        if not fits_in_memory(self.store):
            return "would need more memory for its axes than the samples take"
        sharp = self.call.queries is None or self._any_sharp()
        return None if sharp else "gains nothing where most samples count"

    def cost(self) -> float:
        size = self.call.size
        if self.call.queries is None:
            return size * self._plan_ns()
        self._search, costs = self._plan()
        self._costs = costs = np.resize(costs, size)
        # It hands back the dearest queries, as many as makes the total least.
        order = np.argsort(-costs, kind="stable")
        saved, full_ns = np.append(0, np.cumsum(costs[order])), self._full_ns(np.arange(size + 1))
        saved[1:-1] -= _SPLIT_COST * full_ns[-1]
        count = int((full_ns - saved).argmin())
        self._handed, self._kept = np.sort(order[:count]), order[count:]
        if count == size:
            return math.inf
        return size * self._plan_ns() + costs[self._kept].sum() + full_ns[count] / _SPARSE_COST

    def _full_ns(self, queries: Any) -> Any:
        """Estimate the cost of some queries on the cheaper route that prunes nothing."""
        in_lanes = _SPARSE_COST * dense_ns(self.store, self.settings.dtype, queries)
        return np.where(
            queries < FEWEST_IN_LANES, queries * scan_ns(self.store, self.store.k), in_lanes
        )

    def _any_sharp(self) -> bool:
        """Say whether a call could gain from the index, without building it."""
        some, queries = np.s_[:: math.ceil(self.store.count / _GLANCED)], self.queries
        points = self.store.point_layouts.once("glance", lambda: self.store.points(some))
        depth = tolerable_cutoff(self.store, self.settings) * LN_2
        for query in np.argsort(-queries.curvature, kind="stable")[:_SHARPEST]:
            logs = self.weights.logs[some] + value_at(select(queries, query), points)
            if 2 * np.count_nonzero(logs > logs.max() - depth) <= len(logs) + 1:
                return True
        return False

    def _plan(self) -> tuple[Search, Array]:
        """Seed the queries, and estimate the nanoseconds that each will take."""
        store, queries, top = self.store, self.queries, self.request.top
        index = store.point_layouts.once(Index, lambda: build_index(store, self.threads))
        bounds, size = self.weights.derived(Index, partial(bound_weights, index)), len(queries[0])
        statistic = statistic_for(store, self.request, tolerable_cutoff(store, self.settings))
        probes = _room_for_probes(index, store.d, size)
        logs = self.weights.logs
        search = Search(store.samples, logs, index, bounds, queries, probes, statistic, top)
        tiles = len(index.positions) // TILE
        stride = min(max(tiles // _SAMPLED_TILES, _LEAST_STRIDE), tiles)
        counts = np.zeros((size, 2 + len(index.axes.ends)))
        guesses = probes._replace(
            features=np.empty_like(probes.features), modes=np.empty_like(probes.modes)
        )
        group = _group_size(size, self.threads)

        def task(start: int, stop: int) -> None:
            work, lists = workspace(store.d, store.k, group), _shortlists(self._by_column(), top)
            for first in range(start * group, stop * group, group):
                last = min(first + group, size)
                _fill_probes(search, guesses, first, last)
                seed(search, guesses, lists, work, first, last)
                count_survivors(search, work, stride, counts, first, last)

        run(task, math.ceil(size / group), group * self._plan_ns(), self.threads)
        stages = counts / len(range(stride // 2, tiles, stride)) * self._stage_ns(index)
        return search, tiles * (0.5 * index.features.shape[1] + stages.sum(axis=1))

    def _plan_ns(self) -> float:
        """Estimate one query's plan. It is timed with the stages, at σ = 0.05 and d = 4 to 50."""
        d, axes = self.store.d, slab_ends(self.store.count, self.store.d)[-1]
        return (10_000 if self._by_column() else 15_000) + d * (10 + 0.03 * axes)

    def _stage_ns(self, index: Index) -> Array:
        """Estimate a tile with any sample left, then a sample left at each stage."""
        d, k = self.store.d, self.store.k
        if self._by_column():
            return np.array([TILE * (2.6 + 0.22 * (d + k)), 0, 0])
        return np.array(
            [30, *(4.5 + 0.025 * np.diff(index.axes.ends)), 20 + 0.06 * d, 40 + 0.43 * (d + k)]
        )

    def _by_column(self) -> bool:
        """Say whether to add whole tiles, where the first slab is the whole sample."""
        return self.store.d <= SLAB_UNIT and not self.store.wide

    def run(self) -> tuple[Averages, Array]:
        store, size, columns = self.store, self.call.size, None
        search, kept, costs = self._search, self._kept, self._costs
        if self._by_column():
            positions = search.layout.positions
            values = store.layouts.once(Index, lambda: by_column(store, TILE, positions))
            logs = self.weights.derived(
                Columns, lambda logs: by_tile(logs[positions[: len(logs)]], TILE)
            )
            columns = Columns(values, logs, positions.reshape(-1, TILE))
        out, tallies = empty_averages(size, store.k, search.top), np.empty((size, TALLY_WIDTH))
        groups = _groups(kept, search.probes.near_slots, costs, self.threads)
        group, extent = max(map(len, groups)), len(search.layout.tile_boxes)

        def task(start: int, stop: int) -> Iterator[None]:
            kernel, work = partial(pruned_sums, search, columns), workspace(store.d, store.k, group)
            if not stop:
                kernel(kept[:0], work, tallies, out, 0, 0)
            for members in groups[start:stop]:
                longest = int(extent * LONGEST_TASK_NS / costs[members].sum())
                for part in even_slices(extent, longest):
                    yield kernel(members, work, tallies, out, part.start, part.stop)

        run(task, len(groups), float(costs[kept].sum()) / len(groups), self.threads)
        return out, self._handed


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
