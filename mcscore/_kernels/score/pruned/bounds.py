"""Upper bounds on exponents, in float32, from coarse to fine.

With f a sample's features and g those of θ, the exponent θ·y − λ|y|²/2 is at most g·f − λ|f|²/2.
That is bounded over the box of a group of tiles, then of a tile, then found for each sample. Each
later slab then trades the product of two lengths for that of the coordinates themselves.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.jit import step
from ...._runtime.types import Array
from ...._runtime.vector import (
    Vector,
    fma,
    item,
    lanes_above,
    lanes_for,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
    unsigned,
)
from ..products import four_dots
from .projection import Axes, cosine_margin, cosines

# Samples in a tile: a multiple of every vector width, whose marks fit one integer.
TILE = 48
# Tiles in a group, and groups tested at once.
WIDTH = lanes_for(4)
# How far down a list of pairs to start fetching.
_AHEAD = 8


class Index(NamedTuple):
    """Samples in the order of a k-d tree, where each has a *slot*. It holds no weights."""

    axes: Axes
    positions: Array  # (tiles × TILE,): each slot's sample
    features: Array  # (tiles × TILE / WIDTH, F + 1, WIDTH): the features, then −|f|²/2
    lengths: Array  # (slabs + 1, slots): the lengths and −|f|²/2 again
    usual_lengths: Array  # (slabs,): the mean of each feature that is a length
    slabs: Array  # directions in the later slabs: by slab, then slot, then axis
    tile_boxes: Array  # (groups, F, 2, WIDTH): each feature's least and greatest
    group_boxes: Array  # (groups / WIDTH, F, 2, WIDTH)


class WeightBounds(NamedTuple):
    """Log weights less the largest, never rounded down by more than the slack allows."""

    slots: Array  # (slots,): −inf past the last sample
    tiles: Array  # (groups, WIDTH): the largest in each
    groups: Array  # (groups / WIDTH, WIDTH)
    top: float


class Probes(NamedTuple):
    """Queries as the index sees them, each scaled to fit float32."""

    direction: Array  # (M, d, padded): that of θ
    slabs: Array  # (M, axes, padded): its directions in the later slabs
    features: Array  # (M, F + 1): the features, then λ, a little too small
    modes: Array  # (M, F): the features over λ, where the bound peaks
    norms: Array  # (M,): |θ|
    scales: Array  # (M,): what each was multiplied by
    floors: Array  # (M,): a sample whose bound is not above this does not count
    exact_scales: Array  # (M,), float64
    offsets: Array  # (M,), float64: before scaling, bounds exceed exponents by at least this
    bests: Array  # (M, 2), float64: lower bounds on the largest exponent, and the top-th largest
    near_slots: Array  # (M,), integers: the slot of a sample near each


class Pairs(NamedTuple):
    """Samples that may count for a query. There is room to read past the last."""

    slots: Array
    queries: Array
    uppers: Array
    cosines: Array


@step
def box_uppers(boxes: Array, weight_bounds: Array, probes: Probes, query: int) -> Vector:
    """Bound a query's exponent over each of `WIDTH` boxes."""
    features, modes = probes.features[query], probes.modes[query]
    bend = -0.5 * item(features, len(modes))
    uppers = load(weight_bounds, 0) * item(probes.scales, query)
    for k in range(len(modes)):
        best = minimum(maximum(item(modes, k), load(boxes, (k, 0, 0))), load(boxes, (k, 1, 0)))
        uppers = fma(best, fma(best, bend, item(features, k)), uppers)
    return uppers


