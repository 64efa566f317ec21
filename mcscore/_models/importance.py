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
    noise_exponents,
    select,
    slope_at,
    tilt_at,
    tilt_exponents,
    value_at,
)
from .._sums.protocol import Sums
from .._tilts.pareto import pareto_ks, tail_length
from .._validation.checks import first_offender
from .batches import Fields
from .control_variate import GradientControl
from .model import Queries, ScoreModel, TiltMoments

# The size of a log total from which its rounding is worth a second pass.
_FAR = 1e4


class SampleModel(ScoreModel):
    """The maths that `ScoreEstimator` and `ShardedEstimator` share."""

    def __init__(
        self,
        sums: Sums,
        shape: tuple[int, ...],
        dtype: np.dtype,
        method: str,
        control: GradientControl | None,
    ) -> None:
        super().__init__(shape[1:], dtype)
        self._sums, self._count, self._method, self._control = sums, shape[0], method, control

    @property
    def method(self) -> str:
        """``"dense"`` or ``"tree"``."""
        return self._method

    def _tilts(self, v: Array, s: Array) -> Exponents:
        return tilt_exponents(self._v + v, self._s + s, self._sums.box)

    def _own_tilt(self) -> Exponents:
        if "tilt" not in self._memo:
            self._memo["tilt"] = self._tilts(np.zeros((1, self._d)), np.zeros(1))
        return self._memo["tilt"]

    def _weigh(
        self, v: Array, s: Array, average: Callable[[Exponents], Averages]
    ) -> tuple[Exponents, Averages]:
        """Give the tilts, anchored near their weight, and their averages."""
        tilts = self._tilts(v, s)
        found = average(tilts)
        # An outlier can put the box's peak so far from the weight that logarithms lose digits.
        if (far := np.abs(found.log_total) > _FAR).any():
            anchor = np.where(far[:, None], found.mean[:, : self._d], tilts.anchor)
            tilts = tilt_at(anchor, self._v + v, self._s + s)
            found = average(tilts)
        return tilts, found

    def _own_total(self, exact: bool) -> tuple[Exponents, Array]:
        """Give this model's tilt and its log total, in float64 if ``exact``."""
        if (key := f"total {exact}") not in self._memo:
            average = self._sums.moments if exact else partial(self._sums.average, ess=False)
            tilt, found = self._weigh(np.zeros((1, self._d)), np.zeros(1), average)
            self._memo[key] = tilt, found.log_total
        return self._memo[key]

    def _estimate(self, queries: Queries, fields: Collection[str]) -> Fields:
        if not queries.sigma.all():
            return {"denoised": self._denoise_noiseless(queries)}
        tilt, box = self._own_tilt(), self._sums.box
        noise = noise_exponents(*queries, box)
        both = add(noise, tilt, box) if self._s or self._v.any() else noise
        found = self._sums.average(both, ess="ess" in fields)
        out = self._denoised_and_score(queries, found, [both], "score" in fields)
        if "log_density" in fields:
            tilt, log_total = self._own_total(exact=False)
            level = _log_normal(queries, both.anchor) + value_at(tilt, both.anchor)
            out["log_density"] = found.log_total - log_total + level
        if "covariance" in fields:
            out["covariance"] = self._scatter(both, found.mean, self._d, power=1)
        if "stderr" in fields and self._control:
            scatter = self._scatter(both, found.mean, 2 * self._d, power=2)
            out["stderr"] = _stderr(self._control.variances(scatter, both.curvature), found.ess)
        elif "stderr" in fields:
            out["stderr"] = _stderr(self._variances(both, found.mean, power=2), found.ess)
        return out

    def _denoise_noiseless(self, queries: Queries) -> Array:
        """Denoise queries of which some have σ = 0."""
        noisy, denoised = queries.sigma > 0, np.empty_like(queries.u)
        if noisy.any():
            some = Queries(*(field[noisy] for field in queries))
            denoised[noisy] = self._estimate(some, ["denoised"])["denoised"]
        u, alpha = queries.u[~noisy], queries.alpha[~noisy]
        denoised[~noisy] = self._sums.nearest(noise_exponents(u, alpha, alpha, self._sums.box))[1]
        return denoised

    def _denoised_and_score(
        self, queries: Queries, found: Averages, terms: list[Exponents], score: bool
    ) -> Fields:
        """Finish averages that were taken under the sum of the exponents ``terms``."""
        denoised = found.mean[..., : self._d]
        if self._control:
            residual = sum((slope_at(term, denoised) for term in terms), found.mean[..., self._d :])
            curvature = sum(term.curvature for term in terms)
            denoised = denoised + self._control.correction(residual, np.asarray(curvature))
        out = {"denoised": denoised, "ess": found.ess}
        if score:
            out["score"] = _tweedie(queries, denoised)
        return out

    def _prepare_sweep(self, v: Array, s: Array) -> tuple[Array, Any]:
        tilts, alone = self._weigh(v, s, partial(self._sums.average, ess=True))
        return alone.ess, partial(self._sweep, tilts, alone.log_total)

    def _sweep(self, tilts: Exponents, log_totals: Array, queries: Queries) -> Fields:
        noise = noise_exponents(*queries, self._sums.box)
        found = self._sums.sweep(noise, tilts)
        by_tilt = Exponents(*(field[:, None] for field in tilts))
        out = self._denoised_and_score(queries, found, [noise, by_tilt], score=True)
        level = _log_normal(queries, noise.anchor)
        return out | {"log_density": found.log_total - log_totals[:, None] + level}

    def _variances(self, exponents: Exponents, means: Array, power: int) -> Array:
        pairs = np.arange(means.shape[1])[:, None].repeat(2, axis=1)
        return self._sums.moments(exponents, means, pairs, power).mean

    def _scatter(self, exponents: Exponents, means: Array, k: int, power: int) -> Array:
        """Give the covariance of the first k values, under weights raised to ``power``."""
        rows, columns = np.triu_indices(k)
        upper = self._sums.moments(exponents, means, np.column_stack([rows, columns]), power).mean
        scatter = np.empty((len(upper), k, k))
        scatter[:, rows, columns] = scatter[:, columns, rows] = upper
        return scatter

    def _tilt_moments(self, v: Array, s: Array, covariance: bool = False) -> TiltMoments:
        d, (own, own_total) = self._d, self._own_total(exact=True)
        tilts, found = self._weigh(v, s, self._sums.moments)
        if covariance:
            spread = self._scatter(tilts, found.mean, d, power=1)
            variances = np.einsum("tkk->tk", spread)
        else:
            spread = variances = self._variances(tilts, found.mean, power=1)
        mean = found.mean
        if self._control or covariance:
            mean, spread = mean[:, :d], spread[:, :d]

        # δ(x) = v·x − s|x|²/2 is measured from the anchor, so that the divergence does not cancel.
        anchor = tilts.anchor
        delta = tilt_at(anchor, v, s)
        log_ratio = found.log_total - own_total + value_at(own, anchor)
        expected = value_at(delta, mean[:, :d]) - 0.5 * s * variances[:, :d].sum(axis=1)
        log_normalizer = log_ratio - value_at(delta, np.zeros(d))
        kl = np.maximum(expected - log_ratio, 0)
        return TiltMoments(log_normalizer, kl, found.ess, mean, spread)

    def _tilt_errors(self, v: Array, s: Array, moments: TiltMoments) -> tuple[Array, Array]:
        tilts = tilt_at(np.ascontiguousarray(moments.mean[:, : self._d]), self._v + v, self._s + s)
        count = tail_length(self._sums.count) + 1
        shapes, batch = np.empty(len(s)), max(1, 16 * self._batch_numbers // count)
        for start in range(0, len(s), batch):
            part = slice(start, start + batch)
            largest = self._sums.largest(select(tilts, part), count)
            shapes[part] = pareto_ks(largest, self._sums.threads)
        variances = self._variances(tilts, moments.mean, power=2)
        return shapes, _stderr(variances, moments.ess)

    def _with_quantities(self, of: Any) -> "SampleModel":
        model = copy.copy(self)
        model._sums, model._control = self._sums.with_quantities(of), None
        return model

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self._sums.draw(self._own_tilt(), n, rng)

    def _untilted_ess(self) -> float:
        flat = tilt_exponents(np.zeros((1, self._d)), np.zeros(1), self._sums.box)
        return float(self._sums.average(flat, ess=True).ess[0])

    def _support(self) -> Array:
        return self._sums.box

    def _width(self, fields: Collection[str]) -> int:
        k = 2 * self._d if self._control else self._d
        return k * k if "covariance" in fields or (self._control and "stderr" in fields) else k

    def _check_levels(self, sigma: Array, fields: Collection[str]) -> None:
        if list(fields) != ["denoised"] and not sigma.all():
            raise ValueError(
                f"sigma must be positive, because samples have no score or density without noise; "
                f"{first_offender(sigma, sigma == 0)}. Only denoise accepts sigma = 0"
            )

    def _describe(self) -> list[str]:
        return [f"samples={self._count}", f"method={self._method!r}", f"dtype={self._dtype}"]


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
    u, sigma, alpha = queries
    with np.errstate(over="ignore"):
        z = (u - alpha[:, None] * x) / sigma[:, None]
        squares = np.einsum("mk,mk->m", z, z)
    return -0.5 * squares - u.shape[1] * (np.log(sigma) + 0.5 * math.log(2 * math.pi))


def _stderr(variances: Array, ess: Array) -> Array:
    """Give √Σr²(x − F)², from variances under the squared weights.

    It falls to 0 just when one sample takes all the weight, so there it is reported as inf.
    """
    return np.where(ess[:, None] < 2, np.inf, np.sqrt(np.maximum(variances, 0) / ess[:, None]))
