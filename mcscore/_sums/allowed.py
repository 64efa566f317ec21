"""The rows that each query may use."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .store import SampleStore


class Allowed(NamedTuple):
    """Limits on each of M queries. A call that may use every row has None in its place."""

    exclude: Array  # (M,): a row to leave out, or −1

    def select(self, queries: Any) -> "Allowed":
        """Give the limits on some of the queries."""
        return Allowed._make(field[queries] for field in self)

    def by_position(self, store: SampleStore) -> "Allowed":
        """Put the caller's rows as positions in a store."""
        return Allowed(store.positions_of(self.exclude))

    def restrict(self, logs: Array, query: int, first: int = 0) -> None:
        """Take the weight from what one query may not use, in the positions from ``first`` on."""
        if 0 <= (at := self.exclude[query] - first) < len(logs):
            logs[at] = -np.inf
