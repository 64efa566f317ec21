"""Reads stored samples, whatever their type."""

from typing import NamedTuple

from ..._runtime.convert import convert
from ..._runtime.jit import kernel, step, view_step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, lane_sum, load, prefetch
from .records import Exponents


class Samples(NamedTuple):
    """A row of k values at each position: a sample x = scale·raw + shift, then any others.

    Matrix products work on y = (values − center)/unit, which is small enough for float32.
    """

    raw: Array  # (rows, d × itemsize): bytes
    kind: int  # their type, as `convert` numbers it
    others: Array  # (rows, k − d)
    rows: Array  # (count,): each position's row, or empty if they are the same
    table: Array  # (count, k): the values in float64, or empty if that would take too much room
    scale: float
    shifts: Array  # (d,)
    center: Array  # (k,)
    unit: Array  # (k,): the same for the first d
    gain: float  # a power of two, so that y = gain·raw + offsets is rounded only once
    offsets: Array  # (d,)
    single_offsets: Array  # the same in float32


@step
def row_of(samples: Samples, position: int) -> int:
    """Give a position's row in ``raw`` and ``others``."""
    return samples.rows[position] if len(samples.rows) else position


@step
def read_values(samples: Samples, position: int, out: Array) -> None:
    """Fill ``out`` with the k values at a position."""
    row, d = row_of(samples, position), len(samples.shifts)
    raw, unused = samples.raw[row], samples.single_offsets
    convert(raw, samples.kind, 0, samples.scale, samples.shifts, unused, out[:d])
    for k in range(samples.others.shape[1]):
        out[d + k] = samples.others[row, k]


@view_step
def values_at(samples: Samples, position: int, spare: Array) -> Array:
    """Give the k values at a position, in ``spare`` unless they are at hand."""
    if len(samples.table):
        return samples.table[position]
    read_values(samples, position, spare)
    return spare


@step
def read_centered(samples: Samples, position: int, first: int, out: Array) -> None:
    """Fill ``out`` with a sample's y, from coordinate ``first`` on."""
    raw = samples.raw[row_of(samples, position)]
    convert(raw, samples.kind, first, samples.gain, samples.offsets, samples.single_offsets, out)


@step
def prefetch_sample(samples: Samples, position: int) -> None:
    """Start to bring a sample in, or as much of it as the first cache has room for."""
    row = row_of(samples, position)
    for byte in range(0, min(samples.raw.shape[1], 4096), 64):
        prefetch(samples.raw, (row, byte))


@kernel
def centered_rows(samples: Samples, positions: Array, out: Array) -> None:
    """Fill the first d columns of ``out`` with the samples' y."""
    for i in range(len(positions)):
        read_centered(samples, positions[i], 0, out[i, : len(samples.shifts)])


@step
def exponent_at(x: Array, queries: Exponents, query: int) -> float:
    """Give ℓ(x), from differences in float64."""
    anchor = queries.anchor[query]
    slope = queries.slope[query]
    bend = -0.5 * queries.curvature[query]
    d, exponent = len(anchor), 0.0
    whole = d - d % LANES
    if whole:
        terms = full(anchor, 0)
        for k in range(0, whole, LANES):
            gaps = load(x, k) - load(anchor, k)
            terms = fma(gaps, fma(gaps, bend, load(slope, k)), terms)
        exponent = lane_sum(terms)
    for k in range(whole, d):
        gap = x[k] - anchor[k]
        exponent += gap * (slope[k] + bend * gap)
    return exponent
