"""Tilts of weighted samples."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.memo import Memo
from .._runtime.types import Array
from .._sums.allowed import Allowed
from .._sums.exponents import select, tilt_at, tilt_exponents, value_at
from .._sums.protocol import EXACT, Request, Sums
from .._sums.store import Shard
from .chains import Chains
from .errors import Against, Errors, Tails, Weighing, all_shares, find_errors
from .fits import Fit, places
from .influence import Influence
from .observation import Observation
from .order import interleaved, walkers_in
from .origin import Origin
from .quantiles import find_quantiles
from .r_hat import Agreement, r_hat
from .tilts import TiltMoments, Tilts, linear
from .verdicts import judge, verdict

# The size of a log total from which its rounding is worth a second pass.
FAR = 1e4
# Far-off values of different sizes can each need a move of the anchor.
_MOST_MOVES = 2
QUANTILE_FIELDS = ("quantiles", "quantile_stderr")


class Original(NamedTuple):
    """Samples as they came, which every tilt and reweighting of them shares."""

    sums: Sums
    rows: int  # with those of no weight
    memo: Memo
    ess: float | None = None  # to judge tilts against, in place of their own


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    """A `Distribution`: samples under their own weights, any new ones, and a tilt."""

    sums: Sums
    original: Original
    origin: Origin
    v: Array
    s: float = 0.0
    fits: tuple[Fit, ...] = ()  # the parts of v that were fitted to these samples
    fit_shares: tuple[Any, ...] = ()  # (rows,) for each, since new weights may come after it
    of_rows: Memo = field(default_factory=Memo)  # which tilts share, and reweightings do not
    memo: Memo = field(default_factory=Memo, init=False)  # so each change starts a new one

    @classmethod
    def of(cls, sums: Sums, rows: int, origin: Origin) -> "WeightedSamples":
        """Take samples as they come."""
        return cls(sums, Original(sums, rows, Memo()), origin, np.zeros(sums.box.shape[1]))

    @property
    def d(self) -> int:
        return len(self.v)

    @property
    def box(self) -> Array:
        return self.sums.box

    @property
    def samples(self) -> "WeightedSamples":
        return self

    @property
    def has_far_values(self) -> bool:
        return bool((self.sums.box != self.sums.bulk).any())

    @property
    def untilted(self) -> bool:
        """Whether the samples still have the weights that they came with."""
        return self.sums is self.original.sums and not (self.s or self.v.any())

    def tilted(self, v: Array | float, s: float) -> "WeightedSamples":
        return replace(self, v=self.v + v, s=self.s + s)

    def fitted(self, fixed: Array) -> "WeightedSamples":
        known, own = places(self.fits, fixed)
        _, mean, covariance = self.moments(0, known)
        shares = np.exp(self.sums.log_weights(self.own_weighing().exponents))
        fit = Fit(known, own, mean[known], covariance)
        return replace(self, fits=(*self.fits, fit), fit_shares=(*self.fit_shares, shares))

    def observed(self, observation: Observation) -> "WeightedSamples":
        samples = self.reweighted(observation.log_likelihood)
        # A reading that no sample comes near would round the others away.
        near = samples.sums.draw(samples.own_tilt(), 1, np.random.default_rng(0))
        if observation.log_likelihood(near)[0] > -FAR:
            return samples
        return self.reweighted(partial(observation.log_likelihood, over=near[0]))

    def reweighted(self, change: Any) -> "WeightedSamples":
        """Give the same tilt with more log weight, as `Sums.reweighted` takes it."""
        return replace(self, sums=self.sums.reweighted(change), of_rows=Memo())

    def misfits(self, tilts: Tilts) -> Array:
        return np.zeros(len(tilts.s), bool)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.sums.draw(self.own_tilt(), n, rng)

    def own_tilt(self) -> Exponents:
        """Give this distribution's tilt, which takes a pass only beside far-off values."""
        if self.has_far_values:
            return self.own_total(exact=True)[0]
        return self.memo.once("tilt", lambda: self.exponents(linear(self.d)))

    def exponents(self, tilts: Tilts) -> Exponents:
        """Add this distribution's own tilt to each."""
        return tilt_exponents(self.v + tilts.v, self.s + tilts.s, self.sums.box)

    def weigh(
        self,
        tilts: Tilts,
        exact: bool = True,
        allowed: Allowed | None = None,
        average: Callable[[Exponents], Averages] | None = None,
    ) -> Weighing:
        """Anchor the tilts near their weight and average under them, in float64 if ``exact``.

        ``average`` is a cheaper way to do that, if the caller has one.
        """
        request = Request(
            ess=True, allowed=allowed, ratios=tilts.ratios, exact=exact or tilts.ratios is not None
        )
        average = average or partial(self.sums.average, request=request)
        exponents = self.exponents(tilts)
        found = average(exponents)
        if (empty := found.log_total == -np.inf).any():
            if allowed:
                raise ValueError(allowed.why_empty(0))
            assert tilts.ratios is not None
            raise ValueError(
                f"row {tilts.ratios[empty][0]} of log_ratio leaves no sample any weight"
            )
        # An outlier can put the box's peak so far from the weight that logarithms lose digits.
        for _ in range(_MOST_MOVES):
            if not (far := np.abs(found.log_total) > FAR).any():
                break
            anchor = np.where(far[:, None], found.mean[:, : self.d], exponents.anchor)
            if np.array_equal(anchor, exponents.anchor):
                break
            exponents = tilt_at(anchor, self.v + tilts.v, self.s + tilts.s)
            found = average(exponents)
        return Weighing(exponents, request, found)

    def own_weighing(self, exact: bool = True) -> Weighing:
        """Weigh the samples under no further tilt, in float64 if ``exact``."""
        return self.memo.once(("total", exact), lambda: self.weigh(linear(self.d), exact))

    def own_total(self, exact: bool) -> tuple[Exponents, Array]:
        """Give this distribution's tilt and its log total."""
        weighing = self.own_weighing(exact)
        return weighing.exponents, weighing.found.log_total

    def class_weighing(self, label: int) -> Weighing:
        """As `own_weighing`, for one class, or all for −1."""
        if label < 0:
            return self.own_weighing()
        weigh = partial(self.weigh, linear(self.d), allowed=Allowed.of_class(label))
        return self.memo.once(("class", label), weigh)

    def scarcest(self, labels: Array) -> tuple["WeightedSamples", Array]:
        """Give samples to judge by, and the least ESS of a class that has lost half its own."""
        sums, least = self.original.sums, np.inf
        flat = tilt_exponents(*linear(self.d)[:2], sums.box)
        # As in `untilted_ess`, pooled sets go by their sizes.
        average = sums.average if self.origin.pool is None else sums.unweighted_average
        for label in labels.tolist():
            ess = self.class_weighing(label).found.ess[0]
            if ess < average(flat, Request(ess=True, allowed=Allowed.of_class(label))).ess[0] / 2:
                least = min(least, ess)
        return replace(self, original=self.original._replace(ess=np.inf)), np.array([least])

    def totals_over(self, allowed: Allowed) -> tuple[Exponents, Array]:
        """Give each query's tilt and log total, over the rows that it may use."""
        tilts: list[Exponents] = []
        which, totals = np.empty(len(allowed.label), int), np.empty(len(allowed.label))
        for label, some in allowed.by_label():
            own = allowed.select(some)
            tilt, _, found = self.class_weighing(label)
            shares = np.zeros(len(some))
            if own.within_class():
                shares = np.exp(self.sums.totals_left_out(tilt, own) - found.log_total)
            totals[some] = found.log_total + np.log1p(-np.minimum(shares, 0.75))
            which[some] = len(tilts)
            tilts.append(tilt)
            # Subtracting would cancel for a group with most of the weight, and there is only one.
            if (heavy := shares > 0.75).any():
                tilt, _, found = self.weigh(linear(self.d), allowed=own.select([heavy.argmax()]))
                which[some[heavy]], totals[some[heavy]] = len(tilts), found.log_total
                tilts.append(tilt)
        joined = Exponents(*map(np.concatenate, zip(*tilts, strict=True)))
        return joined if len(tilts) == 1 else select(joined, which), totals

    def scatter(self, exponents: Exponents, request: Request, some: Array) -> Array:
        """Give the covariance of some of the values, about the request's centres."""
        rows, columns = np.triu_indices(len(some))
        upper = self.sums.average(exponents, request._replace(exact=True, columns=tuple(some))).mean
        scatter = np.empty((len(upper), len(some), len(some)))
        scatter[:, rows, columns] = scatter[:, columns, rows] = upper
        return scatter

    def moments(self, v: Array | float = 0, covariance: Array | None = None) -> TiltMoments:
        tilts = linear(self.d, v)
        weighing = self.weigh(tilts)
        found, about_mean = weighing.found, Request(centers=weighing.found.mean, exact=True)
        if covariance is not None:
            spread = self.scatter(weighing.exponents, about_mean, covariance)[0]
        else:
            spread = self.sums.average(weighing.exponents, about_mean).mean[0, : self.d]
        kl = self._divergences(tilts, weighing, np.zeros(1))[1]
        return TiltMoments(kl[0], found.mean[0, : self.d], spread)

    def describe(
        self, tilts: Tilts, last: int | None, levels: Array, baseline: int | None = None
    ) -> dict[str, Array]:
        weighing, origin, columns = self.weigh(tilts), self.origin_for(last), self.described(last)
        errors = self._errors(weighing, origin, columns, Against(self.own_weighing(), baseline))
        spread_term = 0.5 * tilts.s * errors.variance[:, : self.d].sum(axis=1)
        log_normalizer, kl = self._divergences(tilts, weighing, errors.mean_ratio - spread_term)
        each = {"mean": errors.mean, "std": np.sqrt(errors.variance), "stderr": errors.stderr}
        each["change_stderr"] = errors.change_stderr
        each["failed"] = judge(errors, weighing.found.ess, self.original.rows)
        out = {name: array[:, columns.start : columns.stop] for name, array in each.items()}
        agreement = self.agreement(last)
        # Draws that did not mix may be wrong in ways that no weight shows.
        out["failed"] = out["failed"] | verdict(
            r_hat=agreement.failing > 0, unmixed=bool(origin.slow), mismatch=bool(origin.mismatch)
        )
        out["r_hat"] = np.broadcast_to(agreement.r_hat, out["failed"].shape)
        if len(levels):
            pair = self._quantiles(weighing, origin, columns, levels)
            out |= dict(zip(QUANTILE_FIELDS, pair, strict=True))
        out |= {"log_normalizer": log_normalizer, "log_normalizer_stderr": errors.normalizer_stderr}
        out["log_normalizer_change_stderr"] = errors.change_stderr[:, -1]
        return out | {"kl": kl, "pareto_k": errors.pareto_k, "ess": self._ess(weighing)}

    def described(self, last: int | None) -> range:
        """Give the columns of the coordinates, or of the ``last`` few values."""
        if last is None:
            return range(self.d)
        return range(self.own_weighing().found.mean.shape[1])[-last:]

    def influence(self, origin: Origin) -> Influence:
        """Say how the samples move a figure, through any fits too."""
        if not self.fits:
            return Influence(self.sums, origin)
        shares = np.stack(self.fit_shares, axis=1)
        sums = self.memo.once(Fit, lambda: self.sums.with_quantities(shares))
        return Influence(sums, origin, self.fits)

    def _errors(
        self, weighing: Weighing, origin: Origin, columns: range, against: Against
    ) -> Errors:
        errors = _plain_errors(self.sums, weighing, origin, self._tails(), columns, against)
        if self.fits:
            return self.influence(origin).errors(errors, weighing, columns, against)
        if (cancelled := np.isnan(errors.change_stderr[:, -1])).any():
            rows = np.append(np.flatnonzero(cancelled), against.baseline or 0)
            some, last = Errors(*(field[rows] for field in errors)), len(rows) - 1
            errors.change_stderr[rows] = (
                Influence(self.sums, origin)
                .errors(some, weighing.select(rows), columns, against._replace(baseline=last))
                .change_stderr
            )
        return errors

    def _quantiles(
        self, weighing: Weighing, origin: Origin, columns: range, levels: Array
    ) -> tuple[Array, Array]:
        quantiles, stderr = find_quantiles(self.sums, weighing, columns, levels, origin)
        for j, level in enumerate(levels if self.fits else ()):
            plain, fitted = (
                each.of_shares_below(weighing, columns, quantiles[:, j], level)
                for each in (Influence(self.sums, origin), self.influence(origin))
            )
            known = (plain > 0) & np.isfinite(stderr[:, j])
            stderr[:, j][known] *= np.sqrt(fitted[known] / plain[known])
        return quantiles, stderr

    def on_coordinates(self, kept: Array) -> "WeightedSamples":
        """Give the same with only some coordinates, which must be all that its tilt acts on."""
        return replace(self, sums=self.sums.with_coordinates(kept), v=self.v[kept])

    def diagnose(self, tilts: Tilts) -> tuple[Array, Array]:
        """Give just the tilts' ESS and Pareto k."""
        weighing, chains = self.weigh(tilts), None if self.origin.pool else self.origin.chains
        errors = find_errors(self.sums, weighing, chains, self._tails())
        return self._ess(weighing), errors.pareto_k

    def origin_for(self, last: int | None = None) -> Origin:
        """Give the origin, with the rows as chains if their order shows that they are.

        That may show in the coordinates, or in the ``last`` few values.
        """
        origin, original = self.origin, self.original
        # One declared chain may still be an ensemble's walkers.
        lone = origin.chains and len(origin.chains.bounds) == 2 and origin.chains.order is None
        if origin.independent or (origin.chains and not lone):
            return origin
        bounds = np.array([0, original.rows])
        if origin.pool is not None:
            bounds = self.sums.reduce(origin.pool.row_bounds, itemgetter(0))
        test = partial(walkers_in, original.sums, bounds, slice(0, original.sums.box.shape[1]))
        walkers = original.memo.once("walkers", test)
        if last and not (walkers or lone):
            test = partial(walkers_in, self.sums, bounds, slice(-last, None))
            walkers = self.memo.once("walkers", test)
        if not walkers or (lone and walkers == (1,)):
            return origin
        chains = original.memo.once((Chains, walkers), partial(interleaved, bounds, walkers))
        return origin._replace(chains=chains, inferred=not lone, walkers=max(walkers))

    @property
    def independent(self) -> bool:
        """Whether the samples' terms are, which chains, pooling and a fitted tilt all undo."""
        origin = self.origin_for()
        return origin.chains is None and origin.pool is None and not self.fits

    def times(self, queries: Weighing) -> Array | float:
        """Give the factor by which chains, pooling and fits change queries' variances, (M, k)."""
        origin = self.origin_for()
        if origin.pool is None and not self.fits:
            chains = origin.chains
            return 1.0 if chains is None else find_errors(self.sums, queries, chains, None).time
        plain = find_errors(self.sums, queries, None, None)
        whole = self.influence(origin).errors(plain, queries, range(plain.mean.shape[1])).stderr
        known = (plain.stderr > 0) & (plain.stderr < np.inf)
        return np.divide(whole, plain.stderr, out=np.ones_like(whole), where=known) ** 2

    def agreement(self, last: int | None) -> Agreement:
        """Give the worst R-hat of any one set, in the coordinates or the ``last`` few values."""
        memo, columns = self.memo if last else self.of_rows, self.described(last)
        measure = partial(self._agreement, self.origin_for(last), columns)
        return memo.once(("R-hat", columns), measure)

    def _agreement(self, origin: Origin, columns: range) -> Agreement:
        if origin.chains is None or (self.origin.chains is None and origin.walkers == 1):
            return Agreement.unknown(len(columns))
        sets = [origin.chains]
        if origin.pool is not None:
            bounds = self.sums.reduce(origin.pool.row_bounds, itemgetter(0))
            sets = [origin.chains.between(*ends) for ends in pairwise(bounds)]
        return Agreement(*np.fmax.reduce([r_hat(self.sums, chains, columns) for chains in sets]))

    def _divergences(self, tilts: Tilts, weighing: Weighing, rest: Array) -> tuple[Array, Array]:
        """Give the log normalisers and KL divergences.

        ``rest`` is what the mean log ratio has besides δ(x) = v·x − s|x|²/2 at the mean of x.
        """
        # δ is measured from the anchor, so that the divergence does not cancel.
        (own, own_total), anchor = self.own_total(exact=True), weighing.exponents.anchor
        delta = tilt_at(anchor, tilts.v, tilts.s)
        log_ratio = weighing.found.log_total - own_total + value_at(own, anchor)
        expected = value_at(delta, weighing.found.mean[:, : self.d]) + rest
        return log_ratio - value_at(delta, np.zeros(self.d)), np.maximum(expected - log_ratio, 0)

    def _as_they_came(self, request: Request) -> Weighing:
        sums = self.original.sums
        flat = tilt_exponents(*linear(sums.box.shape[1])[:2], sums.box)
        return Weighing(flat, request, sums.average(flat, request))

    def _ess(self, weighing: Weighing) -> Array:
        """Give the tilts' ESS, in which a row of a chain counts for less than one of an island."""
        chains, ess = self.origin.chains, weighing.found.ess
        if chains is None or not chains.islands:
            return ess / self._slowest()
        if not (rows := chains.ordered_rows):
            return ess

        def squares(shard: Shard) -> Array:
            ordered = shard.store.rows_at(np.arange(shard.store.count)) < rows
            each = (all_shares(shard, weighing, t)[ordered] for t in range(len(ess)))
            return np.array([shares @ shares for shares in each])

        return 1 / (1 / ess + (self._slowest() - 1) * self.sums.reduce(squares, itemgetter(0)))

    def _slowest(self) -> float:
        """Give the longest autocorrelation time of any coordinate, and at least 1."""

        def measure() -> float:
            sums, d = self.original.sums, self.original.sums.box.shape[1]
            errors = _plain_errors(sums, self._as_they_came(EXACT), self.origin, None, range(d))
            return float(errors.time[0, :d].max(initial=1, where=errors.terms[0, :d] > 0))

        return 1.0 if self.origin.chains is None else self.original.memo.once("slowest", measure)

    def _tails(self) -> Tails:
        if self.origin.pool is not None:
            sizes = self.origin.pool.set_sizes()
            return Tails(scarcity=sizes.max() / sizes)
        return Tails(2 * self._slowest() if self.origin.chains else 1)

    def untilted_ess(self) -> float:
        """Give the ESS of the original weights."""
        if self.origin.pool is not None:  # whose sets may all be far from the untilted p
            return float(self.origin.pool.sets.sizes.sum())
        return self.original.ess or self.original.memo.once(
            "ess", lambda: float(self._as_they_came(Request(ess=True)).found.ess[0])
        )


def _plain_errors(
    sums: Sums,
    weighing: Weighing,
    origin: Origin,
    tails: Tails | None,
    columns: range,
    against: Against | None = None,
) -> Errors:
    """Give the errors of tilts that were not fitted, which are right in those ``columns``."""
    if origin.pool is None:
        return find_errors(sums, weighing, origin.chains, tails, against)
    # Only the chains of one set can be compared, which pooling sees to.
    errors = find_errors(sums, weighing, None, tails)
    return Influence(sums, origin).errors(errors, weighing, columns, against)
