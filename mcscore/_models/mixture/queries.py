"""The closed forms of a Gaussian mixture under noise."""

import math
from collections.abc import Collection

import numpy as np

from ..._kernels.mixture.queries import LEAST_VARIANCE, Components, Job, mixture_sums, workspace
from ..._runtime.memo import Memo
from ..._runtime.threads import run
from ..._runtime.types import Array
from ..._runtime.vector import LANES
from ..._tilts.summary import tilt_ess
from ..._tilts.tilts import Tilts
from ..._validation.checks import first_offender
from ..backend import ERROR_FIELDS, Backend, Fields, Queries, Sweeper, Wanted, Writer
from .distribution import TiltedMixture, normalize

# Up to this σ/α, in units of the mixture's width, the denoiser is found from the score.
_QUIET = 10.0


class MixtureBackend(Backend[TiltedMixture]):
    """The maths of a `GaussianMixture`."""

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        out = self._answer(self.distribution.components, queries)
        if "covariance" in fields or "variance" in fields:
            out |= self._second_moments(queries, out["denoised"], "covariance" in fields)
        return out

    def _answer(self, components: Components, queries: Queries) -> Fields:
        u, sigma, alpha = (np.require(array, float, ["C", "A", "W"]) for array in queries[:3])
        logs, _, variances = components
        quiet = sigma <= alpha * (_QUIET * math.sqrt(variances.max()))
        precisions, heights = np.empty((0, self.d)), logs
        if not (np.ptp(sigma) or np.ptp(alpha)):
            precisions = 1 / np.maximum(alpha[0] ** 2 * variances + sigma[0] ** 2, LEAST_VARIANCE)
            heights = logs + 0.5 * np.log(precisions).sum(axis=1)
        job = Job(
            components,
            self.distribution.rotations.rows,
            u,
            sigma,
            alpha,
            quiet * 1.0,
            precisions,
            heights,
        )
        found, log_density = np.empty(u.shape), np.empty(len(u))

        def task(start: int, stop: int) -> None:
            mixture_sums(job, workspace(self.d), found, log_density, start, stop)

        block_ns = LANES * (0.5 * variances.size + 0.1 * self.distribution.rotations.rows.size)
        run(task, math.ceil(len(u) / LANES), block_ns, self.distribution.threads)
        quiet, sigma, alpha = quiet[:, None], sigma[:, None], alpha[:, None]
        with np.errstate(all="ignore"):  # each form may fail where the other is taken
            denoised = np.where(quiet, (u - sigma * sigma * found) / alpha, found)
            score = np.where(quiet, -found, (alpha * found - u) / sigma / sigma)
        log_density -= 0.5 * self.d * math.log(2 * math.pi)
        exact = {"ess": np.full(len(u), np.inf), **dict.fromkeys(ERROR_FIELDS, np.zeros(u.shape))}
        return {"denoised": denoised, "score": score, "log_density": log_density} | exact

    def _posteriors(self, queries: Queries) -> tuple[Array, Array, Array]:
        """Give each component's share (M, K), and along its axes U's deviation and variance."""
        logs, means, variances = self.distribution.components
        sigma, alpha = queries.sigma[:, None, None], queries.alpha[:, None, None]
        noised = np.maximum(alpha**2 * variances + sigma**2, LEAST_VARIANCE)
        gap = self.distribution.rotations.to_axes(queries.u[:, None]) - alpha * means
        logs = logs - 0.5 * (gap * gap / noised + np.log(noised)).sum(axis=2)
        return np.exp(normalize(logs)[0]), gap, noised

    def derivative(
        self, queries: Queries, denoised: Array, vectors: Array, transposed: bool
    ) -> Fields:
        """Each component's term changes, and so does its share. Both Jacobians are symmetric."""
        (_, means, variances), rotations = self.distribution.components, self.distribution.rotations
        shares, gap, noised = self._posteriors(queries)
        along, gain = rotations.to_axes(vectors[:, None]), queries.alpha[:, None, None] * variances
        rises = -np.einsum("mki,mki->mk", gap / noised, along)
        rises = (rises - np.einsum("mk,mk->m", shares, rises)[:, None])[..., None]
        centered = means + gain * gap / noised - rotations.to_axes(denoised[:, None])
        terms = {"denoised": rises * centered + gain * along / noised}
        terms["score"] = -(rises * gap + along) / noised
        return {
            name: np.einsum("mk,mki->mi", shares, rotations.from_axes(term))
            for name, term in terms.items()
        }

    def _second_moments(self, queries: Queries, denoised: Array, covariance: bool) -> Fields:
        """Add the spread between the components' posteriors to that within them."""
        (_, means, variances), rotations = self.distribution.components, self.distribution.rotations
        sigma, alpha = queries.sigma[:, None, None], queries.alpha[:, None, None]
        shares, gap, noised = self._posteriors(queries)
        offsets = rotations.from_axes(means + alpha * variances / noised * gap) - denoised[:, None]
        within = variances * sigma**2 / noised
        out = {
            "variance": np.einsum("mk,mki->mi", shares, offsets**2 + rotations.diagonals(within))
        }
        if covariance:
            out["covariance"] = self.distribution.covariance(
                shares, offsets, within, np.arange(self.d)
            )
        return out

    def prepare_sweep(self, tilts: Tilts, line: Memo | None) -> tuple[Array, Sweeper]:
        mixture = self.distribution

        def sweep(queries: Queries, fields: Wanted, write: Writer) -> None:
            for t, tilt in enumerate(zip(tilts.v, tilts.s, strict=True)):
                found = self._answer(mixture.further(mixture.components, *tilt)[0], queries)
                write(slice(t, t + 1), {name: found[name][None] for name in fields})

        return tilt_ess(mixture, tilts), sweep

    def width(self, sigma: Array, fields: Collection[str]) -> int:
        variances = self.distribution.base.variances
        if not (sigma.all() or variances.all()):
            raise ValueError(
                "sigma must be positive, because a covariance is singular and has no density "
                f"without noise; {first_offender(sigma, sigma == 0)}"
            )
        if "covariance" in fields:
            return variances.size * self.d
        return variances.size if {"variance", "derivative"} & set(fields) else self.d
