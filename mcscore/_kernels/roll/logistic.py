"""Sums of logistic kernels over a batch of scores, and the ROLL gradient.

A batch has two rows: the scores, and weights whose sign gives the class. A weight of 0 pads it
to whole vectors. With z = (score − t)/h, a score's tail is S(−|z|): what its kernel puts on the
other side of t. Whole scores are counted apart from tails, which rounding would lose.
"""

import math

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import (
    Vector,
    fma,
    full,
    lane_max,
    lane_min,
    lane_sum,
    lanes_above,
    load_lanes,
    maximum,
    minimum,
    store,
    where_positive,
)

WIDTH = 8  # lanes; more would not leave registers for all the sums
CHUNK = 2**15  # scores in one task
SCORES, WEIGHTS = 0, 1

# `prepare` gives these facts, unweighted, about the scores that have weight,
VALID, LOW, HIGH, MEAN, DEVIATION = range(5)
# and these, weighted, about the class that sets the threshold and the other.
OWN_MEAN, OWN_DEVIATION, OWN_WEIGHT, OTHER_WEIGHT, FACTS = range(5, 10)
# `tail_sums` gives these. Tails, and their first two derivatives, are times exp(shift/h).
ABOVE, BELOW, TAILS_ABOVE, TAILS_BELOW, SLOPE, BEND, NEAREST, SUMS = range(8)
# `slopes` gives these.
OWN_SLOPE, OTHER_SLOPE, LOSS = range(3)


@kernel
def prepare(batch: Array, count: int, weights: Array, side: float, facts: Array) -> None:
    """Pad a batch, turn its row of labels into signed weights, and describe it.

    ``weights`` is padded, or else one vector of ones. ``side`` is the sign of the class that
    sets the threshold.
    """
    size, weighted = batch.shape[1], len(weights) > WIDTH
    for i in range(count, size):
        batch[SCORES, i], batch[WEIGHTS, i] = batch[SCORES, 0], batch[WEIGHTS, 0]
    wrong = zeros = minus_ones = 0
    for i in range(0, size, WIDTH):
        label = load_lanes(batch, (WEIGHTS, i), WIDTH)
        wrong |= lanes_above(abs(load_lanes(batch, (SCORES, i), WIDTH)), 1e100)
        wrong |= lanes_above(abs((label - 1) * (label + 1) * label), 0)
        zeros |= lanes_above(0.5 - abs(label), 0)
        minus_ones |= lanes_above(0 - label, 0)
        weight = load_lanes(weights, i * weighted, WIDTH)
        store(batch, (WEIGHTS, i), where_positive(label, weight, 0 - weight))
    for i in range(count, size):
        batch[WEIGHTS, i] = 0.0
    facts[VALID] = not (wrong or (zeros and minus_ones))
    _describe(batch, side, facts)


@step
def _describe(batch: Array, side: float, facts: Array) -> None:
    count = total = own = other = own_total = full(load_lanes(batch, (0, 0), WIDTH), 0)
    squares = own_squares = count
    lows, highs = count + np.inf, count - np.inf
    for i in range(0, batch.shape[1], WIDTH):
        score, member = _read(batch, i, side)
        lows = minimum(where_positive(abs(member), score, np.inf), lows)
        highs = maximum(where_positive(abs(member), score, -np.inf), highs)
        count += where_positive(abs(member), 1, 0)
        total += where_positive(abs(member), score, 0)
        own, other = own + maximum(member, 0), other - minimum(member, 0)
        own_total = fma(maximum(member, 0), score, own_total)
    low, high, n, own_weight = lane_min(lows), lane_max(highs), lane_sum(count), lane_sum(own)
    mean, own_mean = lane_sum(total) / n, lane_sum(own_total) / own_weight
    per_range = 1 / (high - low + 1e-300)
    for i in range(0, batch.shape[1], WIDTH):
        score, member = _read(batch, i, side)
        gap = where_positive(abs(member), (score - mean) * per_range, 0)
        own_gap = where_positive(member, (score - own_mean) * per_range, 0)
        squares, own_squares = fma(gap, gap, squares), fma(own_gap * member, own_gap, own_squares)
    facts[OWN_WEIGHT], facts[OTHER_WEIGHT] = own_weight, lane_sum(other)
    facts[LOW], facts[HIGH], facts[MEAN], facts[OWN_MEAN] = low, high, mean, own_mean
    # Equal scores need not have a computed deviation of 0.
    facts[DEVIATION] = math.sqrt(lane_sum(squares) / (n - 1)) / per_range if high > low else 0.0
    facts[OWN_DEVIATION] = math.sqrt(lane_sum(own_squares) / own_weight) / per_range


