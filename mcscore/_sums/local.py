"""Sums over samples that are in this process."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._validation.checks import as_real, check_logs, check_quantities
from .averages import empty_averages, put, ranked, reshape, shares_of
from .exponents import add, select, value_at
from .protocol import MEANS, Request
from .routes import scan
from .routes.choice import Settings
from .routes.factored import factored_ns, factored_sweep
from .routes.tasks import ENOUGH_TASKS
from .store import BATCH_NUMBERS, SampleStore, Weights

# Second moments may be far smaller than rounding in the first, so they drop almost nothing.
_DEEP_CUTOFF = 500.0
# The most numbers in the queries that a sweep makes at once.
_SWEPT_NUMBERS = 2**20
# What a method may spend on each sample, to take new weights.
_REWEIGHING_NS = 100


class LocalSums:
    """Implements `Sums` for a store and its weights."""

    batch_numbers = 2**15

    def __init__(
        self, store: SampleStore, weights: Weights, settings: Settings, threads: int | None
    ) -> None:
        self.store, self.weights, self.threads = store, weights, threads
        self.count, self.box, self.ratios = store.count, store.box, np.empty((0, store.count))
        self._settings, self._method = settings, settings.method(store, settings.problem)

    def __sizeof__(self) -> int:
        """Estimate the memory in use once all is built, for Dask to plan with."""
        return 3 * (self.store.nbytes + self.weights.logs.nbytes)

    def prepare(self) -> "LocalSums":
        """Build the method now, so that no query pays for it."""
        self._method.prepare(self.weights, self.threads)
        return self

    def with_weights(self, weights: Weights) -> "LocalSums":
        """Give the same samples, and all that is packed from them, under other weights."""
        sums = copy.copy(self)
        sums.weights = weights
        return sums

    def with_quantities(self, quantities: Any) -> "LocalSums":
        quantities = check_quantities(quantities, self.store.given_count, self.store.first_row)
        store = self.store.with_quantities(quantities)
        return LocalSums(store, self.weights, self._settings, self.threads)

    def with_ratios(self, by_row: Any) -> "LocalSums":
        sums, logs = copy.copy(self), np.array(as_real("log_ratio", by_row).T, float, order="C")
        check_logs("log_ratio", logs, self.store.first_row, axis=1)
        sums.ratios = self.store.present(logs.T).T
        return sums

    def reweighted(self, change: Any) -> "LocalSums":
        sums = self.with_change(change)
        return sums.lowered(check_some_left(sums.heaviest()))

    def lowered(self, top: float) -> "LocalSums":
        """Give the same samples with ``top`` taken from every log weight."""
        return self.with_weights(Weights(self.weights.logs - top))

    def with_change(self, change: Any) -> "LocalSums":
        """As `reweighted`, but with the weights left as large or as small as they come out."""
        if callable(change):
            parts = even_slices(self.count, BATCH_NUMBERS // self.store.d)
            logs = np.concatenate([change(self.store.points(part)) for part in parts])
        else:
            logs = as_real("log_ratio", change).astype(float)
            logs = self.store.present(check_logs("log_ratio", logs, self.store.first_row))
        return self.with_weights(Weights(self.weights.logs + logs))

    def heaviest(self) -> float:
        """Give the largest log weight."""
        return self.weights.derived("heaviest", np.max)

    def weights_under(self, ratio: int | None) -> Weights:
        """Give the weights, with any one of the log ratios added."""
        return self.weights if ratio is None else Weights(self.weights.logs + self.ratios[ratio])

    def reduce(self, call: Callable[[Any, int], Any], combine: Callable[[list[Any]], Any]) -> Any:
        return combine([call(self, 0)])

    def average(self, queries: Exponents, request: Request) -> Averages:
        if request.ratios is not None:
            return self._by_ratio(LocalSums.average, queries, request)
        if self.heaviest() == -np.inf:  # as new weights may leave a shard
            return self.moments(queries, request)
        found = self._method.average(
            self.weights, queries, self._by_position(request), self.threads
        )
        if not request.top:
            return found
        logs, positions = ranked(found.top_logs, found.top_rows, request.top)
        return found._replace(top_logs=logs, top_rows=self.store.rows_at(positions))

    def _by_ratio(
        self, method: Callable[..., Averages], queries: Exponents, request: Request
    ) -> Averages:
        """Ask once for each log ratio, under weights that include it."""
        assert request.ratios is not None
        out, rows = empty_averages(len(request.ratios), self.store.k), np.unique(request.ratios)
        side_by_side = len(rows) >= ENOUGH_TASKS

        def task(start: int, stop: int) -> None:
            for row in rows[start:stop]:
                some = np.flatnonzero(request.ratios == row)
                logs = self.weights_under(row).logs
                top = max(logs.max(), np.finfo(float).min)
                sums = self.with_weights(Weights(logs - top))
                sums.threads = 1 if side_by_side else self.threads
                found = method(
                    sums, select(queries, some), request.select(some)._replace(ratios=None)
                )
                put(out, some, found._replace(log_total=found.log_total + top))

        run(
            task,
            len(rows),
            scan.scan_ns(self.store, self.store.k),
            self.threads if side_by_side else 1,
        )
        return out

    def _by_position(self, request: Request) -> Request:
        if request.exclude is None:
            return request
        return request._replace(exclude=self.store.positions_of(request.exclude))

    def sweep(self, points: Exponents, tilts: Exponents, ratios: Array | None) -> Averages:
        shape, k = (len(tilts.curvature), len(points.curvature)), self.store.k
        usual, logs = add(points, select(tilts, [shape[0] // 2]), self.box), []
        plain_ns = shape[0] * self._method.query_ns(self.weights, usual, self.threads)
        if ratios is not None:
            logs = [self.ratios[row] for row in ratios]
            plain_ns += len(np.unique(ratios)) * self.count * _REWEIGHING_NS / shape[1]
        if factored_ns(self.store, self._settings.problem, *shape) < plain_ns:
            out, underflowed = factored_sweep(
                self.store, self._settings.problem, self.weights, points, tilts, logs, self.threads
            )
            missing = np.flatnonzero(underflowed)
        else:
            out, missing = empty_averages(shape[0] * shape[1], k), np.arange(shape[0] * shape[1])
        for part in even_slices(len(missing), _SWEPT_NUMBERS // k):
            tilt, point = np.divmod(missing[part], shape[1])
            terms = select(points, point), select(tilts, tilt)
            both = add(*terms, self.box)
            found = self.average(
                both, Request(True, ratios=None if ratios is None else ratios[tilt])
            )
            level = sum(value_at(term, both.anchor) for term in terms)
            put(out, missing[part], found._replace(log_total=found.log_total + level))
        return reshape(out, shape)

    def moments(self, queries: Exponents, request: Request = MEANS, power: int = 1) -> Averages:
        if request.ratios is not None:
            return self._by_ratio(LocalSums.moments, queries, request)
        return self._scan(queries, request, power=float(power))

    def scatter(self, queries: Exponents, request: Request, columns: Array, power: int) -> Averages:
        pairs = np.column_stack(np.triu_indices(len(columns)))
        if not self.store.wide:
            return self._scan(queries, request, power=float(power), pairs=columns[pairs])
        found = scan.scatter(
            self.store, self.weights, queries, self._by_position(request), columns, power
        )
        upper = found[:, pairs[:, 0], pairs[:, 1]]
        return self.moments(queries, request, power)._replace(mean=upper)

    def _scan(self, queries: Exponents, request: Request, **changes: Any) -> Averages:
        statistic = scan.statistic_for(self.store, self._by_position(request), _DEEP_CUTOFF)
        statistic = statistic._replace(**changes)
        return scan.scan(self.store, self.weights, queries, statistic, request.top, self.threads)

    def exponents_at(self, query: Exponents, rows: Array) -> Array:
        positions, out = self.store.positions_of(rows), np.full(len(rows), -np.inf)
        here = positions >= 0
        out[here] = scan.exponents_at(self.store, self.weights, query, positions[here])
        return out

    def nearest(self, queries: Exponents, exclude: Array | None) -> tuple[Array, Array]:
        equal = self.with_weights(self.weights.derived(_equal, _equal))
        found = equal.average(queries, Request(top=1, exclude=exclude))
        positions = self.store.positions_of(found.top_rows[:, 0])
        return found.top_logs[:, 0], self.store.points(positions)

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        if not n:
            return np.empty((0, self.store.d))
        # First choose among batches of samples, so that all the weights are never held at once.
        batches = partial(scan.exponents, self.store, self.weights, query)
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
