"""The errors of weighted means, and whether to believe them.

A small Pareto k does not make an error bar right, since the runs that missed a tail look best.
So the terms z = r·(value − mean) behind the error itself are counted too.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._kernels.summary.errors import FIRST, FOURTH, SQUARES, VARIANCE, block_sums
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.averages import keep_largest
from .._sums.exponents import select
from .._sums.protocol import Request, Sums
from .._sums.routes import scan
from .._sums.store import Shard
from .chains import Chains
from .pareto import pareto_ks, tail_length

ENOUGH_ESS, LARGEST_K = 100, 0.7
_ENOUGH_TERMS = 10
# Under this, a standard error says nothing.
LEAST_ESS = 2
# The log weights of tails that are held at once. Terms by block may be four times as many.
_HELD_NUMBERS = 2**19
# A sample whose share is this far under 1, in logarithms, has none in float64.
_NO_WEIGHT = 745
# A mean is measured again if its rounding is this share of its error. Each pass gains 15 digits.
_ROUGH, _MOST_PASSES = 1e-9, 12


class Weighing(NamedTuple):
    """T tilts of the samples, or T queries, and their averages."""

    exponents: Exponents
    request: Request  # with any log ratios, and the rows that each may use
    found: Averages

    def select(self, part: Any) -> "Weighing":
        """Give some of the tilts."""
        found = Averages(*(field[part] for field in self.found))
        return Weighing(select(self.exponents, part), self.request.select(part), found)


class Tails(NamedTuple):
    """How many of the largest weights Pareto k is fitted to."""

    longest_time: float = 1  # above 1, the weights' autocorrelation counts, up to this
    # (N,): the size of the largest pooled set over that of each sample's own. A tilt whose weight
    # is on a small set has a short tail.
    scarcity: Array | None = None


class Errors(NamedTuple):
    """For each of T tilts, and each of k values."""

    mean_ratio: Array  # (T,): the mean of the log ratio
    pareto_k: Array  # (T,)
    mean: Array  # (T, k)
    variance: Array
    stderr: Array
    time: Array  # the autocorrelation time
    terms: Array  # the effective number of terms behind `stderr`


class _Measured(NamedTuple):
    """What some of the samples contribute."""

    totals: Array  # (T, 4): of shares, samples with weight, share × log ratio and share × scarcity
    powers: Array  # (T, 3, k): the power sums but the last
    series: Array  # (T, blocks, k + 1): the terms by block, if there are chains; then the shares'
    log_fourth: Array  # (T, k): log Σz⁴
    tails: Array  # (T, longest): the largest log weights, or −inf


def find_errors(
    sums: Sums, weighing: Weighing, chains: Chains | None, tails: Tails | None
) -> Errors:
    """Measure each tilt's errors.

    Without ``tails``, Pareto k is NaN.
    """
    longest = 1 + (tail_length(sums.count, tails.longest_time) if tails else 0)
    count, k = weighing.found.mean.shape
    each = max(longest, chains.size * (k + 1) // 4 if chains else 0)
    parts = [
        _errors(sums, weighing.select(part), chains, longest, tails)
        for part in even_slices(count, _HELD_NUMBERS // each)
    ]
    return Errors(*map(np.concatenate, zip(*parts, strict=True)))


def trusted(errors: Errors, ess: Array, rows: int) -> Array:
    """Say which means, with their errors, pass every check. ``rows`` counts the samples given."""
    light_tail = errors.pareto_k <= min(LARGEST_K, 1 - 1 / math.log10(max(rows, 2)))
    enough = ess[:, None] / errors.time >= min(ENOUGH_ESS, rows / 2)
    return light_tail[:, None] & enough & (errors.terms >= _ENOUGH_TERMS)


def standard_errors(variances: Array, ess: Array) -> Array:
    """Give the roots of ``variances``, (T, ...), or inf where the ESS is under 2.

    They fall to 0 just when one sample takes all the weight.
    """
    lonely = (ess < LEAST_ESS).reshape(ess.shape + (1,) * (variances.ndim - ess.ndim))
    return np.where(lonely, np.inf, np.sqrt(np.maximum(variances, 0)))


def _errors(
    sums: Sums, weighing: Weighing, chains: Chains | None, longest: int, tails: Tails | None
) -> Errors:
    for _ in range(_MOST_PASSES):
        measure = partial(_measure, weighing, chains, tails and tails.scarcity, longest, sums.count)
        found, mean = sums.reduce(measure, partial(_combine, longest)), weighing.found.mean
        # A mean is rounded to the size of the values, which a rare event's chance is far below.
        rounding = found.powers[:, FIRST]
        rough = (rounding**2 > _ROUGH**2 * found.powers[:, SQUARES]) & (
            mean + rounding / 16 != mean
        )
        if not (tails and rough.any()):
            break
        weighing = weighing._replace(found=weighing.found._replace(mean=mean + rough * rounding))
    (total, alive, ratio_sum, scarcity), ess = found.totals.T, weighing.found.ess
    powers = found.powers / total[:, None, None]
    variance, squares = powers[:, VARIANCE], powers[:, SQUARES] / total[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.exp(2 * np.log(found.powers[:, SQUARES]) - found.log_fourth)
    times = np.ones((len(ess), terms.shape[1] + 1))

    def allow_for(chains: Chains, start: int, stop: int) -> None:
        for t in range(start, stop):
            series, uneven = found.series[t].T.copy(), 1 / ess[t] - 1 / sums.count
            own = np.append(found.powers[t, SQUARES], uneven if uneven * sums.count > 1e-9 else 0)
            times[t], counts = chains.times_and_terms(series, own)
            terms[t] = counts[:-1]

    if chains is not None:
        run(partial(allow_for, chains), len(ess), 10 * found.series[0].size, sums.threads)
    # A constant differs from its rounded mean by the same amount at every sample.
    terms[~((variance > 2 * powers[:, FIRST] ** 2) & np.isfinite(terms))] = 0
    shapes = np.full(len(ess), np.nan)
    if tails:
        pairs = zip(
            alive / np.maximum(scarcity, 1),
            times[:, -1] if tails.longest_time > 1 else np.ones(len(ess)),
            strict=True,
        )
        lengths = [min(tail_length(*pair) + 1, longest) for pair in pairs]
        largest = [tail[-n:] for tail, n in zip(np.sort(found.tails), lengths, strict=True)]
        shapes = pareto_ks(largest, sums.threads)
    stderr = standard_errors(times[:, :-1] * squares, ess)
    return Errors(ratio_sum / total, shapes, mean, variance, stderr, times[:, :-1], terms)


def _measure(
    weighing: Weighing,
    chains: Chains | None,
    scarcity: Any,
    longest: int,
    present: int,
    shard: Shard,
) -> _Measured:
    store, count, k = shard.store, *weighing.found.mean.shape
    powers, tails = np.zeros((count, 4, k)), np.full((count, longest), -np.inf)
    totals, series = np.zeros((count, 4)), np.zeros((count, chains.size if chains else 0, k + 1))
    if chains is not None:
        blocks = chains.blocks(store)
        series[:, :, k] = np.bincount(blocks, minlength=chains.size) / -present

    def measure(t: int) -> None:
        mean, tail = weighing.found.mean[t].copy(), np.empty(0)
        for start, logs, shares, ratios in tilted_shares(shard, weighing, t):
            scan.add_powers(store, start, shares, mean, powers[t])
            tail = keep_largest(np.concatenate([tail, keep_largest(logs, longest)]), longest)
            shares = shares[: len(logs)]
            totals[t, :2] += (
                shares.sum(),
                np.count_nonzero(logs > weighing.found.log_total[t] - _NO_WEIGHT),
            )
            if ratios is not None:
                totals[t, 2] += (shares * np.where(shares > 0, ratios, 0)).sum()
            if scarcity is not None:
                totals[t, 3] += shares @ scarcity[start:][: len(logs)]
            if chains is not None:
                block_sums(store.samples, start, shares, blocks, mean, np.empty(k), series[t])
        tails[t, : len(tail)] = tail

    def task(start: int, stop: int) -> None:
        for t in range(start, stop):
            measure(t)

    run(task, count, scan.scan_ns(store, 2 * k + 20), shard.threads)
    with np.errstate(divide="ignore"):
        log_fourth = np.log(powers[:, FOURTH]) + 4 * np.log(scan.power_unit(store))
    return _Measured(totals, powers[:, :FOURTH], series, log_fourth, tails)


def tilted_shares(
    shard: Shard, weighing: Weighing, t: int
) -> Iterator[tuple[int, Array, Array, Array | None]]:
    """Yield one tilt's samples in batches: the first position, log weights, shares and ratios.

    The shares are filled up with zeros, to whole tiles.
    """
    request, query, start = weighing.request.select([t]), select(weighing.exponents, [t]), 0
    row = None if request.ratios is None else int(request.ratios[0])
    allowed = request.allowed and request.allowed.by_position(shard.store)
    for logs in scan.exponents(shard.store, shard.weights_under(row), query):
        if allowed:
            allowed.restrict(logs, 0, start)
        shares = scan.shares_from(logs, weighing.found.log_total[t])
        yield start, logs, shares, None if row is None else shard.ratios[row, start:][: len(logs)]
        start += len(logs)


def all_shares(shard: Shard, weighing: Weighing, t: int) -> Array:
    """Give one tilt's share at every position."""
    batches = tilted_shares(shard, weighing, t)
    return np.concatenate([shares[: len(logs)] for _, logs, shares, _ in batches])


def _combine(longest: int, parts: list[_Measured]) -> _Measured:
    *added, log_fourth, tails = zip(*parts, strict=True)
    totals, powers, series = (sum(arrays[1:], arrays[0]) for arrays in added)
    tail = keep_largest(np.hstack(tails), longest)
    return _Measured(totals, powers, series, np.logaddexp.reduce(log_fourth), tail)
