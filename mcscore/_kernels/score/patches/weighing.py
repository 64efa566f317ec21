"""Turns a row of windows' exponents into weights, and adds those to a query's sums."""

from typing import NamedTuple

import numpy as np

from ...._runtime.exp import exp2_in_registers
from ...._runtime.jit import step
from ...._runtime.stacks import get, load_stack, put, stack_dot, stack_max, stack_sum, stacked
from ...._runtime.types import Array
from ...._runtime.vector import (
    Vector,
    full,
    lanes_above,
    load_register,
    maximum,
    register_lanes,
    store,
    where_positive,
)
from .box import Filter, window_sum

# Rescaling the sums waits until a weight is this many binary orders above 1.
_HEADROOM = 5

# Where a row starts among the query's places and among the images', and a range along it.
Span = tuple[int, int, int, int]


class Totals(NamedTuple):
    """Some queries' sums, with weights that are relative to 2^peaks."""

    peaks: Array  # (M, H, vectors, 1, lanes): about the largest exponent
    sums: Array  # (M, H, vectors, 1 or 1 + C, lanes): of the weights, and of them times y


class Weighing(NamedTuple):
    """One query against a block of images, at one distance. Arrays are flat."""

    y: Array
    bias: Array  # a stack of log₂ w, or −inf for what the query may not use
    fences: Array  # (places,): 0 at the windows that match, and infinite elsewhere
    floor: float  # the exponent, from its peak, under which a weight is 0
    peaks: Array
    sums: Array
    channels: int  # that have sums


@step
def add_centers(own: Weighing, exponents: Filter, span: Span) -> None:
    """Add each window's weights to the sums at its centre."""
    row, source, start, stop = span
    for place in range(start, stop, register_lanes(own.y)):
        logs = window_sum(exponents, place) + get(own.bias, 0)
        top, peak = stack_max(logs), _peak(own, row, place)
        if lanes_above(top - peak, own.floor) == 0:
            continue
        if lanes_above(top - peak, _HEADROOM):
            _raise_peaks(own, row + place, where_positive(top - peak, top, -np.inf))
            peak = maximum(top, peak)
        weights = exp2_in_registers(logs - stacked(peak), own.floor)
        _add(own, row + place, weights, source + place)


@step
def normalise(own: Weighing, exponents: Filter, shares: Array, span: Span, out: Array) -> None:
    """Give each window's weights as shares of its total."""
    row, _, start, stop = span
    for place in range(start, stop, register_lanes(out)):
        logs = window_sum(exponents, place) + get(own.bias, 0)
        peak, weights = _peak(own, row, place), full(logs, 0)
        if lanes_above(stack_max(logs) - peak, own.floor):
            weights = exp2_in_registers(logs - stacked(peak), own.floor)
            weights *= load_stack(shares, row + place, 0)
        put(out, place, weights)


@step
def add_windows(own: Weighing, weights: Filter, span: Span) -> None:
    """Give each pixel the weights of all the windows that hold it."""
    row, source, start, stop = span
    for place in range(start, stop, register_lanes(own.y)):
        _add(own, row + place, window_sum(weights, place), source + place)


@step
def _peak(own: Weighing, row: int, place: int) -> Vector:
    return load_register(own.peaks, row + place) + load_register(own.fences, place)


@step
def _raise_peaks(own: Weighing, place: int, top: Vector) -> None:
    old, lanes, count = load_register(own.peaks, place), register_lanes(own.y), 1 + own.channels
    new = maximum(top, old)
    decay = exp2_in_registers(old - new, own.floor)
    for at in range(count * place, count * (place + lanes), lanes):
        store(own.sums, at, load_register(own.sums, at) * decay)
    store(own.peaks, place, new)


@step
def _add(own: Weighing, place: int, weights: Vector, source: int) -> None:
    if own.channels == 3:  # a constant count unrolls the loop
        _add_channels(own, 3, place, weights, source)
    else:
        _add_channels(own, own.channels, place, weights, source)


@step
def _add_channels(own: Weighing, channels: int, place: int, weights: Vector, source: int) -> None:
    sums, at, lanes = own.sums, (1 + channels) * place, register_lanes(own.y)
    store(sums, at, load_register(sums, at) + stack_sum(weights))
    for k in range(channels):
        at += lanes
        values = get(own.y, channels * source + k * lanes)
        store(sums, at, stack_dot(weights, values, load_register(sums, at)))


@step
def settle(recent: Totals, totals: Totals, query: int) -> None:
    """Move a query's recent sums into float64."""
    _, height, vectors, count, lanes = totals.sums.shape
    peaks, before = recent.peaks[query, 0, 0, 0], totals.peaks[query, 0, 0, 0]
    new, sums = recent.sums[query, 0], totals.sums[query, 0]
    for vector in range(height * vectors):
        for j in range(lanes):
            place, decay = vector * lanes + j, 1.0
            if peaks[place] > before[place]:
                decay = 2.0 ** max(before[place] - peaks[place], -1e3)
                before[place] = peaks[place]
            for k in range(count):
                sums[vector, k, j] = sums[vector, k, j] * decay + new[vector, k, j]
                new[vector, k, j] = 0
