"""Keeps a query's largest log weights in a heap, the least first. Ties go to the earlier sample."""

import numpy as np

from ..._runtime.jit import step
from ..._runtime.types import Array
from .records import Averages

# Equal distances differ by up to this share, since their terms come in another order.
TIE = 5e-14


@step
def clear_top(out: Averages, at: int) -> None:
    """Empty one query's heap."""
    for i in range(out.top_logs.shape[1]):
        out.top_logs[at, i], out.top_rows[at, i] = -np.inf, -1


@step
def offer(logs: Array, rows: Array, log: float, row: int) -> None:
    """Put a sample in place of the least, if it is larger. The heap must not be empty."""
    if not _below(logs[0], rows[0], log, row):
        return
    at = 0
    while 2 * at + 1 < len(logs):
        child = 2 * at + 1
        if child + 1 < len(logs):
            child += _below(logs[child + 1], rows[child + 1], logs[child], rows[child])
        if not _below(logs[child], rows[child], log, row):
            break
        logs[at], rows[at], at = logs[child], rows[child], child
    logs[at], rows[at] = log, row


@step
def _below(log: float, row: int, other_log: float, other_row: int) -> bool:
    tie = (log == other_log) | (abs(log - other_log) <= TIE * min(abs(log), abs(other_log)))
    return row > other_row if tie else log < other_log
