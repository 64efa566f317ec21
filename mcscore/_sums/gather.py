"""Brings a few rows from wherever the samples are."""

from functools import partial

import numpy as np

from .._runtime.types import Array
from .protocol import Sums
from .store import Shard


def gather(sums: Sums, rows: Array, columns: slice) -> tuple[Array, Array]:
    """Give some values at some rows, (k, n), and their log weights. Absent rows have 0 and −inf."""
    return sums.reduce(partial(_own_rows, rows, columns), _overlay)


def _own_rows(rows: Array, columns: slice, shard: Shard) -> tuple[Array, Array]:
    positions = shard.store.positions_of(rows)
    values, absent = np.array(shard.store.values(positions, columns).T, order="C"), positions < 0
    values[:, absent] = 0
    return values, np.where(absent, -np.inf, shard.weights.logs[positions])


def _overlay(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    values, logs = zip(*parts, strict=True)
    return sum(values[1:], values[0]), np.max(logs, axis=0)
