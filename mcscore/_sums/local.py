"""Sums over samples that are in this process."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.types import Array
from .._validation.checks import check_quantities
from .exponents import add, select, value_at
from .methods.choice import factoring_wins, queries_fill_lanes
from .methods.columns import ByColumn
from .methods.dense import Dense, cutoff_for
from .methods.factored import factored_sweep
from .methods.tree import KDTree
from .protocol import reshape, shares_of

# Second moments may be far smaller than rounding in the first, so they drop almost nothing.
_DEEP_CUTOFF = 500.0


class Method(Protocol):
    """What is built once from the samples. A new method implements this."""

    def average(self, queries: Exponents, ess: bool, threads: int | None) -> Averages:
        """See `Sums.average`."""


class Settings(NamedTuple):
    """An estimator's choices."""

    method: str
    dtype: np.dtype
    rtol: float


class LocalSums:
    """Implements `Sums` for a table (N, k) whose first d columns are the samples."""

    def __init__(
        self, table: Array, log_weights: Array, d: int, settings: Settings, threads: int | None
    ) -> None:
        present = log_weights > -np.inf
        self._present = None if present.all() else present
        if self._present is not None:
            table, log_weights = table[present], log_weights[present]
        self.table, self.log_weights, self.count = table, log_weights, len(table)
        self.method, self._dtype, self._rtol = settings
        self._d, self.threads = d, threads
        bounds = _column_bounds(table)
        self.box = np.ascontiguousarray(bounds[:, :d])
        self._center = np.clip(np.einsum("ij->j", table) / self.count, *bounds)

    def __sizeof__(self) -> int:
        """Estimate the memory in use once all is built, for Dask to plan with."""
        return 3 * (self.table.nbytes + self.log_weights.nbytes)

    def build(self) -> "LocalSums":
        """Build the method now, so that no query pays for it."""
        _ = self._method
        return self

    @cached_property
    def _method(self) -> Method:
        if self.method == "tree":
            return KDTree(self.table, self.log_weights, self._rtol, self.threads)
        return Dense(self.table, self.log_weights, self._d, self._dtype, self._rtol)

    @cached_property
    def _columns(self) -> ByColumn:
        return ByColumn(self.table, self.log_weights)

    def average(self, queries: Exponents, ess: bool) -> Averages:
        size = len(queries.curvature)
        if self.method == "tree" or queries_fill_lanes(size):
            return self._method.average(queries, ess, self.threads)
        cutoff = cutoff_for(self.count, self._dtype)
        centers = self._center[None].repeat(size, axis=0)
        return self._columns.moments(queries, centers, None, 1, cutoff, self.threads)

    def sweep(self, points: Exponents, tilts: Exponents) -> Averages:
        shape, k = (len(tilts.curvature), len(points.curvature)), self.table.shape[1]
        sizes = self.count, self._d, k, self._dtype.itemsize
        if factoring_wins(self.method, *sizes, points=shape[1], tilts=shape[0]):
            samples = self.table, self.log_weights, self._center
            out, underflowed = factored_sweep(*samples, points, tilts, self.threads)
            missing = np.flatnonzero(underflowed)
        else:
            missing = np.arange(shape[0] * shape[1])
            out = Averages(
                np.empty(len(missing)), np.empty(len(missing)), np.empty((len(missing), k))
            )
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
        if centers is None:
            centers = self._center[None].repeat(len(queries.curvature), axis=0)
        return self._columns.moments(queries, centers, pairs, power, _DEEP_CUTOFF, self.threads)

    def largest(self, queries: Exponents, count: int) -> Array:
        return self._columns.largest(queries, count, self.threads)

    def nearest(self, queries: Exponents) -> tuple[Array, Array]:
        best, rows = self._columns.best(queries, self.threads)
        return best, self.table[rows, : self._d]

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        # First choose among batches of samples, so that all the weights are never held at once.
        totals = np.array([np.logaddexp.reduce(batch) for batch in self._columns.exponents(query)])
        counts, rows, first = rng.multinomial(n, shares_of(totals)), [], 0
        for count, batch in zip(counts, self._columns.exponents(query), strict=True):
            rows.append(first + rng.choice(len(batch), count, p=shares_of(batch)))
            first += len(batch)
        return self.table[rng.permutation(np.concatenate(rows)), : self._d]

    def with_quantities(self, quantities: Any, first_row: int = 0) -> "LocalSums":
        rows = self.count if self._present is None else len(self._present)
        quantities = check_quantities(quantities, rows, first_row)
        if self._present is not None:
            quantities = quantities[self._present]
        table = np.ascontiguousarray(np.hstack([self.table[:, : self._d], quantities]))
        settings = Settings("dense", self._dtype, self._rtol)
        return LocalSums(table, self.log_weights, self._d, settings, self.threads)


def _column_bounds(table: Array) -> Array:
    if table.shape[1] > 8:
        return np.array([table.min(axis=0), table.max(axis=0)])
    # NumPy reduces a narrow table along its rows ten times more slowly.
    return np.array([(column.min(), column.max()) for column in table.T]).T
