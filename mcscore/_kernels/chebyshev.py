"""Chebyshev polynomials T₀ … T₂₃ on [−1, 1], for the tree."""

import numpy as np

from .._runtime.jit import step
from .._runtime.vector import Vector, fma, full, item, load_lanes
from .._types import Array

# Enough for a box about five noise levels wide at a tolerance of 1e-9, and a whole number of
# registers at every vector width.
ORDER = 24

_ANGLES = np.pi * (np.arange(ORDER) + 0.5) / ORDER
NODES = np.cos(_ANGLES)
# A function's values at NODES, times this, are the coefficients of its interpolant.
TO_COEFFICIENTS = np.cos(np.outer(_ANGLES, np.arange(ORDER))) * (2 / ORDER)
TO_COEFFICIENTS[:, 0] /= 2


@step
def tabulate(table: Array, count: int) -> None:
    """Given points in ``table[:count, 1]``, fill each row with every polynomial's value."""
    for i in range(count):
        table[i, 0] = 1.0
    for n in range(2, ORDER):
        for i in range(count):
            doubled = 2 * item(table, (i, 1))
            table[i, n] = doubled * item(table, (i, n - 1)) - item(table, (i, n - 2))


@step
def combine(factors: Array, first: int, stride: int, rows: Array, count: int) -> Vector:
    """Sum ``factors[first + i * stride] * rows[i]`` for i below ``count``."""
    total = full(load_lanes(rows, (0, 0), ORDER), 0)
    for i in range(count):
        total = fma(load_lanes(rows, (i, 0), ORDER), item(factors, first + i * stride), total)
    return total
