"""Scores and densities from a potential."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._kernels.score.records import Exponents
from ..._runtime.memo import Memo
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..._tilts.tilts import Tilts
from ..._validation.checks import first_offender
from ..backend import ERROR_FIELDS, Backend, Fields, Queries, Sweeper, Wanted, Writer
from .distribution import TiltedPotential
from .doubts import gathering
from .normals import Normals
from .refits import Sampler
from .target import BATCH_NUMBERS

# Under these shares of the finest scale, σ/α changes a value or a derivative less than rounding.
_LEAST_NOISE, _LEAST_FOR_DERIVATIVE = 1e-7, 1e-4
# An error is at least the rounding of the denoised point, and of sums as large as its spread.
_ROUNDING, _SUMS_ROUNDING = 1e-15, 1e-12


@dataclass(frozen=True, eq=False)
class PotentialBackend(Backend[TiltedPotential]):
    """The maths of a `PotentialModel`."""

    normals: Normals = field(kw_only=True)
    shared: Memo = field(default_factory=Memo)  # by every tilt and observation

    def calling(self) -> AbstractContextManager[Any]:
        return gathering()

    def width(self, sigma: Array, fields: Collection[str]) -> int:
        wanted = {"score", "derivative"} & set(fields)
        if wanted and not (sigma.all() or self.distribution.target.has_gradient):
            raise ValueError(
                "sigma must be positive, since the score at 0 needs grad_potential; "
                f"{first_offender(sigma, sigma == 0)}"
            )
        return self.d * self.d if {"covariance", "derivative"} & set(fields) else self.d

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        return self._answer(self.distribution, queries, fields)

    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        """Both Jacobians come from Cov[X | u], so they are symmetric."""
        u, sigma, alpha, _ = queries
        sigma = np.maximum(sigma, _LEAST_FOR_DERIVATIVE * self.distribution.guide.finest * alpha)
        found = self._answer(self.distribution, Queries(u, sigma, alpha), ["covariance"])
        sigma, alpha = sigma[:, None], alpha[:, None]
        moved = (found["covariance"] @ vectors[..., None])[..., 0] * (alpha / sigma) / sigma
        return {"denoised": moved, "score": (alpha * moved - vectors) / sigma / sigma}

    def prepare_sweep(self, tilts: Tilts, line: Memo | None) -> tuple[Array, Sweeper]:
        each = [self.distribution.tilted(v, s) for v, s in zip(tilts.v, tilts.s, strict=True)]

        def sweep(queries: Queries, fields: Wanted, write: Writer) -> None:
            for t, source in enumerate(each):
                found = self._answer(source, queries, fields)
                write(slice(t, t + 1), {name: found[name][None] for name in fields})

        return np.full(len(each), np.inf), sweep

    def _answer(self, source: TiltedPotential, queries: Queries, fields: Collection[str]) -> Fields:
        count, d = queries.u.shape
        tails = {"log_density": (), "ess": (), "covariance": (d, d)}
        out = {
            name: np.zeros((count, *tails.get(name, (d,)))) for name in fields if name != "sigma"
        }
        noised, exact = np.flatnonzero(queries.sigma), np.flatnonzero(queries.sigma == 0)
        longest = BATCH_NUMBERS // (d * self.normals.draws)
        work = [(self._noised, noised[part]) for part in even_slices(len(noised), longest)]
        work += [(_noiseless, exact)] * bool(len(exact))
        with gathering() as doubts:
            for answer, rows in work:
                found = answer(source, queries.select(rows), fields)
                doubts.count(found["ess"], found["missed"])
                for name in out.keys() & found.keys():
                    out[name][rows] = found[name]
            if "log_density" in out:
                evidence, mixed = source.integral
                out["log_density"] -= evidence.log
                doubts.unmixed |= not mixed
        return out

    def _noised(self, source: TiltedPotential, queries: Queries, fields: Collection[str]) -> Fields:
        guide, (u, given, alpha) = source.guide, (queries.u, *(a[:, None] for a in queries[1:3]))
        sigma = np.maximum(given, _LEAST_NOISE * guide.finest * alpha)
        # Draws are measured from u/α wherever they stay near it, so that the score does not cancel.
        quiet = sigma < alpha * guide.spread
        anchor = np.where(quiet, u / np.where(alpha > 0, alpha, 1), guide.center)
        miss, gain = np.where(quiet, 0, u - alpha * anchor) / sigma, alpha / sigma
        sampler = Sampler(source.target, guide, source.support, self.normals)
        noise = Exponents(anchor, gain * miss, gain[:, 0] ** 2)
        found = sampler.posteriors(noise, "covariance" in fields or "variance" in fields)
        denoised, variance = anchor + found.mean, np.einsum("mii->mi", found.covariance)
        with np.errstate(divide="ignore"):  # a tilt only moves the query, and lowers its noise
            level = (noise.curvature + source.s) ** -0.5
        missed = source.witnesses.missed(level, self.normals)
        unseen = np.maximum(missed, _SUMS_ROUNDING)[:, None] * np.sqrt(variance)
        stderr = np.hypot(found.stderr, unseen) + _ROUNDING * np.abs(denoised)
        log_noise = -0.5 * np.square(miss).sum(axis=1)
        log_noise -= self.d * np.log(sigma[:, 0] * math.sqrt(2 * math.pi))
        narrowed = np.square(given / sigma)
        score_stderr = np.multiply(stderr, gain / sigma, out=np.zeros(u.shape), where=gain > 0)
        return {
            "denoised": denoised,
            "score": (gain * found.mean - miss) / sigma,
            "log_density": found.log_total + source.target.log_tilt(anchor) + log_noise,
            "ess": found.ess,
            "missed": missed,
            "variance": variance * narrowed,
            "covariance": found.covariance * narrowed[..., None],
        } | dict(zip(ERROR_FIELDS, (stderr, score_stderr), strict=True))


def _noiseless(source: TiltedPotential, queries: Queries, fields: Collection[str]) -> Fields:
    """Answer at σ = 0, where the errors and the spread are 0."""
    alpha, target = queries.alpha[:, None], source.target
    x = queries.u / alpha
    out = {"denoised": x, "ess": np.full(len(x), np.inf), "missed": np.zeros(len(x))}
    values = target.value(x)
    if "score" in fields:
        if (outside := values == np.inf).any():
            raise ValueError(
                "at sigma = 0 there is no score where the potential is +inf, as it is at "
                f"{np.array2string(x[outside.argmax()], precision=4)}"
            )
        out["score"] = -target.gradient(x) / alpha
    return out | {"log_density": -values - x.shape[1] * np.log(queries.alpha)}
