"""Running sums of shares, in the order of each of k values.

Only the sums at the ends of blocks are kept, since few of the rest are ever asked for. A sum within
a block is always its start plus the same partial sum, so that none is less than the one before.
"""

from typing import NamedTuple

from ..._runtime.jit import kernel, step
from ..._runtime.types import Array

BLOCK = 32


class Running(NamedTuple):
    """N samples under one tilt."""

    values: Array  # (k, N): each row ascending
    orders: Array  # (k, N): the samples that those belong to
    shares: Array  # (N,)
    totals: Array  # (k, N // BLOCK + 2): Σr before each block, and last of all
    squares: Array  # the same for Σr²


@kernel
def cumulate(running: Running) -> None:
    """Fill the totals and squares."""
    for j in range(len(running.orders)):
        order, totals, squares = running.orders[j], running.totals[j], running.squares[j]
        totals[0] = squares[0] = 0.0
        for block in range(len(totals) - 1):
            total, square = _partial_sums(running.shares, order, block, (block + 1) * BLOCK)
            totals[block + 1], squares[block + 1] = totals[block] + total, squares[block] + square


@kernel
def sums_below(running: Running, cuts: Array, out: Array) -> None:
    """Fill ``out`` (2, k, m) with Σr and Σr² at or below the ``cuts`` (k, m)."""
    for j in range(len(cuts)):
        for i in range(cuts.shape[1]):
            count = _count_up_to(running.values[j], cuts[j, i])
            block = count // BLOCK
            total, square = _partial_sums(running.shares, running.orders[j], block, count)
            out[0, j, i] = running.totals[j, block] + total
            out[1, j, i] = running.squares[j, block] + square


@kernel
def first_above(running: Running, sums: Array, out: Array) -> None:
    """Replace entries of ``out`` (k, m) by the first value at which Σr passes ``sums``, if any."""
    for j in range(len(sums)):
        order, totals = running.orders[j], running.totals[j]
        for i in range(sums.shape[1]):
            block, total = max(_count_up_to(totals, sums[j, i]) - 1, 0), 0.0
            for at in range(block * BLOCK, min((block + 1) * BLOCK, len(order))):
                total += running.shares[order[at]]
                if totals[block] + total > sums[j, i]:
                    out[j, i] = running.values[j, at]
                    break


@step
def _partial_sums(shares: Array, order: Array, block: int, stop: int) -> tuple[float, float]:
    total = squares = 0.0
    for at in range(block * BLOCK, min(stop, len(order))):
        share = shares[order[at]]
        total += share
        squares += share * share
    return total, squares


@step
def _count_up_to(ascending: Array, limit: float) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] <= limit:
            low = middle + 1
        else:
            high = middle
    return low
