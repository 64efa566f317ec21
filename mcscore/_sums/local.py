"""Sums over samples that are in this process."""

import copy
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.types import Array
from .._validation.checks import check_quantities
from .exponents import add, select, value_at
from .methods.choice import Settings
from .methods.columns import ByColumn
from .methods.dense import Dense
from .methods.factored import factored_ns, factored_sweep
from .protocol import reshape, shares_of
from .store import SampleStore, Weights

# Second moments may be far smaller than rounding in the first, so they drop almost nothing.
_DEEP_CUTOFF = 500.0


class LocalSums:
    """Implements `Sums` for a store and its weights."""

    batch_numbers = 2**15

    def __init__(
        self, store: SampleStore, weights: Weights, settings: Settings, threads: int | None
    ) -> None:
        self.store, self.weights, self.threads = store, weights, threads
        self.count, self.box = store.count, store.box
        self._method = settings.method(store, settings.problem, threads)
        self._columns = ByColumn(store)

    def __sizeof__(self) -> int:
        """Estimate the memory in use once all is built, for Dask to plan with."""
        return 3 * (self.store.table.nbytes + self.weights.logs.nbytes)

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
        store, settings = (
            self.store.with_quantities(quantities),
            Settings(Dense, self._method.problem),
        )
        return LocalSums(store, self.weights, settings, self.threads)

    def average(self, queries: Exponents, ess: bool) -> Averages:
        return self._method.average(self.weights, queries, ess, self.threads)

    def sweep(self, points: Exponents, tilts: Exponents) -> Averages:
        shape = len(tilts.curvature), len(points.curvature)
        if factored_ns(self.store, *shape) < shape[0] * self._method.query_ns():
            out, underflowed = factored_sweep(self.store, self.weights, points, tilts, self.threads)
            missing = np.flatnonzero(underflowed)
        else:
            missing = np.arange(shape[0] * shape[1])
            size = len(missing)
            out = Averages(np.empty(size), np.empty(size), np.empty((size, self.store.k)))
        if len(missing):
            tilts, points = select(tilts, missing // shape[1]), select(points, missing % shape[1])
            both = add(points, tilts, self.box)
            log_total, out.ess[missing], out.mean[missing] = self.average(both, ess=True)
            level = value_at(points, both.anchor) + value_at(tilts, both.anchor)
            out.log_total[missing] = log_total + level
        return reshape(out, shape)

    def moments(
        self,
        queries: Exponents,
        centers: Array | None = None,
        pairs: Array | None = None,
        power: int = 1,
    ) -> Averages:
        return self._columns.moments(
            self.weights, queries, _DEEP_CUTOFF, self.threads, centers, pairs, power
        )

    def largest(self, queries: Exponents, count: int) -> Array:
        return self._columns.largest(self.weights, queries, count, self.threads)

    def nearest(self, queries: Exponents) -> tuple[Array, Array]:
        best, positions = self._columns.best(self.weights, queries, self.threads)
        return best, self.store.table[positions, : self.store.d]

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        # First choose among batches of samples, so that all the weights are never held at once.
        batches = self._columns.exponents(self.weights, query)
        totals = np.array([np.logaddexp.reduce(batch) for batch in batches])
        counts, positions, first = rng.multinomial(n, shares_of(totals)), [], 0
        for count, batch in zip(counts, self._columns.exponents(self.weights, query), strict=True):
            positions.append(first + rng.choice(len(batch), count, p=shares_of(batch)))
            first += len(batch)
        return self.store.table[rng.permutation(np.concatenate(positions)), : self.store.d]
