"""Chooses how long the runs of held-out rows are, from how the rows depend on their order.

Long runs keep a chain's correlated draws on one side of the split. In a sorted table they would
hold out whole clusters. The two differ at short lags: a chain drifts further with every step,
while a cluster's rows are as far from the next row as from the fourth, and then jump.
"""

import numpy as np

from ..._runtime.types import Array

_FEWEST_RUNS = 25
# Each lag is compared with this multiple of it, which is also the length of a run.
_LONGER = 4
# One set of steps is longer than another if it wins this much more often than it loses. Steps of
# a random walk lead by 0.41, and those in clusters of 20 rows by 0.15.
_LEAD = 0.2
# Steps are jumps if their mean square is this many times the median one. Normal steps give 2.2.
_JUMPY = 8
_FEWEST_BLOCKS = 100
# A table is sorted by a column if this share of the column's changes have one sign.
_ONE_WAY = 0.9
# A sum of columns is only estimated, so its order shows in this many rows spread over the table.
_SPREAD_ROWS = 50


def sort_keys(x: Array) -> Array:
    """Mark the columns that a table is sorted by. They drift as no chain does."""
    rises, falls = (x[1:] > x[:-1]).sum(axis=0), (x[1:] < x[:-1]).sum(axis=0)
    return np.maximum(rises, falls) > _ONE_WAY * (rises + falls)


def count_runs(white: Array, has_keys: bool) -> int:
    """Give the number of runs for whitened rows (n, r), without the columns that sort them."""
    steps = np.diff(white, axis=0)
    # Along these axes, a slow direction is not hidden by fast ones.
    x, lag = white @ np.linalg.eigh(steps.T @ steps)[1], 1
    keys = sort_keys(x[:: max(len(x) // _SPREAD_ROWS, 1)])
    x, has_keys = x[:, ~keys], has_keys or bool(keys.any())
    while (length := _LONGER * lag) * _FEWEST_RUNS < len(x):
        start, near, further = x[:-length], x[lag : lag - length], x[length:]
        if not _is_further(start, further, near):
            # The drift has ended. In groups, rows are still closer than strangers, until a jump.
            strangers = np.random.default_rng(0).permutation(further)
            close = _is_further(start, strangers, near) and _is_further(start, strangers, further)
            return len(x) // length if has_keys or (close and _jumps(x, lag)) else _FEWEST_RUNS
        lag *= 2
    return _FEWEST_RUNS


def _jumps(x: Array, block: int) -> bool:
    """Say whether the means of blocks of some size move by rare jumps, unlike a noisy chain's."""
    while (count := len(x) // block) >= _FEWEST_BLOCKS:
        means = x[: count * block].reshape(count, block, -1).mean(axis=1)
        squares = np.diff(means, axis=0) ** 2
        if (squares.mean(axis=0) > _JUMPY * np.median(squares, axis=0)).any():
            return True
        block *= 2
    return False


def _is_further(start: Array, end: Array, other_end: Array) -> bool:
    """Say whether, along any axis, the steps to ``end`` are clearly the longer."""
    return bool((np.sign(abs(end - start) - abs(other_end - start)).mean(axis=0) > _LEAD).any())
