"""Bounds on a node's sum, for a packet of queries, one to a lane. Logarithms are in base 2."""

import numpy as np

from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import Vector, fma, full, load, maximum, minimum, store, where_positive
from .build import HIGH, LOG_MASS, LOW, MEAN, VARIANCE
from .chebyshev import ORDER

# The rows of a packet's terms. Each of these has one for each axis. The mode is measured from the
# anchor. On the latest box, an axis's ℓ is bt − ct²/2 for t in [−1, 1], with a maximum of top.
ANCHOR, SLOPE, MODE, B, C, TOP = range(0, 18, 3)
# Then the curvature, a lower bound on the sum, the count of approximations, and the error allowed.
CURVATURE, LOWER, USED, ALLOWED, TERMS = range(18, 23)

# If |f| ≤ M on the Bernstein ellipse of size ρ, the interpolants of f and t·f are within
# 4Mρ^(2 − ORDER)/(ρ − 1) of them. Any ρ gives a bound; these four span the useful range.
_RHO = np.array([1.8, 2.6, 3.7, 5.5])
_MAJOR, _MINOR = (_RHO + 1 / _RHO) / 2, (_RHO - 1 / _RHO) / 2
_ELLIPSES = np.column_stack(
    [_MAJOR, _MAJOR**2 + _MINOR**2, _MINOR**2 / 2, np.log2(4 * _RHO ** (2.0 - ORDER) / (_RHO - 1))]
)


@step
def upper_bound(boxes: Array, node: int, d: int, terms: Array) -> Vector:
    """Give the node's mass times the largest exp(ℓ) on its box."""
    bend, exponent = load(terms, (CURVATURE, 0)) * -0.5, full(terms, 0)
    for axis in range(d):
        anchor = load(terms, (ANCHOR + axis, 0))
        low, high = (boxes[node, LOW + axis] - anchor, boxes[node, HIGH + axis] - anchor)
        best = minimum(maximum(load(terms, (MODE + axis, 0)), low), high)
        exponent += best * fma(best, bend, load(terms, (SLOPE + axis, 0)))
    return exponent + boxes[node, LOG_MASS]


@step
def raise_lower_bound(boxes: Array, node: int, d: int, terms: Array) -> None:
    """Bound the node's sum from below, by Jensen's inequality, and keep that if it is higher."""
    bend = load(terms, (CURVATURE, 0)) * -0.5
    exponent = bend * boxes[node, VARIANCE]
    for axis in range(d):
        start, slope = boxes[node, LOW + axis], load(terms, (SLOPE + axis, 0))
        low = start - load(terms, (ANCHOR + axis, 0))
        mean = low + boxes[node, MEAN + axis]
        far = abs(low) + (boxes[node, HIGH + axis] - start)
        rounding = far * (abs(slope) - far * bend) * 1e-13
        exponent += mean * fma(mean, bend, slope) - rounding
    exponent += boxes[node, LOG_MASS]
    store(terms, (LOWER, 0), maximum(exponent, load(terms, (LOWER, 0))))


@step
def interpolates(boxes: Array, node: int, d: int, terms: Array, wanted: Vector) -> Vector:
    """Keep ``wanted`` where a polynomial is within the allowed error on the box, and give 0 else.

    That error is relative to the largest value there. Each axis's b, c and top go in ``terms``.
    """
    curvature = load(terms, (CURVATURE, 0))
    allowed = load(terms, (ALLOWED, 0)) - 2  # three errors e compound to less than 4e
    for axis in range(d):
        start = boxes[node, LOW + axis]
        half = 0.5 * (boxes[node, HIGH + axis] - start)
        middle = start - load(terms, (ANCHOR + axis, 0)) + half
        b = (load(terms, (SLOPE + axis, 0)) - middle * curvature) * half
        steep, c = abs(b), curvature * half * half
        turn = steep / c
        top = minimum(turn, 1) * (steep - c * minimum(turn, 1) * 0.5)
        store(terms, (B + axis, 0), b)
        store(terms, (C + axis, 0), c)
        store(terms, (TOP + axis, 0), top)
        error = full(b, np.inf)
        for i in range(len(_ELLIPSES)):
            # On the ellipse, the exponent's real part is a parabola in the angle's cosine.
            major, squares = _ELLIPSES[i, 0], _ELLIPSES[i, 1]
            cosine = minimum(turn * (major / squares), 1)
            height = cosine * (steep * major - c * cosine * (0.5 * squares))
            height += fma(c, _ELLIPSES[i, 2], _ELLIPSES[i, 3])
            error = minimum(height, error)
        wanted = where_positive(allowed - (error - top), wanted, 0)
    return wanted
