"""Scores and tilts by self-normalised importance sampling, over any `Sums`."""

import copy
import math
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.types import Array
from .._sums.exponents import (
    add,
    add_at,
    noise_exponents,
    slope_at,
    value_at,
)
from .._sums.local import LocalSums
from .._sums.protocol import Request, Sums
from .._sums.routes.choice import Settings
from .._sums.routes.tasks import FEWEST_IN_LANES
from .._tilts.errors import Weighing, standard_errors
from .._tilts.observation import Observation
from .._tilts.summary import Tilts
from .._tilts.weighted import FAR, WeightedSamples
from .._validation.checks import first_offender
from .backend import Backend, Fields, Queries, Wanted
from .control_variate import GradientControl
from .shortcut import MOST_NUMBERS, Shortcut


class ImportanceBackend(WeightedSamples, Backend):
    """The maths that `ScoreEstimator` and `ShardedEstimator` share."""

    def __init__(
        self,
        sums: Sums,
        shape: tuple[int, ...],
        settings: Settings,
        control: GradientControl | None,
    ) -> None:
        super().__init__(sums, shape)
        self.count, self.dtype, self._control = shape[0], settings.problem.dtype, control
        self.method, self._gradients = settings.method.name, control is not None

    def with_quantities(self, of: Any) -> "ImportanceBackend":
        return self._on(self.sums.with_quantities(of))

    def with_ratios(self, log_ratio: Any, scores: bool) -> "ImportanceBackend":
        if scores:
            self._check_no_gradients("log_ratio")
        return self._on(self.sums.with_ratios(log_ratio.T))

    def reweighted(self, log_ratio: Any) -> "ImportanceBackend":
        self._check_no_gradients("reweight")
        return self.with_change(log_ratio)

    def observed(self, observation: Observation) -> "ImportanceBackend":
        self._check_no_gradients("observe")
        return self.with_change(observation.log_likelihood)

    def uncorrected(self) -> "ImportanceBackend":
        backend = copy.copy(self)
        backend._control = None
        return backend

    def _on(self, sums: Sums) -> "ImportanceBackend":
        backend = copy.copy(self)
        backend.sums = sums
        return backend

    def _check_no_gradients(self, name: str) -> None:
        if self._control:
            raise ValueError(
                f"{name} changes the weights, which makes grad_log_p wrong; leave that out"
            )

    def _own_tilt(self) -> Exponents:
        return self._memo.once("tilt", lambda: self.exponents(self.linear()))

    def answer_at_once(self, u: Array, sigma: Any, alpha: Any, fields: Wanted) -> Fields | None:
        sums = self.sums
        if (
            not isinstance(sums, LocalSums)
            or sums.store.k > self.d
            or sums.count * self.d > MOST_NUMBERS
        ):
            return None
        if u.size >= FEWEST_IN_LANES * self.d:
            return None
        return self._memo.once(Shortcut, self._shortcut).answer(u, sigma, alpha, fields)

    def _shortcut(self) -> Shortcut:
        assert isinstance(self.sums, LocalSums)
        tilt, log_total = self.own_total(exact=True)
        return Shortcut(self.sums, tilt, float(log_total[0]), self.event_shape, self.dtype)

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        if queries.exclude is not None:
            log_totals = self._log_totals(queries.exclude)  # which also checks that some are left
        elif "log_density" in fields:
            log_totals = self.own_total(exact=False)[1]
        if not queries.sigma.all():
            return {"denoised": self._denoise_noiseless(queries)}
        noise = self._noise(queries)
        both = self._tilt(noise)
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
            # As in `weigh`, but here it is only cancelling that loses digits.
            far = np.abs(found.log_total) > FAR * np.maximum(np.abs(out["log_density"]), 1)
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
            out["covariance"] = self.scatter(exponents, about_mean, np.arange(d), power=1)
        if "stderr" in fields:
            if self._control:
                scatter = self.scatter(exponents, about_mean, np.arange(2 * d), power=2)
                variances = self._control.variances(scatter, exponents.curvature)
            else:
                variances = self.sums.moments(exponents, about_mean, power=2).mean[:, :d]
            out["stderr"] = standard_errors(variances / found.ess[:, None], found.ess)
        return out

    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        change, noisy = np.zeros_like(vectors), queries.sigma > 0  # a nearest sample stays put
        if noisy.any():
            exponents = self._tilt(self._noise(queries.select(noisy)))
            change[noisy] = self._by_slope(exponents, denoised[noisy], vectors[noisy], transposed)
        sigma, alpha = queries.sigma[:, None], queries.alpha[:, None]
        change[noisy] = (change * alpha / sigma / sigma)[noisy]
        return {"denoised": change, "score": (alpha * change - vectors) / sigma / sigma}

    def _by_slope(
        self, exponents: Exponents, denoised: Array, vectors: Array, transposed: bool
    ) -> Array:
        """Multiply by the denoised point's Jacobian in θ, which for a plain mean is Cov[X | u]."""

        def covariance_times(centers: Array, directions: Array) -> Array:
            return self.sums.average(
                exponents, Request(centers=centers, directions=directions)
            ).mean

        if not self._gradients:
            return covariance_times(denoised, vectors)
        times = partial(covariance_times, self.sums.average(exponents, Request()).mean)
        if self._control is None:
            return times(np.hstack([vectors, np.zeros_like(vectors)]))[:, : self.d]
        return self._control.derivative(times, vectors, exponents.curvature, transposed)

    def _tilt(self, noise: Exponents) -> Exponents:
        return add(noise, self._own_tilt(), self.sums.box) if self.s or self.v.any() else noise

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

    def prepare_sweep(self, tilts: Tilts) -> tuple[Array, Any]:
        weighing = self.weigh(tilts, exact=False)
        return weighing.found.ess, partial(self._sweep, weighing)

    def _sweep(self, weighing: Weighing, queries: Queries) -> Fields:
        noise = self._noise(queries)
        tilts = weighing.exponents
        log_totals = weighing.found.log_total
        found = self.sums.sweep(noise, tilts, weighing.ratios)
        by_tilt = Exponents(*(field[:, None] for field in tilts))
        out = self._denoised_and_score(queries, found, [noise, by_tilt], score=True)
        level = _log_normal(queries, noise.anchor)
        return out | {"log_density": found.log_total - log_totals[:, None] + level}

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.sums.draw(self._own_tilt(), n, rng)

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
