"""Errors from the terms z themselves, written out at every sample.

That is slower than summing their powers, but pooling and fits change each term.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.protocol import Sums
from .._sums.store import SampleStore, Shard
from . import fits
from .chains import Chains, effective_terms
from .errors import Against, Errors, Weighing, all_shares, contrast_errors, standard_errors
from .origin import Origin
from .tilts import batches

# Terms that are held at once. They share the cost of finding pooled samples' chances.
_TERM_NUMBERS = 2**20
# Of a mean that a fit has fixed, rounding leaves less than this share of the error.
_FIXED = 1e-8

# From the numbers of T tilts, m of the figures, and a shard, to the terms there: (T, m, N).
Terms = Callable[[Array, slice, Shard], Array]


class Variances(NamedTuple):
    """For each of T tilts, and each of m figures."""

    total: Array
    change: Array  # of the difference from the baseline's figure, or 0
    time: Array  # the autocorrelation time
    terms: Array  # the effective number of terms, only for pooled sets


class _Summed(NamedTuple):
    """What some of the samples contribute."""

    squares: Array  # (T, m)
    changes: Array  # the same of the differences from the baseline's terms
    counts: Array
    series: Array  # (T, m, blocks)


class Influence(NamedTuple):
    """How samples move any figure. With ``fitted``, their last values are those fits' shares."""

    sums: Sums
    origin: Origin
    fitted: tuple[fits.Fit, ...] = ()
    # Whether independent pooled draws get MBAR's own variance, as free energies do, and not one
    # from the spread within each set.
    asymptotic: bool = False

    def variances(
        self, terms: Terms, count: int, width: int, baseline: int | None = None
    ) -> Variances:
        """Measure ``width`` figures under ``count`` tilts. Each one's terms sum to 0."""
        out = np.empty((4, count, width))
        rows = max(_TERM_NUMBERS * self.sums.shards // self.sums.count, 1)
        for figures in even_slices(width, rows):
            for part, tilts, at in batches(count, rows / (figures.stop - figures.start), baseline):
                found = self._variances(partial(terms, tilts, figures), at)
                out[:, part, figures] = np.array(found)[:, : part.stop - part.start]
        return Variances(*out)

    def _variances(self, terms: Callable[[Shard], Array], baseline: int | None) -> Variances:
        betas = []
        if self.fitted:
            rates = self.sums.reduce(partial(_rates, terms, self.fitted), partial(np.sum, axis=0))
            betas = fits.coefficients(self.fitted, rates)
        measure = partial(
            _measure, terms, self.fitted, betas, self.origin, self.asymptotic, baseline
        )
        return _finish(self.sums.reduce(measure, _combine), self.origin, baseline)

    def errors(
        self, plain: Errors, weighing: Weighing, columns: range, against: Against | None = None
    ) -> Errors:
        """Find the errors of some values' means again, and any of their contrasts."""
        (count, k), ess = plain.mean.shape, weighing.found.ess
        baseline, some = against.baseline if against else None, slice(columns.start, columns.stop)
        terms = partial(_mean_terms, weighing, plain.mean, columns)
        found = self.variances(terms, count, len(columns), baseline)
        stderr, time, counts = plain.stderr.copy(), plain.time.copy(), plain.terms.copy()
        stderr[:, some] = standard_errors(found.total, ess)
        if self.fitted:  # trust goes by the plain terms, since a fixed mean has none left
            stderr[stderr < _FIXED * plain.stderr] = 0
        elif self.origin.pool is not None:
            # The normalisers involve every sample, but cannot vouch for what few have shown.
            time[:, some], counts[:, some] = found.time, np.minimum(found.terms, counts[:, some])
        errors = plain._replace(stderr=stderr, time=time, terms=counts)
        if against is None:
            return errors
        log_terms = partial(_log_terms, weighing, against.own)
        logs = self._replace(asymptotic=True).variances(log_terms, count, 1, baseline)
        changes = np.zeros((count, k + 1))
        changes[:, some], changes[:, k:] = found.change, logs.change
        normalizer, change = contrast_errors(logs.total[:, 0], changes, ess, against)
        return errors._replace(normalizer_stderr=normalizer, change_stderr=change)

    def of_shares_below(
        self, weighing: Weighing, columns: range, quantiles: Array, level: float
    ) -> Array:
        """Give the variances of the shares at or below the ``quantiles`` (T, columns)."""
        terms = partial(_quantile_terms, weighing, quantiles, level, columns)
        return self.variances(terms, *quantiles.shape).total


def pooled_variances(store: SampleStore, origin: Origin, terms: Array) -> Array:
    """Give the variances of figures over pooled sets, and overwrite their ``terms`` (m, N)."""
    return _finish(_sum(store, origin, terms[None], None), origin, None).total[0]


def _mean_terms(
    weighing: Weighing, means: Array, columns: range, tilts: Array, part: slice, shard: Shard
) -> Array:
    some = columns[part]
    terms = shard.store.columns(some) - means[tilts, some.start : some.stop, None]
    return _weighted(terms, weighing, tilts, shard)


def _quantile_terms(
    weighing: Weighing,
    quantiles: Array,
    level: float,
    columns: range,
    tilts: Array,
    part: slice,
    shard: Shard,
) -> Array:
    below = shard.store.columns(columns[part]) <= quantiles[tilts, part, None]
    return _weighted(below - level, weighing, tilts, shard)


def _weighted(gaps: Array, weighing: Weighing, tilts: Array, shard: Shard) -> Array:
    for own, t in zip(gaps, tilts, strict=True):
        own *= all_shares(shard, weighing, t)
    return gaps


def _log_terms(weighing: Weighing, own: Weighing, tilts: Array, _: slice, shard: Shard) -> Array:
    """A log normaliser's terms are its shares less the model's own."""
    return np.array([[all_shares(shard, weighing, t)] for t in tilts]) - all_shares(shard, own, 0)


def _rates(terms: Callable[[Shard], Array], fitted: tuple[fits.Fit, ...], shard: Shard) -> Array:
    return fits.rates(fitted, shard.store, terms(shard).reshape(-1, shard.store.count))


def _measure(
    terms: Callable[[Shard], Array],
    fitted: tuple[fits.Fit, ...],
    betas: list[Array],
    origin: Origin,
    asymptotic: bool,
    baseline: int | None,
    shard: Shard,
) -> _Summed:
    z = np.ascontiguousarray(terms(shard))
    if fitted:
        fits.allow_for(fitted, betas, shard.store, z.reshape(-1, shard.store.count))
    if asymptotic and origin.pool is not None and origin.chains is None:
        more = origin.pool.further_terms(shard.store, z.reshape(-1, shard.store.count))
        z, origin = np.dstack([z, more.reshape(*z.shape[:2], -1)]), Origin()
    return _sum(shard.store, origin, z, baseline)


def _sum(store: SampleStore, origin: Origin, terms: Array, baseline: int | None) -> _Summed:
    rows, shape, chains = terms.reshape(-1, terms.shape[2]), terms.shape[:2], origin.chains
    counts, series = np.zeros(shape), np.empty((*shape, 0))
    if origin.pool is not None:
        origin.pool.add_influence(store, rows)
    if chains is not None:
        find = partial(chains.blocks, store)
        # A cluster's workers get new chains with each call, so theirs are not kept.
        blocks = find() if origin.pool is None else store.point_layouts.once(chains, find)
        series = np.reshape([np.bincount(blocks, row, chains.size) for row in rows], (*shape, -1))
    elif origin.pool is not None:
        counts = np.reshape([*map(effective_terms, rows)], shape)
    squares, changes = np.einsum("mi,mi->m", rows, rows).reshape(shape), np.zeros(shape)
    if baseline is not None:
        terms = rows.reshape(terms.shape)
        terms -= terms[baseline].copy()
        changes = np.einsum("tmi,tmi->tm", terms, terms)
    return _Summed(squares, changes, counts, series)


def _combine(parts: list[_Summed]) -> _Summed:
    return _Summed._make(sum(arrays[1:], arrays[0]) for arrays in zip(*parts, strict=True))


def _finish(found: _Summed, origin: Origin, baseline: int | None) -> Variances:
    (squares, changes, counts, series), chains = found, origin.chains
    if chains is None:
        return Variances(squares, changes, np.ones(squares.shape), counts)
    if origin.pool is None:
        times = _times(chains, series, squares)
    else:
        pair = chains.times_and_terms(series.reshape(squares.size, -1), squares.ravel())
        times, counts = np.reshape(pair, (2, *squares.shape))
    if baseline is not None:
        changes = changes * _times(chains, series - series[baseline], changes)
    return Variances(times * squares, changes, times, counts)


def _times(chains: Chains, series: Array, squares: Array) -> Array:
    return chains.times(series.reshape(squares.size, -1), squares.ravel()).reshape(squares.shape)
