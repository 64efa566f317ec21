"""Sums over samples that are in this process."""

import copy
from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._validation.checks import check_quantities
from .averages import empty_averages, put, ranked, reshape, shares_of
from .exponents import add, select, value_at
from .methods import scan
from .methods.choice import Settings
from .methods.factored import factored_ns, factored_sweep
from .protocol import MEANS, Request
from .store import SampleStore, Weights

# Second moments may be far smaller than rounding in the first, so they drop almost nothing.
_DEEP_CUTOFF = 500.0
# The most numbers in the queries that a sweep makes at once.
_SWEPT_NUMBERS = 2**20


class LocalSums:
    """Implements `Sums` for a store and its weights."""

    batch_numbers = 2**15

    def __init__(
        self, store: SampleStore, weights: Weights, settings: Settings, threads: int | None
    ) -> None:
        self.store, self.weights, self.threads = store, weights, threads
        self.count, self.box = store.count, store.box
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

    def with_quantities(self, quantities: Any, first_row: int = 0) -> "LocalSums":
        quantities = check_quantities(quantities, self.store.given_count, first_row)
        store = self.store.with_quantities(quantities)
        return LocalSums(store, self.weights, self._settings, self.threads)

    def average(self, queries: Exponents, request: Request) -> Averages:
        return self._average(self.weights, queries, request)

    def _average(self, weights: Weights, queries: Exponents, request: Request) -> Averages:
        found = self._method.average(weights, queries, self._by_position(request), self.threads)
        if not request.top:
            return found
        logs, positions = ranked(found.top_logs, found.top_rows, request.top)
        return found._replace(top_logs=logs, top_rows=self.store.rows_at(positions))

    def _by_position(self, request: Request) -> Request:
        if request.exclude is None:
            return request
        return request._replace(exclude=self.store.positions_of(request.exclude))

    def sweep(self, points: Exponents, tilts: Exponents) -> Averages:
        shape, k = (len(tilts.curvature), len(points.curvature)), self.store.k
        usual = add(points, select(tilts, [shape[0] // 2]), self.box)
        plain_ns = shape[0] * self._method.query_ns(self.weights, usual, self.threads)
        if factored_ns(self.store, *shape) < plain_ns:
            out, underflowed = factored_sweep(self.store, self.weights, points, tilts, self.threads)
            missing = np.flatnonzero(underflowed)
        else:
            out, missing = empty_averages(shape[0] * shape[1], k), np.arange(shape[0] * shape[1])
        for part in even_slices(len(missing), _SWEPT_NUMBERS // k):
            tilt, point = np.divmod(missing[part], shape[1])
            terms = select(points, point), select(tilts, tilt)
            both = add(*terms, self.box)
            found = self.average(both, Request(ess=True))
            level = sum(value_at(term, both.anchor) for term in terms)
            put(out, missing[part], found._replace(log_total=found.log_total + level))
        return reshape(out, shape)

    def moments(self, queries: Exponents, request: Request = MEANS, power: int = 1) -> Averages:
        return self._scan(queries, request, power=float(power))

    def scatter(self, queries: Exponents, request: Request, k: int, power: int) -> Averages:
        pairs = np.column_stack(np.triu_indices(k))
        if not self.store.wide:
            return self._scan(queries, request, power=float(power), pairs=pairs)
        found = scan.scatter(
            self.store, self.weights, queries, self._by_position(request), k, power
        )
        return self.moments(queries, request, power)._replace(
            mean=found[:, pairs[:, 0], pairs[:, 1]]
        )

    def _scan(self, queries: Exponents, request: Request, **changes: Any) -> Averages:
        statistic = scan.statistic_for(
            self.store, self._by_position(request), _DEEP_CUTOFF
        )._replace(**changes)
        return scan.scan(self.store, self.weights, queries, statistic, 0, self.threads)

    def exponents_at(self, query: Exponents, rows: Array) -> Array:
        positions, out = self.store.positions_of(rows), np.full(len(rows), -np.inf)
        here = positions >= 0
        out[here] = scan.exponents_at(self.store, self.weights, query, positions[here])
        return out

    def largest(self, queries: Exponents, count: int) -> Array:
        return scan.largest(self.store, self.weights, queries, count, self.threads)

    def nearest(self, queries: Exponents, exclude: Array | None) -> tuple[Array, Array]:
        equal = self.weights.derived(
            "equal", lambda logs: Weights(np.where(logs > -np.inf, 0, logs))
        )
        found = self._average(equal, queries, Request(top=1, exclude=exclude))
        return found.top_logs[:, 0], self.store.points(
            self.store.positions_of(found.top_rows[:, 0])
        )

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        # First choose among batches of samples, so that all the weights are never held at once.
        batches = partial(scan.exponents, self.store, self.weights, query)
        totals = np.array([np.logaddexp.reduce(batch) for batch in batches()])
        counts, positions, first = rng.multinomial(n, shares_of(totals)), [np.empty(0, int)], 0
        for count, batch in zip(counts, batches(), strict=True):
            if count:
                positions.append(first + rng.choice(len(batch), count, p=shares_of(batch)))
            first += len(batch)
        return self.store.points(rng.permutation(np.concatenate(positions)))
