"""Tells rows that were repeated, as a sampler's are, from rows that are equal by rounding."""

from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array

# A row with over this many times the usual number of copies is no ordinary row.
_UNUSUAL = 10
# An atom of the distribution has at least this many copies. Fewer may be one record, entered again.
_FEWEST_COPIES = 25
# In a small table, this share of the rows is enough.
_LARGE_SHARE = 0.25
# A sampler can stick for long, so an atom also has this share of the rows, or is unusual squared.
_LEAST_SHARE = 0.01


class Rows(NamedTuple):
    """Weighted rows, in the order drawn."""

    x: Array  # (n, d)
    shares: Array  # (n,)
    atoms: Array  # (n,): whether a row is on an atom, and so is no one's own record

    def where(self, chosen: Array) -> "Rows":
        """Give some of the rows, with shares that add up to 1."""
        shares = self.shares[chosen]
        return Rows(self.x[chosen], shares / shares.sum(), self.atoms[chosen])

    def among(self, x: Array) -> Array:
        """Mark the rows that are also in ``x``."""
        return np.isin(_as_bytes(self.x), _as_bytes(x))

    def merged(self) -> tuple["Rows", Array]:
        """Keep the first of each set of equal rows, with all their weight, and count the copies."""
        first, which, copies = _equal_rows(self.x)
        order = first.argsort()
        shares = np.bincount(which, self.shares)[order]
        return Rows(self.x[first[order]], shares, self.atoms[first[order]]), copies[order]


class Distinct(NamedTuple):
    """Rows that each say something new."""

    rows: Rows
    evidence: Array  # (n,): the shares, with each unusual row's cut down to an ordinary row's
    steps: Array  # (d,): the spacing of the grid that all rows are on, or 0


def find_atoms(x: Array) -> Array:
    """Mark the rows that have more copies than repeating would explain."""
    _, which, copies = _equal_rows(x)
    usual = np.median(copies)
    if usual >= len(copies):  # a few values, each met again and again
        return (copies >= _FEWEST_COPIES)[which]
    least = np.clip(_LEAST_SHARE * len(x), _UNUSUAL * usual, _UNUSUAL**2 * usual)
    return (copies >= max(least, min(_FEWEST_COPIES, _LARGE_SHARE * len(x))))[which]


def distinct_rows(rows: Rows) -> Distinct:
    """Merge equal rows, unless they are on a grid."""
    merged, copies = rows.merged()
    if 2 * len(copies) < len(rows.x) and (steps := _grid(merged.x, len(rows.x))).any():
        return Distinct(rows, rows.shares, steps)
    evidence = merged.shares * np.minimum(_UNUSUAL * np.median(copies) / copies, 1)
    return Distinct(merged, evidence, np.zeros(rows.x.shape[1]))


def _equal_rows(x: Array) -> tuple[Array, Array, Array]:
    """Give each set of equal rows' first row, each row's set, and each set's size."""
    return np.unique(_as_bytes(x), True, True, True)[1:]


def _as_bytes(x: Array) -> Array:
    """Make each row one value. Adding 0 turns −0 into 0."""
    return np.ascontiguousarray(x + 0.0).view(np.dtype((np.void, 8 * x.shape[1])))[:, 0]


def _grid(x: Array, count: int) -> Array:
    """Give each column's spacing, if ``count`` independent rows would often meet on that grid."""
    steps, cells = np.zeros(x.shape[1]), 1.0
    for k, column in enumerate(x.T):
        if len(gaps := np.diff(np.unique(column))):
            steps[k], cells = gaps.min(), cells * (len(gaps) + 1)
            if (
                cells > 4 * count
                or np.abs(gaps / steps[k] - np.round(gaps / steps[k])).max() > 1e-3
            ):
                return 0 * steps
    return steps
