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
    lanes_above,
    lanes_for,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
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
    bend = -0.5 * features[len(modes)]
    uppers = load(weight_bounds, 0) * probes.scales[query]
    for k in range(len(modes)):
        best = minimum(maximum(modes[k], load(boxes, (k, 0, 0))), load(boxes, (k, 1, 0)))
        uppers = fma(best, fma(best, bend, features[k]), uppers)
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
        at = queries[i], queries[i + 1], queries[i + 2], queries[i + 3]
        marks[i] = marks[i + 1] = marks[i + 2] = marks[i + 3] = 0
        for lane in range(0, TILE, WIDTH):
            log, scale = load(weight_bounds.slots, tile * TILE + lane), probes.scales
            start = log * scale[at[0]], log * scale[at[1]], log * scale[at[2]], log * scale[at[3]]
            features = index.features[(tile * TILE + lane) // WIDTH]
            a, b, c, d = four_dots(probes.features, at, 0, features, len(features), start)
            _keep(a, probes.floors[at[0]], i, lane, uppers, marks)
            _keep(b, probes.floors[at[1]], i + 1, lane, uppers, marks)
            _keep(c, probes.floors[at[2]], i + 2, lane, uppers, marks)
            _keep(d, probes.floors[at[3]], i + 3, lane, uppers, marks)


@step
def _keep(found: Vector, floor: float, i: int, lane: int, uppers: Array, marks: Array) -> None:
    store(uppers, (i, lane), found)
    marks[i] |= lanes_above(found, floor) << lane


@step
def list_pairs(
    tile: int, queries: Array, count: int, uppers: Array, marks: Array, pairs: Pairs, found: int
) -> int:
    """Add the marked samples to the ``found`` pairs, and count them all."""
    for i in range(count):
        waiting = marks[i]
        while waiting:
            lane, at = lowest_bit(waiting), found
            waiting &= waiting - 1
            pairs.slots[at], pairs.queries[at] = tile * TILE + lane, queries[i]
            pairs.uppers[at] = uppers[i, lane]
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
            prefetch(rows, slots[later] * width)
        a, b, c, d = slots[i], slots[i + 1], slots[i + 2], slots[i + 3]
        starts = a * width, b * width, c * width, d * width
        found = cosines(rows, starts, probes.slabs, four_rows(queries, i, count, first), width)
        store(changes, i, found + short_of_1)
    for i in range(count):
        product = lengths[slots[i]] * probes.features[queries[i], feature]
        uppers[i] += changes[i] * product
    # In one loop with the products, each would wait for the place of the one before.
    kept = 0
    for i in range(count):
        query, upper, at = queries[i], uppers[i], kept
        slots[at], queries[at], uppers[at] = slots[i], query, upper
        kept += upper > probes.floors[query]
    return kept


@step
def four_rows(rows: Array, i: int, stop: int, column: int) -> tuple[tuple[int, int], ...]:
    """Give the indices of a column in four rows from ``rows[i]`` on, repeating the last."""
    a, b = rows[i], rows[min(i + 1, stop - 1)]
    c, d = rows[min(i + 2, stop - 1)], rows[min(i + 3, stop - 1)]
    return (a, column), (b, column), (c, column), (d, column)
