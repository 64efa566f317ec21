"""Tilts of weighted samples."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._kernels.score.records import Exponents
from .._runtime.memo import Memo
from .._runtime.types import Array
from .._sums.exponents import tilt_at, tilt_exponents, value_at
from .._sums.protocol import EXACT, Request, Sums
from .errors import Errors, Weighing, find_errors, trusted
from .observation import Observation
from .origin import Origin
from .pooling.errors import with_pooling
from .quantiles import find_quantiles
from .tilts import TiltMoments, Tilts, linear

# The size of a log total from which its rounding is worth a second pass.
FAR = 1e4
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
    def untilted(self) -> bool:
        """Whether the samples still have the weights that they came with."""
        return self.sums is self.original.sums and not (self.s or self.v.any())

    def tilted(self, v: Array | float, s: float) -> "WeightedSamples":
        return replace(self, v=self.v + v, s=self.s + s)

    def observed(self, observation: Observation) -> "WeightedSamples":
        return self.reweighted(observation.log_likelihood)

    def reweighted(self, change: Any) -> "WeightedSamples":
        """Give the same tilt with more log weight, as `Sums.reweighted` takes it."""
        return replace(self, sums=self.sums.reweighted(change))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.sums.draw(self.own_tilt(), n, rng)

    def own_tilt(self) -> Exponents:
        """Give this distribution's tilt."""
        return self.memo.once("tilt", lambda: self.exponents(linear(self.d)))

    def exponents(self, tilts: Tilts) -> Exponents:
        """Add this distribution's own tilt to each."""
        return tilt_exponents(self.v + tilts.v, self.s + tilts.s, self.sums.box)

    def weigh(self, tilts: Tilts, exact: bool = True) -> Weighing:
        """Anchor the tilts near their weight and average under them, in float64 if ``exact``."""
        request = Request(ess=True, ratios=tilts.ratios, exact=exact or tilts.ratios is not None)
        exponents = self.exponents(tilts)
        found = self.sums.average(exponents, request)
        if (empty := found.log_total == -np.inf).any():
            assert tilts.ratios is not None
            raise ValueError(
                f"row {tilts.ratios[empty][0]} of log_ratio leaves no sample any weight"
            )
        # An outlier can put the box's peak so far from the weight that logarithms lose digits.
        if (far := np.abs(found.log_total) > FAR).any():
            anchor = np.where(far[:, None], found.mean[:, : self.d], exponents.anchor)
            exponents = tilt_at(anchor, self.v + tilts.v, self.s + tilts.s)
            found = self.sums.average(exponents, request)
        return Weighing(exponents, tilts.ratios, found)

    def own_total(self, exact: bool) -> tuple[Exponents, Array]:
        """Give this distribution's tilt and its log total, in float64 if ``exact``."""
        weighing = self.memo.once(("total", exact), lambda: self.weigh(linear(self.d), exact))
        return weighing.exponents, weighing.found.log_total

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

    def describe(self, tilts: Tilts, last: int | None, levels: Array) -> dict[str, Array]:
        weighing, slowest = self.weigh(tilts), self._slowest()
        found, errors = weighing.found, self._errors(self.sums, weighing, slowest)
        spread_term = 0.5 * tilts.s * errors.variance[:, : self.d].sum(axis=1)
        log_normalizer, kl = self._divergences(tilts, weighing, errors.mean_ratio - spread_term)
        columns = range(self.d) if last is None else range(found.mean.shape[1])[-last:]
        each = {"mean": found.mean, "std": np.sqrt(errors.variance), "stderr": errors.stderr}
        each["trusted"] = trusted(errors, found.ess, self.original.rows)
        out = {name: array[:, columns.start : columns.stop] for name, array in each.items()}
        if len(levels):
            pair = find_quantiles(self.sums, weighing, columns, levels, self.origin)
            out |= dict(zip(QUANTILE_FIELDS, pair, strict=True))
        out |= {"log_normalizer": log_normalizer, "kl": kl, "pareto_k": errors.pareto_k}
        return out | {"ess": found.ess / slowest}

    def diagnose(self, tilts: Tilts) -> tuple[Array, Array]:
        """Give just the tilts' ESS and Pareto k."""
        weighing, slowest = self.weigh(tilts), self._slowest()
        return weighing.found.ess / slowest, self._unpooled(self.sums, weighing, slowest).pareto_k

    def _unpooled(self, sums: Sums, weighing: Weighing, slowest: float) -> Errors:
        # Only the chains of one set can be compared, which pooling sees to.
        return find_errors(
            sums, weighing, None if self.origin.pool else self.origin.chains, slowest
        )

    def _errors(self, sums: Sums, weighing: Weighing, slowest: float) -> Errors:
        errors = self._unpooled(sums, weighing, slowest)
        return with_pooling(errors, sums, weighing, self.origin) if self.origin.pool else errors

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
        flat = tilt_exponents(*linear(self.d)[:2], self.sums.box)
        return Weighing(flat, None, self.original.sums.average(flat, request))

    def _slowest(self) -> float:
        """Give the longest autocorrelation time of any coordinate, and at least 1."""

        def measure() -> float:
            errors = self._errors(self.original.sums, self._as_they_came(EXACT), 1)
            times, varies = errors.time[0, : self.d], errors.terms[0, : self.d] > 0
            return float(times[varies].max(initial=1))

        return 1.0 if self.origin.chains is None else self.original.memo.once("slowest", measure)

    def untilted_ess(self) -> float:
        """Give the ESS of the original weights."""
        if self.origin.pool is not None:  # whose sets may all be far from the untilted p
            return float(self.origin.pool.sets.sizes.sum())
        return self.original.ess or self.original.memo.once(
            "ess", lambda: float(self._as_they_came(Request(ess=True)).found.ess[0])
        )
