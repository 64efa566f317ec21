"""The rows that each query may use."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .store import SampleStore

# Kernels read a tile past the last sample.
_PADDING = 512
_NO_GROUPS = np.empty(0, np.int64)


class Allowed(NamedTuple):
    """Limits on each of M queries. A call that may use every row has None in its place."""

    exclude: Array  # (M,): a row to leave out, or −1. A group goes by its first row
    label: Array  # (M,): the class to keep to, or −1

    @classmethod
    def everything(cls, count: int) -> "Allowed":
        """Give no limits on some queries."""
        return cls(np.full(count, -1), np.full(count, -1))

    @classmethod
    def of_class(cls, label: int) -> "Allowed":
        """Keep one query to a class."""
        return cls(np.array([-1]), np.array([label]))

    def select(self, queries: Any) -> "Allowed":
        """Give the limits on some of the queries."""
        return Allowed._make(field[queries] for field in self)

    def by_label(self) -> list[tuple[int, Array]]:
        """Give each label, with the numbers of its queries."""
        if self.label.min() == self.label.max():
            return [(int(self.label[0]), np.arange(len(self.label)))]
        order = np.argsort(self.label, kind="stable")
        labels, starts = np.unique(self.label[order], return_index=True)
        return list(zip(labels.tolist(), np.split(order, starts[1:]), strict=True))

    def within_class(self) -> "Allowed | None":
        """Give the limits that are left once the samples are those of the queries' class."""
        return (
            self._replace(label=np.full_like(self.label, -1)) if self.exclude.max() >= 0 else None
        )

    def why_empty(self, query: int) -> str:
        """Say why a query has no weight. If its whole class has none, it must exclude nothing."""
        row, label = self.exclude[query], self.label[query]
        if row < 0:
            return f"label {label} leaves no sample any weight"
        where = f" in class {label}" * bool(label >= 0)
        return f"exclude leaves out row {row}, the only one with weight{where} but for its group"

    def by_position(self, store: SampleStore) -> "Limits":
        """Put the limits in terms of a store's positions."""
        if (groups := store.tags.groups) is None:
            return Limits(store.positions_of(self.exclude), _NO_GROUPS, self.label, store)
        padded = store.point_layouts.once(
            Limits, lambda: np.pad(store.present(groups), (0, _PADDING), "edge")
        )
        return Limits(self.exclude.copy(), padded, self.label, store)


class Limits(NamedTuple):
    """The same limits, on the samples of one store."""

    exclude: Array  # (M,): the group to leave out, or −1
    groups: Array  # each position's, padded. If it is empty, a position is its own group
    label: Array
    store: SampleStore

    def restrict(self, logs: Array, query: int, first: int = 0) -> None:
        """Take the weight from what one query may not use, in the positions from ``first`` on."""
        group, span = self.exclude[query], slice(first, first + len(logs))
        if len(self.groups):
            logs[self.groups[span] == group] = -np.inf
        elif span.start <= group < span.stop:
            logs[group - first] = -np.inf
        if self.label[query] >= 0:
            logs[self.store.labels[span] != self.label[query]] = -np.inf

    def left_out(self) -> tuple[Array, Array]:
        """Give the positions in any of the groups that are left out, and the group of each."""
        positions = np.flatnonzero(np.isin(self.groups[: self.store.count], self.exclude))
        return positions, self.groups[positions]
