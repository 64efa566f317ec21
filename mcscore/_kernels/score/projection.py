"""Takes points to principal axes, and sums up what lies past the leading ones by its lengths.

The axes are cut into slabs. A point's *features* are its coordinates in the first slab, its
length in each later one, and the length of what no axis sees. By the Cauchy–Schwarz inequality,
the product of two points' features is at least that of the points themselves.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import fma, full, item, lane_sum, load, load_lanes, store
from .products import four_dots

# Every slab but the first is a whole number of these, which makes four registers.
SLAB_UNIT = 32
# Added to each squared length, for what underflows.
_LEAST_SQUARE = 1e-34


class Axes(NamedTuple):
    """Orthonormal axes in float32."""

    panels: Array  # (chunks, panels, chunk, lanes): by coordinates, then by axes
    ends: Array  # where each slab of axes ends
    # The last length is stretched by this share of the point's squared length, which is enough
    # to cover all rounding.
    slack: float


@kernel
def project(axes: Axes, points: Array, out: Array) -> None:
    """Give the coordinates of ``points``, whose rows come in fours and are padded with zeros."""
    chunks, panels, chunk, lanes = axes.panels.shape
    zero = full(out, 0)
    for c in range(chunks):
        for p in range(panels):
            panel, column = axes.panels[c, p], p * lanes
            for i in range(0, len(points), 4):
                rows, start = (i, i + 1, i + 2, i + 3), (zero, zero, zero, zero)
                first, second, third, fourth = four_dots(
                    points, rows, c * chunk, panel, chunk, start
                )
                if c:
                    first += load(out, (i, column))
                    second += load(out, (i + 1, column))
                    third += load(out, (i + 2, column))
                    fourth += load(out, (i + 3, column))
                store(out, (i, column), first)
                store(out, (i + 1, column), second)
                store(out, (i + 2, column), third)
                store(out, (i + 3, column), fourth)


@kernel
def find_features(axes: Axes, points: Array, coordinates: Array, out: Array) -> None:
    """Fill each row of ``out`` with a point's features, and last −|features|²/2."""
    leading, slabs = axes.ends[0], len(axes.ends)
    for i in range(len(out)):
        seen = 0.0
        for k in range(leading):
            out[i, k] = coordinates[i, k]
            seen += np.float64(out[i, k]) ** 2
        for j in range(1, slabs):
            part = coordinates[i, axes.ends[j - 1] :]
            square = np.float64(dot(part, part, axes.ends[j] - axes.ends[j - 1]))
            out[i, leading + j - 1] = math.sqrt(square + _LEAST_SQUARE)
            seen += square
        whole = _square(points[i]) * (1 + axes.slack)
        out[i, leading + slabs - 1] = math.sqrt(max(whole - seen, 0.0) + _LEAST_SQUARE)
        out[i, leading + slabs] = -0.5 * whole


@step
def dot(first: Array, second: Array, count: int) -> float:
    """Multiply the first ``count`` numbers of two arrays, a multiple of `SLAB_UNIT`."""
    terms = load_lanes(first, 0, SLAB_UNIT) * load_lanes(second, 0, SLAB_UNIT)
    for k in range(SLAB_UNIT, count, SLAB_UNIT):
        terms = fma(load_lanes(first, k, SLAB_UNIT), load_lanes(second, k, SLAB_UNIT), terms)
    return lane_sum(terms)


@step
def _square(point: Array) -> float:
    whole = len(point) - len(point) % SLAB_UNIT
    square = np.float64(dot(point, point, whole)) if whole else 0.0
    for k in range(whole, len(point)):
        square += item(point, k) * item(point, k)
    return square
