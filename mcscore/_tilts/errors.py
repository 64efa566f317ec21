"""The errors of weighted means, and of the differences between tilts.

With shares r, a mean's terms are z = r·(value − mean), and its variance is Σz² times their
autocorrelation time. A change from a baseline has the terms z − z⁰, and a log normaliser r − r⁰.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._kernels.summary.errors import FIRST, FOURTH, SQUARES, VARIANCE, block_sums, row_moments
from .._runtime.threads import run
from .._runtime.types import Array
from .._sums.averages import keep_largest
from .._sums.exponents import select
from .._sums.protocol import Request, Sums
from .._sums.routes import scan
from .._sums.store import Shard
from .chains import Chains
from .pareto import pareto_ks, tail_length
from .tilts import batches

# Under this, a standard error says nothing.
LEAST_ESS = 2
# The log weights of tails that are held at once. Terms by block may be four times as many.
_HELD_NUMBERS = 2**19
# A sample whose share is this far under 1, in logarithms, has none in float64.
_NO_WEIGHT = 745
# A mean is measured again if its rounding is this share of its error. Each pass gains 15 digits.
_ROUGH, _MOST_PASSES = 1e-9, 12
# Σ(z − z⁰)² comes from Σz², Σz⁰² and Σz·z⁰. Under this share of those, it has too few digits.
_CANCELLED = 1e-9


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


class Against(NamedTuple):
    """What tilts are compared with."""

    own: Weighing  # the model that was asked, for the log normalisers
    baseline: int | None  # one of the tilts


class Errors(NamedTuple):
    """For each of T tilts, and each of k values."""

    mean_ratio: Array  # (T,): the mean of the log ratio
    pareto_k: Array  # (T,)
    mean: Array  # (T, k)
    variance: Array
    stderr: Array
    time: Array  # the autocorrelation time
    terms: Array  # the effective number of terms behind `stderr`
    # These are 0 unless asked for.
    normalizer_stderr: Array  # (T,)
    change_stderr: Array  # (T, k + 1): the log normaliser's comes last. NaN where it has cancelled


class _Measured(NamedTuple):
    """What some of the samples contribute."""

    totals: Array  # (T, 4): of shares, samples with weight, share × log ratio and share × scarcity
    powers: Array  # (T, 3, k): the power sums but the last
    series: Array  # (T, blocks, k + 1): the terms by block, if there are chains; then the shares'
    gaps: Array  # (T, 2): Σ(r − r⁰)², for the model's own shares and for the baseline's
    shared: Array  # (T, k): Σz·z⁰, for the baseline's terms
    own_series: Array  # (blocks,): the last column of `series`, for the model's own shares
    log_fourth: Array  # (T, k): log Σz⁴
    tails: Array  # (T, longest): the largest log weights, or −inf


def find_errors(
    sums: Sums,
    weighing: Weighing,
    chains: Chains | None,
    tails: Tails | None,
    against: Against | None = None,
) -> Errors:
    """Measure each tilt's errors.

    Without ``tails``, Pareto k is NaN.
    """
    longest = 1 + (tail_length(sums.count, tails.longest_time) if tails else 0)
    (count, k), parts = weighing.found.mean.shape, []
    each = max(longest, chains.size * (k + 1) // 4 if chains else 0)
    for part, rows, at in batches(
        count, _HELD_NUMBERS / each, against.baseline if against else None
    ):
        here = against and against._replace(baseline=at)
        size = part.stop - part.start
        found = _errors(sums, weighing.select(rows), size, chains, longest, tails, here)
        parts.append([field[:size] for field in found])
    return Errors(*map(np.concatenate, zip(*parts, strict=True)))


def standard_errors(variances: Array, ess: Array) -> Array:
    """Give the roots of ``variances``, (T, ...), or inf where the ESS is under 2.

    They fall to 0 just when one sample takes all the weight.
    """
    lonely = (ess < LEAST_ESS).reshape(ess.shape + (1,) * (variances.ndim - ess.ndim))
    return np.where(lonely, np.inf, np.sqrt(np.maximum(variances, 0)))


def contrast_errors(
    normalizers: Array, changes: Array, ess: Array, against: Against
) -> tuple[Array, Array]:
    """Give the roots of the variances of log normalisers and of changes. Both sides need an ESS."""
    if (baseline := against.baseline) is not None:
        changes = standard_errors(changes, np.minimum(ess, ess[baseline]))
        changes[baseline] = 0
    return standard_errors(normalizers, np.minimum(ess, against.own.found.ess)), changes


def _errors(
    sums: Sums,
    weighing: Weighing,
    wanted: int,
    chains: Chains | None,
    longest: int,
    tails: Tails | None,
    against: Against | None,
) -> Errors:
    """Any tilt after the first ``wanted`` is only a baseline, and its own errors are not right."""
    scarce = tails and tails.scarcity
    for _ in range(_MOST_PASSES):
        measure = partial(_measure, weighing, against, chains, scarce, longest, sums.count)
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
    times, baseline = np.ones((len(ess), terms.shape[1] + 1)), against.baseline if against else None
    changes, cancelled = _changes(found, baseline)
    base = None if baseline is None else found.series[baseline].T.copy()

    def allow_for(chains: Chains, start: int, stop: int) -> None:
        for t in range(start, stop):
            series, uneven = found.series[t].T.copy(), 1 / ess[t] - 1 / sums.count
            own = np.append(found.powers[t, SQUARES], uneven if uneven * sums.count > 1e-9 else 0)
            times[t], counts = chains.times_and_terms(series, own)
            terms[t] = counts[:-1]
            if base is not None and t != baseline:
                series -= base
                changes[t] *= chains.times(series, changes[t])

    if chains is not None:
        run(partial(allow_for, chains), wanted, 10 * found.series[0].size, sums.threads)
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
    normalizers = found.gaps[:, 0]
    if against:
        if chains is not None:
            normalizers *= chains.times(found.series[..., -1] - found.own_series, normalizers)
        changes[(cancelled & (terms > 0)).any(axis=1)] = np.nan
        normalizers, changes = contrast_errors(normalizers, changes, ess, against)
    each = mean, variance, stderr, times[:, :-1], terms
    return Errors(ratio_sum / total, shapes, *each, normalizers, changes)


def _changes(found: _Measured, baseline: int | None) -> tuple[Array, Array]:
    """Give Σ(z − z⁰)² for the means and the log normaliser, and mark the means where it cancels."""
    squares = found.powers[:, SQUARES]
    apart = 0 * squares if baseline is None else squares + squares[baseline]
    changes = np.maximum(apart - 2 * found.shared, 0)
    return np.column_stack([changes, found.gaps[:, 1]]), changes < _CANCELLED * apart


def _measure(
    weighing: Weighing,
    against: Against | None,
    chains: Chains | None,
    scarcity: Any,
    longest: int,
    present: int,
    shard: Shard,
) -> _Measured:
    store, count, k = shard.store, *weighing.found.mean.shape
    powers, tails = np.zeros((count, 4, k)), np.full((count, longest), -np.inf)
    totals, series = np.zeros((count, 4)), np.zeros((count, chains.size if chains else 0, k + 1))
    gaps, products = np.zeros((count, 2)), np.zeros((count, 4, k))
    own_series, baseline = np.zeros(series.shape[1]), against.baseline if against else None
    references = [all_shares(shard, against.own, 0)] if against else []
    if baseline is not None:
        references.append(all_shares(shard, weighing, baseline))
    if chains is not None:
        blocks = chains.blocks(store)
        series[:, :, k] = even = np.bincount(blocks, minlength=chains.size) / -present
        if against:
            own_series = even + np.bincount(blocks, references[0], chains.size)

    def measure(t: int) -> None:
        mean, tail = weighing.found.mean[t].copy(), np.empty(0)
        for start, logs, shares, ratios in tilted_shares(shard, weighing, t):
            scan.add_powers(store, start, shares, mean, powers[t])
            tail = keep_largest(np.concatenate([tail, keep_largest(logs, longest)]), longest)
            padded, shares = shares, shares[: len(logs)]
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
            # The logs and then the shares are overwritten, since new arrays would cost more.
            for j, reference in enumerate(references):
                gap = np.subtract(shares, reference[start:][: len(logs)], out=logs)
                gaps[t, j] += np.einsum("i,i", gap, gap)
            if baseline not in (None, t):
                shares *= references[1][start:][: len(logs)]
                if store.wide:
                    row_moments(store.samples, start, shares, mean, np.empty(k), products[t])
                else:
                    scan.add_powers(store, start, padded, mean, products[t])
        tails[t, : len(tail)] = tail

    def task(start: int, stop: int) -> None:
        for t in range(start, stop):
            measure(t)

    run(task, count, scan.scan_ns(store, 2 * k + 20), shard.threads)
    with np.errstate(divide="ignore"):
        log_fourth = np.log(powers[:, FOURTH]) + 4 * np.log(scan.power_unit(store))
    moves = weighing.found.mean - weighing.found.mean[baseline or 0]
    shared = products[:, VARIANCE] + moves * products[:, FIRST]
    return _Measured(
        totals, powers[:, :FOURTH], series, gaps, shared, own_series, log_fourth, tails
    )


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
    tail = keep_largest(np.hstack(tails), longest)
    totals = (sum(arrays[1:], arrays[0]) for arrays in added)
    return _Measured._make([*totals, np.logaddexp.reduce(log_fourth), tail])
