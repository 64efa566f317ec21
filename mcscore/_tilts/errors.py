"""The errors of weighted means, and whether to believe them.

A small Pareto k does not make an error bar right, since the runs that missed a tail look best.
So the terms z = r·(value − mean) behind the error itself are counted too.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._kernels.summary.errors import FIRST, FOURTH, SQUARES, VARIANCE, block_sums
from .._runtime.threads import even_slices, run
from .._runtime.types import Array
from .._sums.averages import keep_largest
from .._sums.exponents import select
from .._sums.protocol import Sums
from .._sums.routes import scan
from .._sums.store import Shard
from .chains import Chains
from .pareto import pareto_ks, tail_length

ENOUGH_ESS, LARGEST_K = 100, 0.7
_ENOUGH_TERMS = 10
# The log weights of tails that are held at once.
_TAIL_NUMBERS = 2**19


class Weighing(NamedTuple):
    """T tilts of the samples, and their averages."""

    exponents: Exponents
    ratios: Array | None  # (T,): the log ratio that each adds, by its row
    found: Averages

    def select(self, part: slice) -> "Weighing":
        """Give some of the tilts."""
        ratios = None if self.ratios is None else self.ratios[part]
        return Weighing(
            select(self.exponents, part), ratios, Averages(*(a[part] for a in self.found))
        )


class Errors(NamedTuple):
    """For each of T tilts, and each of k values."""

    mean_ratio: Array  # (T,): the mean of the log ratio
    pareto_k: Array  # (T,)
    variance: Array  # (T, k)
    stderr: Array
    time: Array  # the autocorrelation time
    terms: Array  # the effective number of terms behind `stderr`


class _Measured(NamedTuple):
    """What some of the samples contribute."""

    totals: Array  # (T, 3): of the shares, the samples with weight, and share × log ratio
    powers: Array  # (T, 3, k): the power sums but the last
    log_fourth: Array  # (T, k): log Σz⁴
    tails: Array  # (T, longest): the largest log weights, or −inf
    by_chain: Array  # (T, 2, k + 1): times and terms, if there are chains. The last is the weights'


def find_errors(sums: Sums, weighing: Weighing, chains: Chains | None, slowest: float) -> Errors:
    """Measure each tilt's errors. ``slowest`` is the coordinates' longest autocorrelation time."""
    longest = tail_length(sums.count, 1 if chains is None else 2 * slowest) + 1
    parts = [
        _errors(sums, weighing.select(part), chains, longest)
        for part in even_slices(len(weighing.found.ess), _TAIL_NUMBERS // longest)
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
    lonely = (ess < 2).reshape((-1,) + (1,) * (variances.ndim - 1))
    return np.where(lonely, np.inf, np.sqrt(np.maximum(variances, 0)))


def _errors(sums: Sums, weighing: Weighing, chains: Chains | None, longest: int) -> Errors:
    found = sums.reduce(partial(_measure, weighing, chains, longest), partial(_combine, longest))
    total, alive, ratio_sum = found.totals.T
    powers = found.powers / total[:, None, None]
    variance, squares = powers[:, VARIANCE], powers[:, SQUARES] / total[:, None]
    times, terms = found.by_chain[:, 0], found.by_chain[:, 1, :-1]
    if chains is None:
        with np.errstate(divide="ignore", invalid="ignore"):
            terms = np.exp(2 * np.log(found.powers[:, SQUARES]) - found.log_fourth)
    # A constant differs from its rounded mean by the same amount at every sample.
    varies = (variance > 2 * powers[:, FIRST] ** 2) & np.isfinite(terms)
    lengths = [
        min(tail_length(*pair) + 1, longest) for pair in zip(alive, times[:, -1], strict=True)
    ]
    tails = [tail[-length:] for tail, length in zip(np.sort(found.tails), lengths, strict=True)]
    stderr = standard_errors(times[:, :-1] * squares, weighing.found.ess)
    shapes = pareto_ks(tails, sums.threads)
    return Errors(
        ratio_sum / total, shapes, variance, stderr, times[:, :-1], np.where(varies, terms, 0)
    )


def _measure(weighing: Weighing, chains: Chains | None, longest: int, shard: Shard) -> _Measured:
    store, count, k = shard.store, *weighing.found.mean.shape
    powers, tails = np.zeros((count, 4, k)), np.full((count, longest), -np.inf)
    totals, by_chain = np.zeros((count, 3)), np.ones((count, 2, k + 1))

    def measure(t: int) -> None:
        mean, tail = weighing.found.mean[t].copy(), np.empty(0)
        series = np.zeros((0 if chains is None else len(chains.sizes), k + 1))
        for start, logs, shares, ratios in tilted_shares(shard, weighing, t):
            scan.add_powers(store, start, shares, mean, powers[t])
            tail = keep_largest(np.concatenate([tail, keep_largest(logs, longest)]), longest)
            shares = shares[: len(logs)]
            totals[t, :2] += shares.sum(), np.count_nonzero(logs > -np.inf)
            if ratios is not None:
                totals[t, 2] += (shares * np.where(shares > 0, ratios, 0)).sum()
            if chains is not None:
                block_sums(store.samples, start, shares, chains.blocks, mean, np.empty(k), series)
        tails[t, : len(tail)] = tail
        if chains is not None:
            series[:, k] -= chains.sizes * (totals[t, 0] / store.count)
            uneven = 1 / weighing.found.ess[t] - 1 / store.count  # the same for the shares alone
            squares = np.append(powers[t, SQUARES], uneven if uneven * store.count > 1e-9 else 0)
            by_chain[t, 0] = chains.times(series.T, squares)
            by_chain[t, 1] = chains.terms(series.T, by_chain[t, 0])

    def task(start: int, stop: int) -> None:
        for t in range(start, stop):
            measure(t)

    run(task, count, scan.scan_ns(store, 2 * k + 20), shard.threads)
    with np.errstate(divide="ignore"):
        log_fourth = np.log(powers[:, FOURTH]) + 4 * np.log(scan.power_unit(store))
    return _Measured(totals, powers[:, :FOURTH], log_fourth, tails, by_chain)


def tilted_shares(
    shard: Shard, weighing: Weighing, t: int
) -> Iterator[tuple[int, Array, Array, Array | None]]:
    """Yield one tilt's samples in batches: the first position, log weights, shares and ratios.

    The shares are filled up with zeros, to whole tiles.
    """
    row = None if weighing.ratios is None else int(weighing.ratios[t])
    query, start = select(weighing.exponents, [t]), 0
    for logs in scan.exponents(shard.store, shard.weights_under(row), query):
        shares = scan.shares_from(logs, weighing.found.log_total[t])
        yield start, logs, shares, None if row is None else shard.ratios[row, start:][: len(logs)]
        start += len(logs)


def all_shares(shard: Shard, weighing: Weighing, t: int) -> Array:
    """Give one tilt's share at every position."""
    batches = tilted_shares(shard, weighing, t)
    return np.concatenate([shares[: len(logs)] for _, logs, shares, _ in batches])


def _combine(longest: int, parts: list[_Measured]) -> _Measured:
    totals, powers, log_fourth, tails, by_chain = map(np.array, zip(*parts, strict=True))
    tail, log_fourth = keep_largest(np.hstack([*tails]), longest), np.logaddexp.reduce(log_fourth)
    return _Measured(totals.sum(axis=0), powers.sum(axis=0), log_fourth, tail, by_chain[0])
