"""Prepares queries for pruning: their features, a good first sample, and their likely cost."""

from typing import NamedTuple

import numpy as np

from ...._runtime.jit import kernel, step
from ...._runtime.types import Array
from ...._runtime.vector import (
    LANES,
    Vector,
    fma,
    full,
    lane_max,
    lane_sum,
    lanes_above,
    load,
    lowest_bit,
    maximum,
    store,
)
from ..heap import offer
from ..records import Exponents
from ..samples import Samples
from . import bounds
from .bounds import TILE, WIDTH, Index, Probes, WeightBounds, box_uppers, sample_uppers
from .sums import Search, Work, exact_log, set_floor


class Shortlists(NamedTuple):
    """Heaps of the likeliest groups, tiles and slots, and of the slots' exact log weights."""

    logs: Array  # (4, longest)
    items: Array  # (4, longest)
    sizes: Array  # (4,)


_GROUPS, _TILES, _SLOTS, _EXACT = range(4)


@kernel
def expand(
    samples: Samples, queries: Exponents, probes: Probes, thetas: Array, start: int, stop: int
) -> None:
    """Put each exponent as θ·y − λ|y|²/2, with the θ's in ``thetas`` from its first row on."""
    center, unit = samples.center, samples.unit[0]
    for query in range(start, stop):
        anchor = queries.anchor[query]
        slope = queries.slope[query]
        curvature = queries.curvature[query]
        offset, size, steepest = _measure(anchor, slope, curvature, center)
        scale = 1 / max(steepest * unit, curvature * unit * unit, 1.0)
        theta = thetas[query - start]
        for k in range(len(anchor)):
            theta[k] = (slope[k] + curvature * (anchor[k] - center[k])) * (unit * scale)
        probes.features[query, -1] = curvature * unit * unit * scale
        probes.offsets[query], probes.exact_scales[query] = offset - 1e-12 * size, scale
        probes.scales[query] = max(scale, 1e-30)


@step
def _measure(anchor: Array, slope: Array, curvature: float, center: Array) -> tuple[float, ...]:
    """Give −ℓ(center), the size of its terms, and a bound on each slope there."""
    offsets = sizes = slopes = full(anchor, 0)
    whole = len(anchor) - len(anchor) % LANES
    for k in range(0, whole, LANES):
        gap, rise = load(anchor, k) - load(center, k), load(slope, k)
        offsets = fma(gap, fma(gap, 0.5 * curvature, rise), offsets)
        steep = fma(abs(gap), curvature, abs(rise))
        sizes, slopes = fma(abs(gap), steep, sizes), maximum(steep, slopes)
    offset, size, steepest = lane_sum(offsets), lane_sum(sizes), lane_max(slopes)
    for k in range(whole, len(anchor)):
        distance = anchor[k] - center[k]
        offset += distance * (slope[k] + 0.5 * curvature * distance)
        bound = abs(slope[k]) + curvature * abs(distance)
        size, steepest = size + abs(distance) * bound, max(steepest, bound)
    return offset, size, steepest


@kernel
def seed(
    search: Search, guesses: Probes, lists: Shortlists, work: Work, start: int, stop: int
) -> None:
    """Set each query's floor from the exact exponents of a few likely samples.

    ``guesses`` are the probes with features that give a likely exponent in place of a bound.
    """
    index, weight_bounds, probes = search.layout, search.weight_bounds, search.probes
    groups, tiles, slots = _heap(lists, _GROUPS), _heap(lists, _TILES), _heap(lists, _SLOTS)
    exact = _heap(lists, _EXACT)
    for query in range(start, stop):
        for level in range(4):
            for i in range(lists.sizes[level]):
                lists.logs[level, i], lists.items[level, i] = -np.inf, -1
        for i in range(len(index.group_boxes)):
            uppers = box_uppers(index.group_boxes[i], weight_bounds.groups[i], guesses, query)
            _offer_lanes(groups, uppers, i * WIDTH, work.uppers[0])
        for group in groups[1]:
            if group >= 0:
                uppers = box_uppers(
                    index.tile_boxes[group], weight_bounds.tiles[group], guesses, query
                )
                _offer_lanes(tiles, uppers, group * WIDTH, work.uppers[0])
        for tile in tiles[1]:
            for slot in range(tile * TILE, (tile + 1) * TILE if tile >= 0 else -TILE, WIDTH):
                likely = _likelihoods(index, weight_bounds, guesses, slot, query)
                _offer_lanes(slots, likely, slot, work.uppers[0])
        best = -np.inf
        for slot in slots[1]:
            if slot >= 0:
                log, _ = exact_log(search, index.positions[slot], query, work.spare)
                best = max(best, log)
                offer(exact[0], exact[1], log, slot)
        probes.bests[query, 0], probes.bests[query, 1] = best, exact[0][0]
        probes.near_slots[query] = slots[1][0]
        set_floor(search, query, best, exact[0][0])


@step
def _heap(lists: Shortlists, level: int) -> tuple[Array, Array]:
    return lists.logs[level, : lists.sizes[level]], lists.items[level, : lists.sizes[level]]


@step
def _offer_lanes(heap: tuple[Array, Array], values: Vector, first: int, spare: Array) -> None:
    store(spare, 0, values)
    waiting = lanes_above(values, heap[0][0])
    while waiting:
        lane = lowest_bit(waiting)
        waiting &= waiting - 1
        offer(heap[0], heap[1], np.float64(spare[lane]), first + lane)


@step
def _likelihoods(
    index: Index, weight_bounds: WeightBounds, probes: Probes, slot: int, query: int
) -> Vector:
    """Guess the exponents of `WIDTH` slots."""
    features, query_features = index.features[slot // WIDTH], probes.features[query]
    guess = load(weight_bounds.slots, slot) * probes.scales[query]
    for k in range(len(features)):
        guess = fma(load(features, (k, 0)), query_features[k], guess)
    return guess


@kernel
def count_survivors(
    search: Search, work: Work, stride: int, counts: Array, start: int, stop: int
) -> None:
    """Screen every ``stride``-th tile, and count what is left for each query.

    ``counts[query]`` gains the tiles with any sample left, the samples left after each slab, and
    those that would be left if nothing lay past the last.
    """
    index, probes, queries, pairs = search.layout, search.probes, work.live[0], work.pairs
    slabs, size, marks = len(index.axes.ends), stop - start, work.marks
    for i in range(size):
        queries[i] = start + i
    for tile in range(stride // 2, len(index.positions) // TILE, stride):
        sample_uppers(index, search.weight_bounds, probes, tile, queries, size, work.uppers, marks)
        for i in range(size):
            counts[start + i, 0] += marks[i] != 0
        found = bounds.list_pairs(tile, queries, size, work.uppers, marks, pairs, 0)
        for slab in range(slabs):
            found = bounds.tighten(index, probes, slab, pairs, found) if slab else found
            for i in range(found):
                counts[pairs.queries[i], 1 + slab] += 1
        for i in range(found):
            query = pairs.queries[i]
            unseen = index.lengths[slabs - 1, pairs.slots[i]] * probes.features[query, -2]
            counts[query, -1] += pairs.uppers[i] - unseen > probes.floors[query]
