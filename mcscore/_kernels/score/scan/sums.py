"""Kernels that take one query at a time through every sample, from differences in float64.

They serve calls with too few queries to fill a vector, and whatever needs exact second moments
or each sample's weight. Narrow samples are read by column, and wide ones by row.
"""

from typing import NamedTuple

from ...._runtime.jit import kernel
from ...._runtime.types import Array
from ..heap import offer
from ..records import Averages, Exponents, Statistic
from ..samples import Samples, exponent_at, values_at
from ..tally import add_row, add_tile, begin, excluded, finish, group_at, tile_exponents


class Columns(NamedTuple):
    """Samples in tiles, the last filled up with samples of no weight."""

    values: Array  # (tiles, k, tile): the first d are the sample
    log_weights: Array  # (tiles, tile)
    positions: Array  # (tiles, tile): needed only to leave samples out, or to rank them


@kernel
def column_sums(
    columns: Columns,
    statistic: Statistic,
    queries: Exponents,
    tally: Array,
    logs: Array,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """Fill rows ``start`` to ``stop`` of ``out``, which has one for each segment and query.

    ``tally``, and ``logs`` for a tile, are working memory.
    """
    count, tiles = len(queries.curvature), len(columns.values)
    for at in range(start, stop):
        segment, query = at // count, at % count
        begin(tally, out, at)
        for tile in range(segment * tiles // segments, (segment + 1) * tiles // segments):
            values, positions = columns.values[tile], columns.positions[tile]
            tile_exponents(values, columns.log_weights[tile], queries, query, logs)
            add_tile(tally, statistic, query, logs, values, positions, out, at)
        finish(tally, statistic, query, out, at)


@kernel
def column_exponents(
    columns: Columns, queries: Exponents, query: int, first_tile: int, out: Array
) -> None:
    """Write log w + ℓ(x) for as many tiles as ``out`` has rows."""
    for i in range(len(out)):
        tile = first_tile + i
        tile_exponents(columns.values[tile], columns.log_weights[tile], queries, query, out[i])


@kernel
def row_sums(
    samples: Samples,
    log_weights: Array,
    statistic: Statistic,
    queries: Exponents,
    tally: Array,
    spare: Array,
    out: Averages,
    segments: int,
    start: int,
    stop: int,
) -> None:
    """As `column_sums`, with ``spare`` as room for a row."""
    count, size = len(queries.curvature), len(log_weights)
    for at in range(start, stop):
        segment, query = at // count, at % count
        begin(tally, out, at)
        for position in range(segment * size // segments, (segment + 1) * size // segments):
            if group_at(statistic, position) != excluded(statistic, query):
                x = values_at(samples, position, spare)
                log = log_weights[position] + exponent_at(x, queries, query)
                if out.top_logs.shape[1]:
                    offer(out.top_logs[at], out.top_rows[at], log, position)
                add_row(tally, statistic, query, log, x, out.mean[at])
        finish(tally, statistic, query, out, at)


@kernel
def row_exponents(
    samples: Samples, positions: Array, queries: Exponents, query: int, spare: Array, out: Array
) -> None:
    """Write ℓ(x) at each of ``positions``."""
    for i in range(len(positions)):
        out[i] = exponent_at(values_at(samples, positions[i], spare), queries, query)
