"""Tells rows that were repeated, as a sampler's are, from rows that are equal by rounding."""

from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array

# A row with over this many times the usual number of copies is an atom of the distribution.
_ATOM = 10


class Distinct(NamedTuple):
    """Rows that each say something new, in the order drawn."""

    x: Array  # (n, d)
    shares: Array  # (n,)
    evidence: Array  # (n,): the shares, with each atom's cut down to an ordinary row's
    steps: Array  # (d,): the spacing of the grid that all rows are on, or 0


def distinct_rows(x: Array, shares: Array) -> Distinct:
    """Keep the first of each set of equal rows, with all their weight, unless on a grid."""
    rows = np.ascontiguousarray(x + 0.0).view(np.dtype((np.void, 8 * x.shape[1])))[:, 0]
    _, first, which, copies = np.unique(rows, True, True, True)
    shares = shares / shares.sum()
    if 2 * len(first) < len(x) and (steps := _grid(x[first], len(x))).any():
        return Distinct(x, shares, shares, steps)
    order = first.argsort()
    shares, copies = np.bincount(which, shares)[order], copies[order]
    evidence = shares * np.minimum(_ATOM * np.median(copies) / copies, 1)
    return Distinct(x[first[order]], shares, evidence, np.zeros(x.shape[1]))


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
