"""The one place where samples are kept, and their weights apart from them."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np

from .._runtime.memo import Memo
from .._runtime.types import Array

Derived = TypeVar("Derived")


class SampleStore:
    """Samples x with a row of k values at each, of which the first d are x.

    Methods see only the samples that are present, by their positions from 0 to ``count``.

    Attributes
    ----------
    rows : ndarray, shape (count,), or None
        Each position's row in the caller's array, if some rows are absent.
    table : ndarray, shape (count, k)
    box : ndarray, shape (2, d)
        The least and greatest coordinates.
    center : ndarray, shape (k,)
    layouts : Memo
        What methods have packed from the samples.
    """

    def __init__(self, table: Array, d: int, rows: Array | None = None) -> None:
        self._given, self.d, self.rows, self.layouts = table, d, rows, Memo()
        self.table = table if rows is None else table[rows]
        self.count, self.k = self.table.shape
        bounds = _column_bounds(self.table)
        self.box = np.ascontiguousarray(bounds[:, :d])
        self.center = np.clip(np.einsum("ij->j", self.table) / self.count, *bounds)

    @property
    def given_count(self) -> int:
        """The number of the caller's rows."""
        return len(self._given)

    def given_points(self) -> Array:
        """Give all the caller's rows, absent ones too; shape (given_count, d)."""
        return self._given[:, : self.d]

    def present(self, by_row: Array) -> Array:
        """Keep the present samples' entries, out of one for each of the caller's rows."""
        return by_row if self.rows is None else by_row[self.rows]

    def with_quantities(self, quantities: Array) -> "SampleStore":
        """Give the same samples with the values x and ``quantities``, (given_count, j)."""
        table = np.ascontiguousarray(np.hstack([self.given_points(), quantities]))
        return SampleStore(table, self.d, self.rows)


class Weights:
    """The log weights at a store's positions, with whatever methods have derived from them.

    Nothing that is packed from the samples holds weights, so new ones share all of that.
    """

    def __init__(self, logs: Array) -> None:
        self.logs, self._memo = logs, Memo()

    def derived(self, key: Hashable, make: Callable[[Array], Derived]) -> Derived:
        """Give ``make(logs)``, which is called once for each key."""
        return self._memo.once(key, lambda: make(self.logs))


def weighted_store(table: Array, d: int, log_weights: Array) -> tuple[SampleStore, Weights]:
    """Store a table, in which a row of no weight is absent."""
    present = log_weights > -np.inf
    store = SampleStore(table, d, None if present.all() else np.flatnonzero(present))
    return store, Weights(store.present(log_weights))


def _column_bounds(table: Array) -> Array:
    if table.shape[1] > 8:
        return np.array([table.min(axis=0), table.max(axis=0)])
    # NumPy reduces a narrow table along its rows ten times more slowly.
    return np.array([(column.min(), column.max()) for column in table.T]).T
