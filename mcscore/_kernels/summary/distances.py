"""The cumulative Jensen–Shannon distance between two weightings of the same values."""

import math

import numpy as np

from ..._runtime.jit import kernel, step
from ..._runtime.types import Array

# Under this, four terms of the divergence's series give 13 digits.
_SMALL = 0.03


@kernel
def cumulative_distances(
    values: Array, orders: Array, shares: Array, changes: Array, out: Array
) -> None:
    """Fill ``out`` (k, m) with the larger of the distances for each value and for its negative.

    ``values`` (k, N) ascend, and belong to the samples ``orders``. The positive ``shares`` (N,)
    are compared with themselves plus each row of ``changes`` (m, N).
    """
    last = len(shares) - 1
    for j in range(len(values)):
        for i in range(len(changes)):
            up = _distance(values[j], orders[j], shares, changes[i], np.int64(0), np.int64(1))
            down = _distance(values[j], orders[j], shares, changes[i], last, np.int64(-1))
            out[j, i] = max(up, down)


@step
def _distance(
    values: Array, order: Array, shares: Array, changes: Array, first: int, stride: int
) -> float:
    """With distribution functions P and Q, give √(∫[P·log₂(P/M) + Q·log₂(Q/M)] / ∫2M).

    M is their mean.
    """
    plain = change = total = bound = 0.0
    for i in range(len(order) - 1):
        at = first + i * stride
        plain += shares[order[at]]
        change += changes[order[at]]
        both = 2 * plain + change
        area = abs(values[at + stride] - values[at]) * both
        total += area * _divergence(abs(change) / both)
        bound += area
    return math.sqrt(total / bound / math.log(4.0)) if bound > 0 else 0.0


@step
def _divergence(e: float) -> float:
    """Give (1 + e)·log(1 + e) + (1 − e)·log(1 − e), for e = |Q − P|/(Q + P)."""
    if e < _SMALL:
        square = e * e
        return square * (1 + square * (1 / 6 + square * (1 / 15 + square / 28)))
    return (1 + e) * math.log(1 + e) + (1 - e) * math.log(max(1 - e, 1e-300))
