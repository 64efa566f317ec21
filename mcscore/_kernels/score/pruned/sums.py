"""Sums over the samples that no bound rules out, from differences in float64.

A group of queries goes through the index together, so that each tile is fetched once. Which
samples are added, and in what order, does not depend on the others in a query's group.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.exp import LN_2
from ...._runtime.jit import kernel, step
from ...._runtime.memory import aligned_zeros
from ...._runtime.types import Array
from ...._runtime.vector import lanes_above, lowest_bit, store
from ..heap import offer
from ..records import Averages, Exponents, Statistic
from ..samples import Samples, exponent_at, prefetch_sample, read_centered, values_at
from ..scan.sums import Columns
from ..tally import PEAK, add_row, add_tile, begin, excluded, finish, group_at, tile_exponents
from . import bounds
from .bounds import TILE, WIDTH, Index, Pairs, Probes, WeightBounds, box_uppers, sample_uppers
from .projection import LEAST_SQUARE, SLAB_UNIT, cosine_margin, cosines, write_direction

# Pairs wait for this many more, so that their slabs are fetched side by side.
_WAITING = 2048
# Bounds cannot tell apart numbers smaller than this.
_LEAST_BOUND = 1e-21


class Search(NamedTuple):
    """What is the same for every query of a call."""

    samples: Samples
    log_weights: Array  # (N,)
    layout: Index
    weight_bounds: WeightBounds
    queries: Exponents
    probes: Probes
    statistic: Statistic
    top: int  # how many of the largest weights are wanted


class Work(NamedTuple):
    """One thread's working memory, for a group of queries."""

    group_marks: Array  # (group,): a bit for each of `WIDTH` groups of tiles that may count
    live: Array  # (WIDTH, group): the queries that each tile of a group may count for
    live_counts: Array  # (WIDTH,)
    uppers: Array  # (group, TILE)
    marks: Array  # (group,)
    pairs: Pairs
    by_slot: Array  # (2, pairs): the last pairs' slots and queries, sorted
    starts: Array  # (WIDTH × TILE + 1,): for that sort
    centered: Array  # one sample's y
    direction: Array  # and its direction
    spare: Array  # its values
    logs: Array  # (TILE,)


def workspace(d: int, k: int, group: int) -> Work:
    """Make working memory for k values in d dimensions."""
    group += -group % 4
    room = _WAITING + group * TILE + 16  # zeros, and later old pairs, are safe to read past the end
    return Work(
        np.empty(group, np.int64),
        np.empty((WIDTH, group), np.int64),
        np.empty(WIDTH, np.int64),
        aligned_zeros((group, TILE), np.float32),
        np.empty(group, np.int64),
        Pairs(*(np.zeros(room, dtype) for dtype in (np.int64, np.int64, np.float32, np.float32))),
        np.zeros((2, room), np.int64),
        np.empty(WIDTH * TILE + 1, np.int64),
        aligned_zeros((d,), np.float32),
        aligned_zeros((d + -d % SLAB_UNIT,), np.int16),
        aligned_zeros((k,)),
        aligned_zeros((TILE,)),
    )


