"""The dense kernel for wide samples, which are packed a tile at a time as it goes.

A tile is cut into panels of a few columns. A panel stays in the second cache while a group of
blocks use it, and a block's part of θ stays in the first. Starting each panel's products from 0
also keeps their rounding from growing with d.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, fill_rows, largest_row, load_block
from ...._runtime.jit import kernel, step
from ...._runtime.memory import aligned_zeros, odd_lines
from ...._runtime.types import Array
from ...._runtime.vector import Vector, fma, full, lanes_for, load, maximum, store
from ..products import VALUES, add_dots, add_squares, add_totals, add_values, squared_length
from ..samples import Samples, read_centered, row_of
from .block import CURVATURE, NORM, SLOPES, Extras, Job, Work, begin_block, finish_block
from .weighing import add_projections, weigh_by_projections, weigh_tile

# A block's weights and a cache line of each row fit the first cache together.
TILE = 128
# The widest panel whose θ leaves room in the first cache for the rows that stream past it.
_COLUMNS = 192

Span = tuple[int, int]  # start and stop


class Panels(NamedTuple):
    """One thread's packed tile."""

    values: Array  # (panels, TILE, at least `columns`): y
    columns: int
    half_squares: Array  # (TILE,): −|y|²/2
    largest: Array  # (blocks, lanes): the largest size of any partial sum of θ·y


def panels_for(k: int, dtype: np.dtype, blocks: int) -> Panels:
    """Make room for a tile of k values, in panels of equal width."""
    count, lanes = math.ceil(k / _COLUMNS), lanes_for(dtype.itemsize)
    columns = math.ceil(k / count / 8) * 8
    values = aligned_zeros((count, TILE, odd_lines(columns, dtype)), dtype)
    return Panels(values, columns, np.zeros(TILE, dtype), np.empty((blocks, lanes), dtype))


@kernel
def wide_sums(
    job: Job,
    panels: Panels,
    work: Work,
    extras: Extras,
    first: int,
    base: int,
    span: Span,
    tiles: Span,
) -> None:
    """Take the queries from ``first`` on through ``tiles``, the next part of the segment ``span``.

    ``base`` is the segment's first row in ``out``.
    """
    lanes, columns, d = work.theta.shape[2], panels.columns, len(job.samples.shifts)
    blocks = min(len(work.theta), (len(job.queries.curvature) - first + lanes - 1) // lanes)
    for b in range(blocks if tiles[0] == span[0] else 0):
        begin_block(job, work, extras, b, first + b * lanes, base)
    for position in range(tiles[0] * TILE, tiles[1] * TILE, TILE):
        radii = _pack(job.samples, position, len(job.log_weights) - position, panels)
        for column in range(0, d, columns):
            panel, count = panels.values[column // columns], min(columns, d - column)
            for b in range(blocks):
                theta = work.theta[b, SLOPES + column :]
                _accumulate(panel, theta, count, column == 0, work.weights[b], panels.largest[b])
        for b in range(blocks):
            top, error = _complete(job.bias[position:], panels, radii, work, b)
            query = first + b * lanes
            count = weigh_tile(job, work, extras, b, query, base, position, top, error, 1.0)
            work.kept[b, TILE] = count
            add_totals(work.sums[b], work.weights[b], count)
        if extras is not None and len(job.statistic.directions):
            _project(panels, work, blocks)
        for column in range(0, work.sums.shape[1] - VALUES, columns):
            for b in range(blocks):
                _add_panel(panels.values[column // columns], column, columns, work, extras, b)
    for b in range(blocks if tiles[1] == span[1] else 0):
        finish_block(job, work, b, first + b * lanes, base)


@step
def _pack(samples: Samples, position: int, count: int, panels: Panels) -> tuple[float, float]:
    """Pack a tile. Give the largest |y| of any row, and of any row's part in one panel."""
    d, k, columns = len(samples.shifts), len(samples.center), panels.columns
    radius = part_radius = 0.0
    for i in range(min(count, TILE)):
        square = 0.0
        for column in range(0, d, columns):
            y = panels.values[column // columns, i, : min(columns, d - column)]
            read_centered(samples, position + i, column, y)
            part = squared_length(y)
            square += part
            part_radius = max(part_radius, part)
        panels.half_squares[i], radius = -0.5 * square, max(radius, square)
        row = row_of(samples, position + i)
        for j in range(d, k):
            value = (samples.others[row, j - d] - samples.center[j]) / samples.unit[j]
            panels.values[j // columns, i, j % columns] = value
    floor = np.finfo(panels.values.dtype).tiny ** 0.4  # for squares that underflow
    return math.sqrt(radius) + floor, math.sqrt(part_radius) + floor


@step
def _accumulate(
    panel: Array, theta: Array, count: int, fresh: bool, sums: Array, largest: Array
) -> None:
    """Add one panel's part of θ·y to the ``sums``, or if ``fresh`` start them with it."""
    if fresh:
        store(largest, 0, full(panel, 0))
    for i in range(0, TILE, ROWS):
        block = add_dots(panel, i, theta, count, full(fill_rows(panel, (0, 0), ROWS), 0))
        if not fresh:
            block += load_block(sums, (i, 0), block)
        store(sums, (i, 0), block)
        store(largest, 0, maximum(load(largest, 0), largest_row(abs(block))))


@step
def _complete(
    bias: Array, panels: Panels, radii: tuple[float, float], work: Work, b: int
) -> tuple[Vector, Vector]:
    """Add the other terms of the exponents. Give each lane's largest, and its rounding error."""
    exponents, curvature = work.weights[b], load(work.theta, (b, CURVATURE, 0))
    top = full(exponents, -np.inf)
    for i in range(TILE):
        exponent = fma(curvature, panels.half_squares[i], load(exponents, (i, 0)))
        exponent += bias[i]
        store(exponents, (i, 0), exponent)
        top = maximum(exponent, top)
    # A sum of n terms is usually off by √n/8 epsilons of its size. The panels' errors add in
    # squares, which comes to at most |θ| times the longest part of y.
    within = load(work.state, (b, NORM, 0)) * (radii[1] * (0.5 + math.sqrt(panels.columns) / 8))
    between = load(panels.largest, (b, 0)) * (0.5 + math.sqrt(len(panels.values)) / 5)
    return top, fma(curvature, 0.5 * radii[0] * radii[0], within + between)


@step
def _project(panels: Panels, work: Work, blocks: int) -> None:
    k, columns = len(work.spare), panels.columns
    for column in range(0, k, columns):
        panel, width = panels.values[column // columns], min(columns, k - column)
        for b in range(blocks):
            add_projections(work, b, work.kept[b, TILE], panel, 0, column, width)
    for b in range(blocks):
        weigh_by_projections(work, b, work.kept[b, TILE])


@step
def _add_panel(panel: Array, column: int, columns: int, work: Work, extras: Extras, b: int) -> None:
    sums, count = work.sums[b, VALUES + column : VALUES + column + columns], work.kept[b, TILE]
    if extras is not None and count and work.centers.shape[1] and not work.directions.shape[1]:
        add_squares(sums, work.centers[b, column:], work.weights[b], work.kept[b], count, panel, 0)
    elif count:
        add_values(sums, work.weights[b], work.kept[b], count, panel, 0)
