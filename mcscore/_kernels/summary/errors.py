"""The sums behind an error bar. With shares r, a quantity's terms are z = r·(value − mean)."""

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, lane_sum, load, load_lanes, store
from ..score.samples import Samples, values_at

# The rows of a table of power sums: Σ z, Σ z·(value − mean), Σ z², and Σ (z/unit)⁴.
FIRST, VARIANCE, SQUARES, FOURTH = range(4)
# Four sums of this many lanes leave registers for their terms.
_LANES = 8


@kernel
def exponentiate(logs: Array, log_total: float, out: Array) -> None:
    """Turn log weights into shares. Both arrays are a whole number of vectors long."""
    for i in range(0, len(logs), LANES):
        store(out, i, exp2_above((load(logs, i) - log_total) * LOG2_E, -500))


@kernel
def column_powers(values: Array, shares: Array, mean: Array, unit: Array, out: Array) -> None:
    """Add to the power sums (4, k), from ``values`` (tiles, k, tile) and their shares."""
    tiles, k, size = values.shape
    for tile in range(tiles):
        for j in range(k):
            middle, scale = mean[j], unit[j] ** -2.0
            first = variance = squares = fourth = full(load_lanes(shares, 0, _LANES), 0)
            for i in range(0, size, _LANES):
                gap = load_lanes(values, (tile, j, i), _LANES) - middle
                z = gap * load_lanes(shares, tile * size + i, _LANES)
                square = z * z
                first, variance, squares = first + z, fma(z, gap, variance), squares + square
                fourth = fma(square * scale, square * scale, fourth)
            out[FIRST, j] += lane_sum(first)
            out[VARIANCE, j] += lane_sum(variance)
            out[SQUARES, j] += lane_sum(squares)
            out[FOURTH, j] += lane_sum(fourth)


@kernel
def row_powers(
    samples: Samples, start: int, shares: Array, mean: Array, unit: Array, spare: Array, out: Array
) -> None:
    """As `column_powers`, for the samples from position ``start`` on."""
    first, variance, squares, fourth = out[FIRST], out[VARIANCE], out[SQUARES], out[FOURTH]
    for i in range(len(shares)):
        if shares[i]:
            x, share = values_at(samples, start + i, spare), shares[i]
            for j in range(len(mean)):
                z = (x[j] - mean[j]) * share
                first[j] += z
                variance[j] += z * (x[j] - mean[j])
                squares[j] += z * z
            for j in range(len(mean)):
                fourth[j] += ((x[j] - mean[j]) * share / unit[j]) ** 4


@kernel
def row_moments(
    samples: Samples, start: int, shares: Array, mean: Array, spare: Array, out: Array
) -> None:
    """As `row_powers`, for just the first two sums, which take under half the time."""
    first, variance = out[FIRST], out[VARIANCE]
    for i in range(len(shares)):
        if shares[i]:
            x, share = values_at(samples, start + i, spare), shares[i]
            for j in range(len(mean)):
                gap = x[j] - mean[j]
                first[j] += gap * share
                variance[j] += gap * share * gap


@kernel
def block_sums(
    samples: Samples,
    start: int,
    shares: Array,
    blocks: Array,
    mean: Array,
    spare: Array,
    out: Array,
) -> None:
    """Add each sample's terms to ``out[blocks[position]]``, and in a last column its share."""
    k = len(mean)
    for i in range(len(shares)):
        x, share, sums = values_at(samples, start + i, spare), shares[i], out[blocks[start + i]]
        for j in range(k):
            sums[j] += (x[j] - mean[j]) * share
        sums[k] += share


@kernel
def long_run_variances(series: Array, starts: Array, out: Array) -> None:
    """Estimate the variance of each row's sum, by Geyer's initial monotone sequence.

    A row is chains laid end to end, from ``starts``. It sums to 0, so chains that disagree count.
    """
    longest = 0
    for chain in range(len(starts) - 1):
        longest = max(longest, starts[chain + 1] - starts[chain])
    for row in range(len(series)):
        total, previous = -_lagged(series[row], starts, np.int64(0)), np.inf
        for lag in range(0, longest, 2):
            pair = _lagged(series[row], starts, lag) + _lagged(series[row], starts, lag + 1)
            if pair <= 0:
                break
            previous = min(pair, previous)
            total += 2 * previous
        out[row] = total


@step
def _lagged(series: Array, starts: Array, lag: int) -> float:
    """Sum the products of terms ``lag`` apart in the same chain."""
    terms, rest = full(series, 0), 0.0
    for chain in range(len(starts) - 1):
        first, last = starts[chain], max(starts[chain + 1] - lag, starts[chain])
        whole = last - (last - first) % LANES
        for i in range(first, whole, LANES):
            terms = fma(load(series, i), load(series, i + lag), terms)
        for i in range(whole, last):
            rest += series[i] * series[i + lag]
    return lane_sum(terms) + rest