@step
def add_tails(
    batch: Array, side: float, t: float, h: float, shift: float, chunk: int, out: Array
) -> None:
    """Sum one chunk of one class at t. ``shift`` must not exceed the nearest distance."""
    rate, floor = LOG2_E / h, math.exp(-shift / h)
    above = below = full(load_lanes(batch, (0, 0), WIDTH), 0)
    tails_above = tails_below = slope = bend = above
    nearest = above + np.inf
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, batch.shape[1]), WIDTH):
        score, member = _read(batch, i, side)
        weight, gap = maximum(member, 0), score - t
        distance = where_positive(weight, abs(gap), np.inf)
        nearest = minimum(distance, nearest)
        decay = exp2_above((shift - distance) * rate, -1000)
        body = 1 / fma(decay, floor, 1)
        tail = weight * decay * body
        weight_above, tail_above = where_positive(gap, weight, 0), where_positive(gap, tail, 0)
        above, below = above + weight_above, below + (weight - weight_above)
        tails_above, tails_below = tails_above + tail_above, tails_below + (tail - tail_above)
        slope = fma(tail, body, slope)
        bend = fma((tail_above - (tail - tail_above)) * body, body + body - 1, bend)
    out[ABOVE], out[BELOW] = lane_sum(above), lane_sum(below)
    out[TAILS_ABOVE], out[TAILS_BELOW] = lane_sum(tails_above), lane_sum(tails_below)
    out[SLOPE], out[BEND], out[NEAREST] = lane_sum(slope), lane_sum(bend), lane_min(nearest)


@step
def _read(batch: Array, i: int, side: float) -> tuple[Vector, Vector]:
    """Give the next scores, and their weights, which are positive in the class ``side``."""
    return load_lanes(batch, (SCORES, i), WIDTH), load_lanes(batch, (WEIGHTS, i), WIDTH) * side


@kernel
def tail_sums(
    batch: Array,
    side: float,
    points: Array,
    h: float,
    shift: float,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill rows ``start`` to ``stop`` of ``out``, which has one for each point and chunk."""
    chunks = len(out) // len(points)
    for row in range(start, stop):
        add_tails(batch, side, points[row // chunks], h, shift, row % chunks, out[row])


@kernel
def slopes(
    batch: Array,
    side: float,
    t: float,
    own_h: float,
    other_h: float,
    shift: float,
    out: Array,
    sums: Array,
    start: int,
    stop: int,
) -> None:
    """Give each score's weighted kernel density at t, times h, and each chunk's sums.

    In the class that set t, they are times exp(shift/h), so that they cannot all underflow.
    The loss is the other class's weight on this class's side of t.
    """
    own_rate, other_rate, floor = LOG2_E / own_h, LOG2_E / other_h, math.exp(-shift / own_h)
    for chunk in range(start, stop):
        own = other = loss = full(load_lanes(out, 0, WIDTH), 0)
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, batch.shape[1]), WIDTH):
            score, member = _read(batch, i, side)
            gap = score - t
            exponent = where_positive(member, (shift - abs(gap)) * own_rate, abs(gap) * -other_rate)
            decay = exp2_above(exponent, -1000)
            body = 1 / fma(decay, where_positive(member, floor, 1), 1)
            slope = abs(member) * decay * body * body
            store(out, i, slope)
            own += where_positive(member, slope, 0)
            other += where_positive(member, 0, slope)
            loss -= minimum(member, 0) * body * where_positive(gap * side, 1, decay)
        sums[chunk, OWN_SLOPE], sums[chunk, OTHER_SLOPE] = lane_sum(own), lane_sum(other)
        sums[chunk, LOSS] = lane_sum(loss)


@kernel
def add_gradient(
    batch: Array, side: float, densities: Array, sums: Array, factor: float, gradient: Array
) -> float:
    """Add the gradient from the results of `slopes`, and return their total loss.

    ``factor`` turns the other class's slopes into densities. The threshold moves with each of its
    own class's scores by that score's share of their slope, so the gradient sums to zero.
    """
    own = other = loss = 0.0
    for chunk in range(len(sums)):
        own += sums[chunk, OWN_SLOPE]
        other += sums[chunk, OTHER_SLOPE]
        loss += sums[chunk, LOSS]
    factor *= side
    for i in range(0, batch.shape[1], WIDTH):
        member = load_lanes(batch, (WEIGHTS, i), WIDTH) * side
        factors = where_positive(member, -factor * (other / own), factor)
        density = load_lanes(densities, i, WIDTH)
        store(gradient, i, fma(density, factors, load_lanes(gradient, i, WIDTH)))
    return loss
