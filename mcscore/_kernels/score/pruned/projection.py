"""Takes points to principal axes, and sums up what lies past the leading ones by its lengths.

The axes are cut into slabs. A point's *features* are its coordinates in the first slab, its
length in each later one, and the length of what no axis sees. By the Cauchy–Schwarz inequality,
the product of two points' features is at least that of the points themselves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._runtime.integers import STRIDE, integer_dots
from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import Vector, full, load, store
from ..products import four_dots, squared_length

# Every slab but the first is a whole number of these.
SLAB_UNIT = STRIDE
# A direction is kept as 16-bit integers, with this length.
_LENGTH = 32_000
# Added to each squared length, for what underflows.
LEAST_SQUARE = 1e-34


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
                parts = four_dots(points, rows, c * chunk, panel, chunk, start)
                for j in range(4):
                    before = load(out, (i + j, column)) if c else zero
                    store(out, (i + j, column), parts[j] + before)


@kernel
def find_features(
    axes: Axes, points: Array, coordinates: Array, out: Array, directions: Array
) -> None:
    """Fill each row of ``out`` with a point's features, and last −|features|²/2.

    ``directions`` gets its direction in each later slab, in the columns of their axes.
    """
    leading, slabs = axes.ends[0], len(axes.ends)
    for i in range(len(out)):
        seen = 0.0
        for k in range(leading):
            out[i, k] = coordinates[i, k]
            seen += np.float64(out[i, k]) ** 2
        for j in range(1, slabs):
            first, last = axes.ends[j - 1], axes.ends[j]
            square = squared_length(coordinates[i, first:last])
            out[i, leading + j - 1] = length = math.sqrt(square + LEAST_SQUARE)
            write_direction(coordinates[i, first:last], length, directions[i, first:last])
            seen += square
        whole = squared_length(points[i]) * (1 + axes.slack)
        out[i, leading + slabs - 1] = math.sqrt(max(whole - seen, 0.0) + LEAST_SQUARE)
        out[i, leading + slabs] = -0.5 * whole


@kernel
def find_directions(points: Array, lengths: Array, out: Array) -> None:
    """Fill each row of ``out`` with the direction of a whole point."""
    for i in range(len(out)):
        write_direction(points[i], lengths[i], out[i, : points.shape[1]])


@step
def write_direction(point: Array, length: float, out: Array) -> None:
    """Write a point over ``length``, which is at least its own, as integers."""
    factor = np.float32(_LENGTH / length)
    for k in range(len(out)):
        out[k] = np.int32(np.rint(point[k] * factor))


@step
def cosine_margin(count: int) -> Any:
    """Give the most that rounding to integers takes from a cosine in ``count`` dimensions."""
    return np.float32(1.1 * math.sqrt(count) / _LENGTH)


@step
def cosines(first: Array, at: Any, second: Array, other_at: Any, count: int) -> Vector:
    """Give the cosines between four pairs of directions."""
    return integer_dots(first, at, second, other_at, count) * np.float32(_LENGTH**-2.0)
