"""Interpolation at 24 Chebyshev points on [−1, 1], for the tree."""

import numpy as np

from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import Vector, fma, full, load_lanes

# Enough for a box about five noise levels wide at a tolerance of 1e-9, and a whole number of
# registers at every vector width.
ORDER = 24

_ANGLES = np.pi * (np.arange(ORDER) + 0.5) / ORDER
NODES = np.cos(_ANGLES)
# A function's values at NODES, times this, are its interpolant's coefficients of T₀ … T₂₃.
TO_COEFFICIENTS = np.cos(np.outer(_ANGLES, np.arange(ORDER))) * (2 / ORDER)
TO_COEFFICIENTS[:, 0] /= 2


@step
def combine(factors: Array, first: int, stride: int, rows: Array, count: int) -> Vector:
    """Sum ``factors[first + i * stride] * rows[i]`` for i below ``count``."""
    total = full(load_lanes(rows, (0, 0), ORDER), 0)
    for i in range(count):
        total = fma(load_lanes(rows, (i, 0), ORDER), factors[first + i * stride], total)
    return total