@step
def sample_uppers(
    index: Index,
    weight_bounds: WeightBounds,
    probes: Probes,
    tile: int,
    queries: Array,
    count: int,
    uppers: Array,
    marks: Array,
) -> None:
    """Bound a tile's samples for ``count`` queries, and mark with bits those above the floor.

    All three arrays need room to round ``count`` up to a multiple of four.
    """
    for i in range(count, (count + 3) & -4):
        queries[i] = queries[0]
    for i in range(0, count, 4):
        at = item(queries, i), item(queries, i + 1), item(queries, i + 2), item(queries, i + 3)
        marks[i] = marks[i + 1] = marks[i + 2] = marks[i + 3] = 0
        for lane in range(0, TILE, WIDTH):
            log_weight, scales = load(weight_bounds.slots, tile * TILE + lane), probes.scales
            start = (
                log_weight * item(scales, at[0]),
                log_weight * item(scales, at[1]),
                log_weight * item(scales, at[2]),
                log_weight * item(scales, at[3]),
            )
            features = index.features[(tile * TILE + lane) // WIDTH]
            a, b, c, d = four_dots(probes.features, at, 0, features, len(features), start)
            _keep(a, item(probes.floors, at[0]), i, lane, uppers, marks)
            _keep(b, item(probes.floors, at[1]), i + 1, lane, uppers, marks)
            _keep(c, item(probes.floors, at[2]), i + 2, lane, uppers, marks)
            _keep(d, item(probes.floors, at[3]), i + 3, lane, uppers, marks)


@step
def _keep(found: Vector, floor: float, i: int, lane: int, uppers: Array, marks: Array) -> None:
    store(uppers, (i, lane), found)
    marks[unsigned(i)] |= lanes_above(found, floor) << lane


@step
def list_pairs(
    tile: int, queries: Array, count: int, uppers: Array, marks: Array, pairs: Pairs, found: int
) -> int:
    """Add the marked samples to the ``found`` pairs, and count them all."""
    for i in range(count):
        waiting = item(marks, i)
        while waiting:
            lane, at = lowest_bit(waiting), unsigned(found)
            waiting &= waiting - 1
            pairs.slots[at], pairs.queries[at] = tile * TILE + lane, item(queries, i)
            pairs.uppers[at] = item(uppers, (i, lane))
            found += 1
    return found


@step
def tighten(index: Index, probes: Probes, slab: int, pairs: Pairs, count: int) -> int:
    """Bring a later slab into the pairs' bounds, and close up over those that it rules out."""
    ends, lengths = index.axes.ends, index.lengths[slab - 1]
    first, width, feature = ends[slab - 1], ends[slab] - ends[slab - 1], ends[0] + slab - 1
    rows = index.slabs[len(lengths) * (first - ends[0]) :]
    short_of_1 = cosine_margin(width) - np.float32(1)
    slots, queries, uppers, changes = pairs.slots, pairs.queries, pairs.uppers, pairs.cosines
    for i in range(0, count, 4):
        for later in range(i + _AHEAD, i + _AHEAD + 4):
            prefetch(rows, item(slots, later) * width)
        a, b, c, d = item(slots, i), item(slots, i + 1), item(slots, i + 2), item(slots, i + 3)
        found = cosines(
            rows,
            (a * width, b * width, c * width, d * width),
            probes.slabs,
            four_rows(queries, i, count, first),
            width,
        )
        store(changes, i, found + short_of_1)
    for i in range(count):
        product = item(lengths, item(slots, i)) * item(probes.features, (item(queries, i), feature))
        uppers[unsigned(i)] += item(changes, i) * product
    # In one loop with the products, each would wait for the place of the one before.
    kept = 0
    for i in range(count):
        query, upper, at = item(queries, i), item(uppers, i), unsigned(kept)
        slots[at], queries[at], uppers[at] = item(slots, i), query, upper
        kept += upper > item(probes.floors, query)
    return kept


@step
def four_rows(rows: Array, i: int, stop: int, column: int) -> tuple[tuple[int, int], ...]:
    """Give the indices of a column in four rows from ``rows[i]`` on, repeating the last."""
    a, b = item(rows, i), item(rows, min(i + 1, stop - 1))
    c, d = item(rows, min(i + 2, stop - 1)), item(rows, min(i + 3, stop - 1))
    return (a, column), (b, column), (c, column), (d, column)
