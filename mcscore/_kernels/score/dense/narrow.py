"""The dense kernel for narrow samples, which are packed once."""

from typing import NamedTuple

import numpy as np

from ...._runtime.blocks import ROWS, fill_rows, largest_row
from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import Vector, fma, full, load, maximum, store
from ..products import VALUES, add_dots, add_squares, add_totals, add_values, add_weighted
from .block import CURVATURE, NORM, SLOPES, Extras, Job, Work, begin_block, finish_block
from .weighing import add_projections, weigh_by_projections, weigh_tile


class Packed(NamedTuple):
    """Samples laid out for `dense_sums`."""

    rows: Array  # (tiles, tile, 1 + k): −|y|²/2, then y
    radius: Array  # (tiles,): the largest |y| in each tile
    rounding: float  # an expanded exponent's error, in epsilons of the size of its terms


@kernel
def dense_sums(
    job: Job, packed: Packed, work: Work, extras: Extras, segments: int, start: int, stop: int
) -> None:
    """Do tasks ``start`` to ``stop``, each a block of queries against a segment of tiles.

    As many blocks as ``work`` has room for share a tile while it is in cache.
    """
    lanes, tiles, count = work.theta.shape[2], len(packed.rows), len(job.queries.curvature)
    blocks = (count + lanes - 1) // lanes
    while start < stop:
        segment, first = start // blocks, start % blocks
        size = min(len(work.theta), blocks - first, stop - start)
        start += size
        for b in range(size):
            begin_block(job, work, extras, b, (first + b) * lanes, segment * count)
        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            for b in range(size):
                _add_tile(job, packed, tile, work, extras, b, (first + b) * lanes, segment * count)
        for b in range(size):
            finish_block(job, work, b, (first + b) * lanes, segment * count)


@step
def _add_tile(
    job: Job, packed: Packed, tile: int, work: Work, extras: Extras, b: int, first: int, base: int
) -> None:
    rows, radius, position = packed.rows[tile], packed.radius[tile], tile * packed.rows.shape[1]
    theta, state, weights, sums = work.theta[b], work.state[b], work.weights[b], work.sums[b]
    top = _expand(rows, job.bias[position:], theta, weights)
    size = fma(load(theta, (CURVATURE, 0)), 0.5 * radius, load(state, (NORM, 0))) * radius
    error = size * packed.rounding
    count = weigh_tile(job, work, extras, b, first, base, position, top, error, packed.rounding)
    if count:
        if extras is not None and len(job.statistic.directions):
            add_totals(sums, weights, count)
            add_projections(work, b, count, rows, SLOPES, 0, len(work.spare))
            weigh_by_projections(work, b, count)
            add_values(sums[VALUES:], weights, work.kept[b], count, rows, SLOPES)
        elif extras is not None and len(job.statistic.pairs):
            add_totals(sums, weights, count)
            add_squares(sums[VALUES:], work.centers[b], weights, work.kept[b], count, rows, SLOPES)
        else:
            add_weighted(sums, weights, work.kept[b], count, rows, SLOPES)


@step
def _expand(rows: Array, bias: Array, theta: Array, exponents: Array) -> Vector:
    """Fill a tile's exponents, and return each lane's largest."""
    top = full(rows, -np.inf)
    for i in range(0, len(exponents), ROWS):
        block = add_dots(rows, i, theta, len(theta), fill_rows(bias, i, ROWS))
        store(exponents, (i, 0), block)
        top = maximum(largest_row(block), top)
    return top
