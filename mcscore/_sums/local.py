"""Sums over samples that are in this process."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._validation.checks import as_real, check_logs, check_quantities
from .allowed import Allowed
from .averages import empty_averages, no_weight, put, ranked, reshape, shares_of
from .exponents import add, select, value_at
from .protocol import AtOnce, Request, Result, Settings, Total
from .routes import planner, scan
from .routes.route import Call
from .routes.tasks import ENOUGH_TASKS
from .store import BATCH_NUMBERS, SampleStore, Shard, Weights

# The most numbers in the queries that a sweep makes at once.
_SWEPT_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class LocalSums:
    """Implements `Sums` for one shard."""

    shard: Shard
    settings: Settings
    shards, batch_numbers = 1, 2**15

    @property
    def store(self) -> SampleStore:
        return self.shard.store

    @property
    def count(self) -> int:
        return self.store.count

    @property
    def box(self) -> Array:
        return self.store.box

    @property
    def bulk(self) -> Array:
        return self.store.bulk

    @property
    def threads(self) -> int | None:
        return self.shard.threads

    def __sizeof__(self) -> int:
        """Estimate the memory in use once all is built, for Dask to plan with."""
        return 3 * (self.store.nbytes + self.shard.weights.logs.nbytes)

    def prepare(self) -> "LocalSums":
        """Build any tree now, so that no query pays for it."""
        planner.prepare(Call(self.shard, self.settings, 0))
        return self

    def changed(self, **parts: Any) -> "LocalSums":
        """Replace parts of the shard. New weights share all that is packed from the samples."""
        return replace(self, shard=self.shard._replace(**parts))

    def as_array(self, name: str, value: Any) -> Array:
        return as_real(name, value)

    def with_quantities(self, quantities: Any) -> "LocalSums":
        quantities = check_quantities(quantities, self.store.given_count, self.store.first_row)
        return self.changed(store=self.store.with_quantities(quantities))

    def with_coordinates(self, kept: Array) -> "LocalSums":
        store = self.store.with_coordinates(kept)
        return self.changed(store=store, weights=Weights(self.shard.weights.logs))

    def with_ratios(self, by_row: Any) -> "LocalSums":
        logs = np.asarray(as_real("log_ratio", by_row).T, float, order="C")
        logs = check_logs("log_ratio", logs, self.store.first_row, axis=1)
        return self.changed(ratios=self.store.present(logs.T).T)

    def reweighted(self, change: Any) -> "LocalSums":
        sums = self.with_change(change)
        return sums.lowered(check_some_left(sums.shard.weights.heaviest))

    def lowered(self, top: float) -> "LocalSums":
        """Give the same samples with ``top`` taken from every log weight."""
        return self.changed(weights=Weights(self.shard.weights.logs - top))

    def with_change(self, change: Any) -> "LocalSums":
        """As `reweighted`, but with the weights left as large or as small as they come out."""
        if callable(change):
            parts = even_slices(self.count, BATCH_NUMBERS // self.store.d)
            logs = np.concatenate([change(self.store.points(part)) for part in parts])
        else:
            logs = as_real("log_ratio", change).astype(float)
            logs = self.store.present(check_logs("log_ratio", logs, self.store.first_row))
        return self.changed(weights=Weights(self.shard.weights.logs + logs))

    def reduce(
        self, call: Callable[[Shard], Result], combine: Callable[[list[Result]], Result]
    ) -> Result:
        return combine([call(self.shard)])

    def at_once(self, size: int, total: Total) -> AtOnce | None:
        return planner.plan(Call(self.shard, self.settings, size)).at_once(total)

    def average(self, queries: Exponents, request: Request) -> Averages:
        if request.ratios is not None:
            return self._by_ratio(queries, request, request.ratios)
        if request.allowed and (request.allowed.label >= 0).any():
            return self._by_class(queries, request, request.allowed)
        if self.shard.weights.heaviest == -np.inf:  # as new weights may leave a shard
            request = request._replace(exact=True)
        found = planner.average(Call(self.shard, self.settings, len(queries[0]), queries, request))
        if not request.top:
            return found
        logs, positions = ranked(found.top_logs, found.top_rows, request.top)
        return found._replace(top_logs=logs, top_rows=self.store.rows_at(positions))

    def _by_class(self, queries: Exponents, request: Request, allowed: Allowed) -> Averages:
        """Ask once for each label, of that class's samples alone."""
        k = self.store.k if request.columns is None else math.comb(len(request.columns) + 1, 2)
        out, classes = no_weight(len(allowed.label), k, request.top), allowed.by_label()
        within, across = self._threads_for(len(classes))

        def task(start: int, stop: int) -> None:
            for label, some in classes[start:stop]:
                if shard := self.shard.of_class(label):
                    own = request.select(some)._replace(allowed=allowed.select(some).within_class())
                    sums = LocalSums(shard._replace(threads=within), self.settings)
                    put(out, some, sums.average(select(queries, some), own))

        run(task, len(classes), scan.scan_ns(self.store, k) / len(classes), across)
        return out

    def _threads_for(self, calls: int) -> tuple[int | None, int | None]:
        """Give the threads within each of some calls, and across them."""
        return (1, self.threads) if calls >= ENOUGH_TASKS else (self.threads, 1)

    def _by_ratio(self, queries: Exponents, request: Request, ratios: Array) -> Averages:
        """Ask once for each log ratio, under weights that include it."""
        out, rows = empty_averages(len(ratios), self.store.k), np.unique(ratios)
        within, across = self._threads_for(len(rows))

        def task(start: int, stop: int) -> None:
            for row in rows[start:stop]:
                some, logs = np.flatnonzero(ratios == row), self.shard.weights_under(row).logs
                top = max(logs.max(), np.finfo(float).min / 2)  # which may yet be doubled
                found = self.changed(weights=Weights(logs - top), threads=within).average(
                    select(queries, some), request.select(some)._replace(ratios=None)
                )
                put(out, some, found._replace(log_total=found.log_total + top * request.power))

        run(task, len(rows), scan.scan_ns(self.store, self.store.k), across)
        return out

    def sweep(self, points: Exponents, tilts: Exponents, request: Request) -> Averages:
        size, centers = len(points.curvature), request.centers
        call = Call(self.shard, self.settings, size, points, request, tilts)
        out, back = planner.plan(call).run()
        if centers is not None:
            unwanted = np.isnan(centers[:, 0])
            out.log_total[unwanted], out.ess[unwanted], out.mean[unwanted] = 0, 1, np.nan
            back = back[~unwanted[back]]
        for part in even_slices(len(back), _SWEPT_NUMBERS // self.store.k):
            tilt, point = np.divmod(back[part], size)
            terms = select(points, point), select(tilts, tilt)
            both, some = add(*terms, self.bulk), request._replace(centers=None).select(tilt)
            if centers is not None:
                some = some._replace(centers=centers[back[part]])
            found = self.average(both, some)
            level = request.power * sum(value_at(term, both.anchor) for term in terms)
            put(out, back[part], found._replace(log_total=found.log_total + level))
        return reshape(out, (len(tilts.curvature), size))

    def exponents_at(self, query: Exponents, rows: Array) -> Array:
        positions, out = self.store.positions_of(rows), np.full(len(rows), -np.inf)
        here = positions >= 0
        out[here] = scan.exponents_at(self.store, self.shard.weights, query, positions[here])
        return out

    def totals_left_out(self, query: Exponents, allowed: Allowed) -> Array:
        if (shard := self.shard.of_class(int(allowed.label[0]))) is None:
            return np.full(len(allowed.label), -np.inf)
        if shard.store.tags.groups is None:
            return LocalSums(shard, self.settings).exponents_at(query, allowed.exclude)
        limits = allowed.by_position(shard.store)
        (positions, groups), names = limits.left_out(), np.unique(limits.exclude)
        logs = scan.exponents_at(shard.store, shard.weights, query, positions)
        totals = np.full(len(names), -np.inf)
        np.logaddexp.at(totals, names.searchsorted(groups), logs)
        return totals[names.searchsorted(limits.exclude)]

    def log_weights(self, query: Exponents) -> Array:
        from scipy.special import log_softmax

        return log_softmax(self.exponents_at(query, np.arange(self.store.given_count)))

    def unweighted_average(self, queries: Exponents, request: Request) -> Averages:
        equal = self.changed(weights=self.shard.weights.derived(_equal, _equal))
        return equal.average(queries, request)

    def nearest(self, queries: Exponents, allowed: Allowed | None) -> tuple[Array, Array]:
        found = self.unweighted_average(queries, Request(top=1, allowed=allowed))
        positions = self.store.positions_of(found.top_rows[:, 0])
        return found.top_logs[:, 0], self.store.points(positions)

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        if not n:
            return np.empty((0, self.store.d))
        # First choose among batches of samples, so that all the weights are never held at once.
        batches = partial(scan.exponents, self.store, self.shard.weights, query)
        totals = np.array([np.logaddexp.reduce(batch) for batch in batches()])
        counts, positions, first = rng.multinomial(n, shares_of(totals)), [], 0
        for count, batch in zip(counts, batches(), strict=True):
            if count:
                positions.append(first + rng.choice(len(batch), count, p=shares_of(batch)))
            first += len(batch)
        return self.store.points(rng.permutation(np.concatenate(positions)))


def check_some_left(heaviest: float) -> float:
    """Refuse new weights that are all zero."""
    if heaviest == -np.inf:
        raise ValueError("log_ratio leaves no sample any weight")
    return heaviest


def _equal(logs: Array) -> Weights:
    return Weights(np.where(logs > -np.inf, 0, logs))