@kernel
def pruned_sums(
    search: Search,
    columns: Columns | None,
    members: Array,
    work: Work,
    tallies: Array,
    out: Averages,
    start: int,
    stop: int,
) -> None:
    """Take seeded queries through the groups of tiles from ``start`` to ``stop``.

    After the last group, the rows ``members`` of ``out`` are filled. With ``columns``, in the
    index's order, a tile is added whole if any of it may count.
    """
    index, weight_bounds, probes = search.layout, search.weight_bounds, search.probes
    for query in members[: len(members) if start == 0 else 0]:
        begin(tallies[query], out, query)
    for first in range(start // WIDTH, (stop + WIDTH - 1) // WIDTH):
        boxes, waiting = index.group_boxes[first], 0
        for i in range(len(members)):
            uppers = box_uppers(boxes, weight_bounds.groups[first], probes, members[i])
            work.group_marks[i] = lanes_above(uppers, probes.floors[members[i]])
            waiting |= work.group_marks[i]
        while waiting:
            lane = lowest_bit(waiting)
            waiting &= waiting - 1
            group, found, marks = first * WIDTH + lane, 0, work.marks
            if not start <= group < stop:
                continue
            _find_live(search, group, lane, members, work)
            for t in range(WIDTH):
                tile, live, count = group * WIDTH + t, work.live[t], work.live_counts[t]
                sample_uppers(index, weight_bounds, probes, tile, live, count, work.uppers, marks)
                if columns is not None:
                    _add_tiles(search, columns, tile, live, count, work, tallies, out)
                else:
                    found = bounds.list_pairs(
                        tile, live, count, work.uppers, marks, work.pairs, found
                    )
                    if found >= _WAITING or t == WIDTH - 1:
                        _add_pairs(search, found, work, tallies, out)
                        found = 0
    for query in members[: len(members) if stop == len(index.tile_boxes) else 0]:
        finish(tallies[query], search.statistic, query, out, query)


@step
def _find_live(search: Search, group: int, lane: int, members: Array, work: Work) -> None:
    """List the queries for each tile of a group."""
    boxes = search.layout.tile_boxes[group]
    weight_bounds = search.weight_bounds.tiles[group]
    probes = search.probes
    for t in range(WIDTH):
        work.live_counts[t] = 0
    for i in range(len(members)):
        if work.group_marks[i] >> lane & 1:
            query = members[i]
            uppers = box_uppers(boxes, weight_bounds, probes, query)
            tiles = lanes_above(uppers, probes.floors[query])
            while tiles:
                t = lowest_bit(tiles)
                tiles &= tiles - 1
                work.live[t, work.live_counts[t]] = query
                work.live_counts[t] += 1


@step
def _add_tiles(
    search: Search,
    columns: Columns,
    tile: int,
    queries: Array,
    count: int,
    work: Work,
    tallies: Array,
    out: Averages,
) -> None:
    for i in range(count):
        if work.marks[i]:
            query, values, positions = queries[i], columns.values[tile], columns.positions[tile]
            tile_exponents(values, columns.log_weights[tile], search.queries, query, work.logs)
            add_tile(
                tallies[query], search.statistic, query, work.logs, values, positions, out, query
            )
            _raise_floor(search, query, tallies, out)


@step
def _add_pairs(search: Search, count: int, work: Work, tallies: Array, out: Averages) -> None:
    index, probes, pairs, y = search.layout, search.probes, work.pairs, work.centered
    for slab in range(1, len(index.axes.ends)):
        count = bounds.tighten(index, probes, slab, pairs, count)
    _sort_by_slot(pairs, count, work.starts, work.by_slot)
    slots, queries, direction = work.by_slot[0], work.by_slot[1], work.direction
    margin, i = cosine_margin(len(y)) + index.axes.slack, 0
    while i < count:
        # The last bound has the whole product θ·y. A sample is read once for all its queries.
        slot, first = slots[i], i
        while i < count and slots[i] == slot:
            i += 1
        prefetch_sample(search.samples, index.positions[slots[min(i, count - 1)]])
        position, half_square = index.positions[slot], index.lengths[-1, slot]
        length = math.sqrt(LEAST_SQUARE - 2 * half_square)
        read_centered(search.samples, position, 0, y)
        write_direction(y, length, direction[: len(y)])
        for j in range(first, i, 4):
            rows = bounds.four_rows(queries, j, i, 0)
            found = cosines(direction, (0, 0, 0, 0), probes.direction, rows, len(direction))
            store(pairs.cosines, j, found)
        for j in range(first, i):
            query, upper = queries[j], pairs.cosines[j] + margin
            upper = upper * length * probes.norms[query] + probes.features[query, -1] * half_square
            log_weight = search.weight_bounds.slots[slot] * probes.scales[query]
            if upper + log_weight > probes.floors[query]:
                _add_sample(search, position, query, work.spare, tallies, out)


@step
def _sort_by_slot(pairs: Pairs, count: int, starts: Array, out: Array) -> None:
    """Sort pairs that are all in one group of tiles, by counting."""
    size = WIDTH * TILE
    for key in range(size + 1 if count else 0):
        starts[key] = 0
    for i in range(count):
        starts[pairs.slots[i] % size + 1] += 1
    for key in range(size if count else 0):
        starts[key + 1] += starts[key]
    for i in range(count):
        key = pairs.slots[i] % size
        out[0, starts[key]], out[1, starts[key]] = pairs.slots[i], pairs.queries[i]
        starts[key] += 1


@step
def _add_sample(
    search: Search, position: int, query: int, spare: Array, tallies: Array, out: Averages
) -> None:
    log, x = exact_log(search, position, query, spare)
    if search.top:
        offer(out.top_logs[query], out.top_rows[query], log, position)
    # The bounds' floor lags by a varying amount, so it must not decide what is added.
    if log >= search.probes.bests[query, 0] - search.statistic.cutoff * LN_2:
        add_row(tallies[query], search.statistic, query, log, x, out.mean[query])
    _raise_floor(search, query, tallies, out)


@step
def exact_log(search: Search, position: int, query: int, spare: Array) -> tuple[float, Array]:
    """Give log w + ℓ(x) for a sample, and its values."""
    x = values_at(search.samples, position, spare)
    log = search.log_weights[position] + exponent_at(x, search.queries, query)
    left_out = group_at(search.statistic, position) == excluded(search.statistic, query)
    return -np.inf if left_out else log, x


@step
def _raise_floor(search: Search, query: int, tallies: Array, out: Averages) -> None:
    bests = search.probes.bests[query]
    least = max(out.top_logs[query, 0], bests[1]) if search.top else np.inf
    set_floor(search, query, max(tallies[query, PEAK], bests[0]), least)


@step
def set_floor(search: Search, query: int, best: float, least_of_top: float) -> None:
    """Keep what is within the cutoff of the best log weight, or could be among the top."""
    probes, log = search.probes, best - search.statistic.cutoff * LN_2
    log = min(log, least_of_top) if search.top else log
    rounding = 1e-12 * (abs(log) + abs(search.weight_bounds.top))
    floor = log - search.weight_bounds.top + probes.offsets[query] - rounding
    floor *= probes.exact_scales[query]
    probes.floors[query] = floor - 1e-6 * abs(floor) - _LEAST_BOUND
