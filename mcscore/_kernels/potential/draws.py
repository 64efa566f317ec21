"""Draws from a Gaussian mixture of each query's own, with one draw to a lane."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import kernel, step
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, load, store
from ..score.products import four_dots
from ..score.records import Exponents
from ..score.tally import softmax

# A component under 2^−_CUTOFF of the largest adds nothing to a density.
_CUTOFF = 60.0


class Mixtures(NamedTuple):
    """K components for each of M queries, measured from its anchor. D is d filled up to fours."""

    roots: Array  # (C, D, d): each takes a component's own coordinates to offsets
    inverses: Array  # (C, D, d)
    which: Array  # (M, K): the matrices of each component
    means: Array  # (M, K, D): in its own coordinates
    deviations: Array  # (M, K, D)
    heights: Array  # (M, K): the log of its share of the draws times its peak density
    counts: Array  # (M, K): its draws, which follow those of the one before


class Draws(NamedTuple):
    """n draws for each query. N is n with room for more vectors."""

    offsets: Array  # (M, D, N): from the anchor
    points: Array  # (M, n, d)
    logs: Array  # (M, N): the query's exponent, less the log of the mixture's density


class Work(NamedTuple):
    """One thread's working memory."""

    block: Array  # (d, LANES)
    logs: Array  # (K, LANES)
    totals: Array  # (2, LANES)


def workspace(d: int, components: int) -> Work:
    """Make working memory."""
    return Work(aligned_zeros((d, LANES)), aligned_zeros((components, LANES)), np.empty((2, LANES)))


@kernel
def draw(
    mixtures: Mixtures,
    normals: Array,
    exponents: Exponents,
    work: Work,
    out: Draws,
    start: int,
    stop: int,
) -> None:
    """Turn the same ``normals`` (d, N) into the draws of queries ``start`` to ``stop``."""
    n, d, block = out.points.shape[1], out.points.shape[2], work.block
    for q in range(start, stop):
        offsets, first = out.offsets[q], 0
        for k in range(mixtures.counts.shape[1]):
            # The last vector runs over into the next component's draws, which are written later.
            for i in range(first, first + mixtures.counts[q, k], LANES):
                for j in range(d):
                    scaled = load(normals, (j, i)) * mixtures.deviations[q, k, j]
                    store(block, (j, 0), scaled + mixtures.means[q, k, j])
                _multiply(mixtures.roots[mixtures.which[q, k]], block, offsets, i)
            first += mixtures.counts[q, k]
        for i in range(0, n, LANES):
            exponent, bend = full(block, 0), -0.5 * exponents.curvature[q]
            for j in range(d):
                offset = load(offsets, (j, i))
                store(block, (j, 0), offset)
                exponent = fma(offset, fma(offset, bend, exponents.slope[q, j]), exponent)
            used = _log_densities(mixtures, q, block, work.logs)
            peak, total = softmax(work.logs[:used], 0, _CUTOFF, full(block, 1))
            store(work.totals, (0, 0), exponent - peak)
            store(work.totals, (1, 0), total)
            for lane in range(min(LANES, n - i)):
                out.logs[q, i + lane] = work.totals[0, lane] - math.log(work.totals[1, lane])
                for j in range(d):
                    out.points[q, i + lane, j] = exponents.anchor[q, j] + block[j, lane]


@step
def _multiply(matrix: Array, block: Array, out: Array, column: int) -> None:
    zero = full(block, 0)
    for j in range(0, len(matrix), 4):
        rows = j, j + 1, j + 2, j + 3
        a, b, c, d = four_dots(matrix, rows, 0, block, len(block), (zero, zero, zero, zero))
        store(out, (j, column), a)
        store(out, (j + 1, column), b)
        store(out, (j + 2, column), c)
        store(out, (j + 3, column), d)


@step
def _log_densities(mixtures: Mixtures, q: int, block: Array, out: Array) -> int:
    """Write a row for each component that has draws, and count those."""
    used, zero = 0, full(block, 0)
    for k in range(mixtures.counts.shape[1]):
        if not mixtures.counts[q, k]:
            continue
        inverse, squares = mixtures.inverses[mixtures.which[q, k]], zero
        means, deviations = mixtures.means[q, k], mixtures.deviations[q, k]
        for j in range(0, len(inverse), 4):
            rows = j, j + 1, j + 2, j + 3
            a, b, c, d = four_dots(inverse, rows, 0, block, len(block), (zero, zero, zero, zero))
            a = (a - means[j]) * (1 / deviations[j])
            b = (b - means[j + 1]) * (1 / deviations[j + 1])
            c = (c - means[j + 2]) * (1 / deviations[j + 2])
            d = (d - means[j + 3]) * (1 / deviations[j + 3])
            squares += fma(a, a, b * b) + fma(c, c, d * d)
        store(out, (used, 0), fma(squares, -0.5, mixtures.heights[q, k]))
        used += 1
    return used
