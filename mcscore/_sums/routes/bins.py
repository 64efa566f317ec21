"""Cuts samples that are sorted along a line into bins and tiles, and fits exp(τ·y) in them."""

import math
from functools import cache, partial

import numpy as np

from ..._kernels.score.line.sums import POWERS, TILE, Bins, Line
from ..._runtime.blocks import ROWS
from ..._runtime.exp import LOG2_E
from ..._runtime.types import Array
from ..store import SampleStore

# A bin's share of the error. A tile interpolates the bin's polynomial, and may treble that.
_BIN_SHARE = 0.07
# The ESS has a looser contract than a mean.
_LOOSER_FOR_ESS = 50


def half_widths(error: float, ess: bool) -> Array:
    """Give the most that y may differ from the middle of a tile, for 1 to `POWERS` powers.

    The last is also a bin's. ``error`` is relative, at every sample.
    """
    powers = np.arange(1, POWERS + 1)
    errors = error * np.where(powers < POWERS, 1 - 3 * _BIN_SHARE, _BIN_SHARE)
    widths = _reach(powers, errors)
    if ess:  # whose weights are squared
        widths = np.minimum(widths, _reach(powers, _LOOSER_FOR_ESS * errors) / 2)
    # Past 1, the terms would cancel enough to matter in float32.
    return np.minimum(widths, min(widths[-1], 1))


def _reach(powers: Array, errors: Array) -> Array:
    """Give a z for which some powers of ξ match exp(zξ) on [−1, 1], to a relative error."""
    z = np.minimum(2 * (errors * powers.cumprod() / 2) ** (1 / powers), powers / 2)
    return z * np.exp(-2 * z / powers)


def sort_into_bins(
    store: SampleStore, first: int, terms: Array, widths: Array, cutoff: float
) -> Bins:
    """Sort the samples from position ``first`` on, by ``terms``, their a and y.

    Those of no weight are left out.
    """
    logs, y = terms
    order, half = y.argsort(), widths[-1]
    order = order[logs[order] > -np.inf]
    logs, y = logs[order], y[order]
    middles = np.round(y / (2 * half)) * (2 * half)
    firsts = np.flatnonzero(np.diff(middles, prepend=-np.inf))
    # A bin's tiles are all about as long.
    ends = np.append(0, (-(-np.diff(firsts, append=len(y)) // TILE)).cumsum())
    starts = np.interp(np.arange(ends[-1] + 1), ends, np.append(firsts, len(y)))
    starts = np.floor(starts + 1e-6).astype(int)  # or rounding could lengthen a full tile
    y -= middles
    low, high, counts = y[starts[:-1]], y[starts[1:] - 1], np.diff(starts)
    centers, radii = (low + high) / 2, (high - low) / 2
    offsets = (y - centers.repeat(counts)) / np.where(radii > 0, radii, 1).repeat(counts)
    tiles = starts, middles[starts[:-1]] * LOG2_E, np.column_stack([centers, radii]) / half
    powers = 1 + widths[:-1].searchsorted(radii)
    return Bins(store.samples, first + order, logs * LOG2_E, offsets, *tiles, powers, cutoff)


def polynomials(steps: Array, levels: Array, half: float) -> Line:
    """Fit each tilt's exp(τ·y), and its square, in a bin that is ``2·half`` wide."""
    padded = partial(np.pad, pad_width=(0, -len(steps) % ROWS))
    steps, nodes = padded(steps), _nodes()[POWERS]
    logs = np.multiply.outer([half, 2 * half], np.outer(nodes[:, 0], steps))
    series = nodes[:, 1:].T @ np.expm1(logs)
    series[:, 0] += 1
    return Line(steps, padded(levels) * LOG2_E, series, _nodes())


@cache
def _nodes() -> Array:
    """Give `Line.nodes`."""
    table = np.zeros((POWERS + 1, POWERS, 1 + POWERS))
    for count in range(1, POWERS + 1):
        nodes = np.cos(math.pi * (np.arange(count) + 0.5) / count)
        lagrange = np.linalg.inv(np.vander(nodes, increasing=True)).T
        table[count, :count, : 1 + count] = np.column_stack([nodes, lagrange])
    return table
