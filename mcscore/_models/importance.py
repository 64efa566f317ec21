"""Scores and tilts by self-normalised importance sampling, over any `Sums`."""

import copy
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.types import Array
from .._sums.exponents import (
    add,
    add_at,
    noise_exponents,
    select,
    slope_at,
    tilt_at,
    tilt_exponents,
    value_at,
)
from .._sums.methods.choice import Settings
from .._sums.protocol import Request, Sums
from .._tilts.pareto import pareto_ks, tail_length
from .._tilts.summary import TiltMoments
from .._validation.checks import first_offender
from .backend import Backend, Fields, Queries, Wanted
from .control_variate import GradientControl

# The size of a log total from which its rounding is worth a second pass.
_FAR = 1e4


class ImportanceBackend(Backend):
    """The maths that `ScoreEstimator` and `ShardedEstimator` share."""

    def __init__(
        self,
        sums: Sums,
        shape: tuple[int, ...],
        settings: Settings,
        control: GradientControl | None,
    ) -> None:
        super().__init__(shape[1:], settings.problem.dtype)
        self.sums, self.count, self._control = sums, shape[0], control
        self.method, self.batch_numbers = settings.method.name, sums.batch_numbers

    def _tilts(self, v: Array, s: Array) -> Exponents:
        return tilt_exponents(self.v + v, self.s + s, self.sums.box)

    def _own_tilt(self) -> Exponents:
        return self._memo.once("tilt", lambda: self._tilts(np.zeros((1, self.d)), np.zeros(1)))

    def _weigh(
        self, v: Array, s: Array, average: Callable[[Exponents], Averages]
    ) -> tuple[Exponents, Averages]:
        """Give the tilts, anchored near their weight, and their averages."""
        tilts = self._tilts(v, s)
        found = average(tilts)
        # An outlier can put the box's peak so far from the weight that logarithms lose digits.
        if (far := np.abs(found.log_total) > _FAR).any():
            anchor = np.where(far[:, None], found.mean[:, : self.d], tilts.anchor)
            tilts = tilt_at(anchor, self.v + v, self.s + s)
            found = average(tilts)
        return tilts, found

    def own_total(self, exact: bool) -> tuple[Exponents, Array]:
        """Give this model's tilt and its log total, in float64 if ``exact``."""
        average = self.sums.moments if exact else partial(self.sums.average, request=Request())
        none = np.zeros((1, self.d)), np.zeros(1)
        tilt, found = self._memo.once(("total", exact), lambda: self._weigh(*none, average))
        return tilt, found.log_total

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        if queries.exclude is not None:
            log_totals = self._log_totals(queries.exclude)  # which also checks that some are left
        elif "log_density" in fields:
            log_totals = self.own_total(exact=False)[1]
        if not queries.sigma.all():
            return {"denoised": self._denoise_noiseless(queries)}
        both = noise = self._noise(queries)
        if self.s or self.v.any():
            both = add(noise, self._own_tilt(), self.sums.box)
        (top,) = fields.get("top_rows", (0,))
        request = Request(
            "ess" in fields, "entropy" in fields, min(top, self.sums.count), queries.exclude
        )
        found, out = self.sums.average(both, request), {}
        if "log_density" in fields:
            tilt = self.own_total(exact=queries.exclude is not None)[0]

            def log_density() -> Array:
                level = _log_normal(queries, both.anchor) + value_at(tilt, both.anchor)
                return found.log_total - log_totals + level

            out["log_density"] = log_density()
            # As in `_weigh`, but here it is only cancelling that loses digits.
            far = np.abs(found.log_total) > _FAR * np.maximum(np.abs(out["log_density"]), 1)
            if far.any():
                both = add_at(
                    noise, tilt, np.where(far[:, None], found.mean[:, : self.d], both.anchor)
                )
                found = self.sums.average(both, request)
                out["log_density"] = log_density()
        out |= self._denoised_and_score(queries, found, [both], "score" in fields)
        if top:
            out["top_rows"], out["top_log_weights"] = _top_weights(found, top)
        if "entropy" in fields:
            out["entropy"] = np.maximum(found.entropy, 0)
        if "expected" in fields:
            out["expected"] = found.mean[:, -fields["expected"][0] :]
        return out | self._second_moments(both, found, queries.exclude, fields)

    def _second_moments(
        self, exponents: Exponents, found: Averages, exclude: Array | None, fields: Wanted
    ) -> Fields:
        d, out, about_mean = self.d, {}, Request(exclude=exclude, centers=found.mean)
        if "variance" in fields:
            out["variance"] = self.sums.average(exponents, about_mean).mean[:, :d]
        if "covariance" in fields:
            out["covariance"] = self._scatter(exponents, about_mean, d, power=1)
        if "stderr" in fields:
            if self._control:
                scatter = self._scatter(exponents, about_mean, 2 * d, power=2)
                variances = self._control.variances(scatter, exponents.curvature)
            else:
                variances = self.sums.moments(exponents, about_mean, power=2).mean[:, :d]
            out["stderr"] = _stderr(variances, found.ess)
        return out

    def _noise(self, queries: Queries) -> Exponents:
        return noise_exponents(*queries[:3], self.sums.box, self.sums.threads)

    def _log_totals(self, without: Array) -> Array:
        """Give the log total of this model's weights without each of some rows."""
        tilt, log_total = self.own_total(exact=True)
        shares = np.exp(self.sums.exponents_at(tilt, without) - log_total)
        totals = log_total + np.log1p(-np.minimum(shares, 0.75))
        # Subtracting would cancel for a row with most of the weight, and there is only one.
        if (heavy := shares > 0.75).any():
            totals[heavy] = self.sums.moments(tilt, Request(exclude=without[heavy][:1])).log_total
        if (totals == -np.inf).any():
            raise ValueError(
                f"exclude leaves out row {without[heavy][0]}, the only one with weight"
            )
        return totals

    def _denoise_noiseless(self, queries: Queries) -> Array:
        """Denoise queries of which some have σ = 0."""
        noisy, denoised = queries.sigma > 0, np.empty_like(queries.u)
        if noisy.any():
            denoised[noisy] = self.estimate(queries.select(noisy), {"denoised": ()})["denoised"]
        # Any σ finds the nearest sample, and a small one lets the others be skipped.
        exact, reach = queries.select(~noisy), np.frexp(np.ptp(self.sums.box, axis=0).max())[1]
        sharp = exact._replace(sigma=np.ldexp(exact.alpha, max(int(reach) - 20, -300)))
        denoised[~noisy] = self.sums.nearest(self._noise(sharp), exact.exclude)[1]
        return denoised

    def _denoised_and_score(
        self, queries: Queries, found: Averages, terms: list[Exponents], score: bool
    ) -> Fields:
        """Finish averages that were taken under the sum of the exponents ``terms``."""
        denoised = found.mean[..., : self.d]
        if self._control:
            gradient = found.mean[..., self.d : 2 * self.d]
            residual = sum((slope_at(term, denoised) for term in terms), gradient)
            curvature = sum(term.curvature for term in terms)
            denoised = denoised + self._control.correction(residual, np.asarray(curvature))
        out = {"denoised": denoised, "ess": found.ess}
        if score:
            out["score"] = _tweedie(queries, denoised)
        return out

    def prepare_sweep(self, v: Array, s: Array) -> tuple[Array, Any]:
        tilts, alone = self._weigh(v, s, partial(self.sums.average, request=Request(ess=True)))
        return alone.ess, partial(self._sweep, tilts, alone.log_total)

    def _sweep(self, tilts: Exponents, log_totals: Array, queries: Queries) -> Fields:
        noise = self._noise(queries)
        found = self.sums.sweep(noise, tilts)
        by_tilt = Exponents(*(field[:, None] for field in tilts))
        out = self._denoised_and_score(queries, found, [noise, by_tilt], score=True)
        level = _log_normal(queries, noise.anchor)
        return out | {"log_density": found.log_total - log_totals[:, None] + level}

    def _scatter(self, exponents: Exponents, request: Request, k: int, power: int) -> Array:
        """Give the covariance of the first k values, under weights raised to ``power``."""
        rows, columns = np.triu_indices(k)
        upper = self.sums.scatter(exponents, request, k, power).mean
        scatter = np.empty((len(upper), k, k))
        scatter[:, rows, columns] = scatter[:, columns, rows] = upper
        return scatter

    def tilt_moments(self, v: Array, s: Array, covariance: bool = False) -> TiltMoments:
        d, (own, own_total) = self.d, self.own_total(exact=True)
        tilts, found = self._weigh(v, s, self.sums.moments)
        if covariance:
            spread = self._scatter(tilts, Request(centers=found.mean), d, power=1)
            variances = np.einsum("tkk->tk", spread)
        else:
            spread = variances = self.sums.moments(tilts, Request(centers=found.mean)).mean
        mean = found.mean
        if covariance:
            mean = mean[:, :d]

        # δ(x) = v·x − s|x|²/2 is measured from the anchor, so that the divergence does not cancel.
        anchor = tilts.anchor
        delta = tilt_at(anchor, v, s)
        log_ratio = found.log_total - own_total + value_at(own, anchor)
        expected = value_at(delta, mean[:, :d]) - 0.5 * s * variances[:, :d].sum(axis=1)
        log_normalizer = log_ratio - value_at(delta, np.zeros(d))
        kl = np.maximum(expected - log_ratio, 0)
        return TiltMoments(log_normalizer, kl, found.ess, mean, spread)

    def tilt_errors(self, v: Array, s: Array, moments: TiltMoments) -> tuple[Array, Array]:
        tilts = tilt_at(np.ascontiguousarray(moments.mean[:, : self.d]), self.v + v, self.s + s)
        count = tail_length(self.sums.count) + 1
        shapes, batch = np.empty(len(s)), max(1, 16 * self.batch_numbers // count)
        for start in range(0, len(s), batch):
            part = slice(start, start + batch)
            largest = self.sums.largest(select(tilts, part), count)
            shapes[part] = pareto_ks(largest, self.sums.threads)
        variances = self.sums.moments(tilts, Request(centers=moments.mean), power=2).mean
        return shapes, _stderr(variances, moments.ess)

    def with_quantities(self, of: Any) -> "ImportanceBackend":
        model = copy.copy(self)
        model.sums = self.sums.with_quantities(of)
        return model

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.sums.draw(self._own_tilt(), n, rng)

    def untilted_ess(self) -> float:
        flat = tilt_exponents(np.zeros((1, self.d)), np.zeros(1), self.sums.box)
        return float(self.sums.average(flat, Request(ess=True)).ess[0])

    def support(self) -> Array:
        return self.sums.box

    def width(self, fields: Collection[str]) -> int:
        k = 2 * self.d if self._control else self.d
        return k * k if "covariance" in fields or (self._control and "stderr" in fields) else k

    def check_levels(self, sigma: Array, fields: Collection[str]) -> None:
        if list(fields) != ["denoised"] and not sigma.all():
            raise ValueError(
                f"sigma must be positive, because samples have no score or density without noise; "
                f"{first_offender(sigma, sigma == 0)}. Only denoise accepts sigma = 0"
            )

    def describe(self) -> list[str]:
        return [f"samples={self.count}", f"method={self.method!r}", f"dtype={self.dtype}"]


def _tweedie(queries: Queries, denoised: Array) -> Array:
    """Give the score (αF − u)/σ²."""
    score = denoised * queries.alpha[:, None]
    score -= queries.u
    with np.errstate(over="ignore"):  # dividing twice, since σ² may underflow
        score /= queries.sigma[:, None]
        score /= queries.sigma[:, None]
    return score


def _log_normal(queries: Queries, x: Array) -> Array:
    """Give log N(u; αx, σ²I)."""
    u, sigma, alpha, _ = queries
    with np.errstate(over="ignore"):
        z = (u - alpha[:, None] * x) / sigma[:, None]
        squares = np.einsum("mk,mk->m", z, z)
    return -0.5 * squares - u.shape[1] * (np.log(sigma) + 0.5 * math.log(2 * math.pi))


def _top_weights(found: Averages, top: int) -> tuple[Array, Array]:
    """Give the heaviest rows and their normalised log weights, filled up to ``top``."""
    first, log_ess = found.top_logs[:, :1], np.log(np.maximum(found.ess, 1))[:, None]
    # The largest weight is from 1/ESS to its root, which holds where huge exponents have rounded.
    logs = (
        found.top_logs - first + np.clip(first - found.log_total[:, None], -log_ess, -log_ess / 2)
    )
    padding = [(0, 0), (0, top - logs.shape[1])]
    rows = np.pad(found.top_rows, padding, constant_values=-1)
    return rows, np.pad(logs, padding, constant_values=-np.inf)


def _stderr(variances: Array, ess: Array) -> Array:
    """Give √Σr²(x − F)², from variances under the squared weights.

    It falls to 0 just when one sample takes all the weight, so there it is reported as inf.
    """
    return np.where(ess[:, None] < 2, np.inf, np.sqrt(np.maximum(variances, 0) / ess[:, None]))
