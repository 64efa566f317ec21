"""Draws again for the queries whose weights are uneven, from a Gaussian that is fitted to them."""

from typing import NamedTuple

import numpy as np

from ..._kernels.potential.moments import Moments
from ..._kernels.score.records import Exponents
from ..._runtime.types import Array
from .guide import WIDE_WEIGHTS, Guide
from .normals import Normals
from .proposals import Proposals, posteriors, with_gaussians
from .rounds import Posteriors, Round, draw_round, has_slopes, pooled, regress
from .target import Support, Target

# The most rounds, and the most for a query that is no longer finding more weight.
_ROUNDS, _PATIENT_ROUNDS = 14, 6
# A query draws again under this share of a round. It goes on under the second.
_GOOD, _FAIR = 1 / 3, 1 / 8
# With gradients it also wants this ESS for each slope.
_FOR_EACH_SLOPE = 3
# A round is progress if it raises the weights' power by this factor, or their log total by 1.
_PROGRESS = 1.3
# Under this power, the draws are so far off that only their gradients can place the target.
_ASTRAY = 0.3
# Under this share of every deviation, σ/α is low. A query by a wall then multiplies its ESS.
_QUIET, _BY_A_WALL = 0.4, 2.5
# A wall is looked for this many deviations out, along each coordinate.
_PROBED = 3.5
# Weights are nearly even from this share of the draws.
_EVEN = 0.95


class Sampler(NamedTuple):
    """Finds the distribution of X given each query."""

    target: Target
    guide: Guide
    support: Support
    normals: Normals
    rounds: int = _ROUNDS

    @property
    def draws(self) -> int:
        return self.normals.draws

    def posteriors(self, noise: Exponents, covariance: bool) -> Posteriors:
        """Pool each query's rounds. Its covariance is rough unless that is asked for."""
        target, threads, n = self.target, self.guide.whole.threads, self.draws
        slope = noise.slope + (target.v - target.s * noise.anchor)
        exponents = Exponents(noise.anchor, slope, noise.curvature + target.s)
        first, chances = posteriors(self.guide, noise)
        mixtures = first.mixtures(n)
        drawn = draw_round(target, mixtures, self.normals.of_round(1), exponents, threads)
        found = drawn.moments(threads)
        if self.support.walled:
            drawn.walled[:] |= self._probe(found, noise.anchor)
        smooth = drawn.smooth
        goal = np.maximum(_FAIR * n, smooth * min(_FOR_EACH_SLOPE * len(target.v), 0.9 * n))
        poor = found.ess < np.maximum(goal, _GOOD * n)
        # A wall undoes both the regression and the pairs, and low noise magnifies that.
        quiet = noise.curvature * self.guide.spread.min() ** 2 > _QUIET**-2
        goal = np.where(quiet & drawn.walled, np.maximum(goal, _BY_A_WALL * found.ess), goal)
        rows = np.flatnonzero(poor := poor | (found.ess < goal))
        if len(rows) and self.rounds > 1:
            self._improve(found, smooth, goal, rows, first, drawn.select(rows))
        out = regress(found, smooth, len(target.v), n)
        # A mode too unlikely for any draws is missed, and no spread among them shows that.
        missed = chances * (mixtures.counts == 0) * ~poor[:, None]
        out.stderr[:] += (missed[:, None] @ np.abs(first.centers() - out.mean[:, None]))[:, 0]
        if self.support.walled:  # a wall just past the last draw moves the mean by about this
            out.stderr[:] += 3 * np.sqrt(np.einsum("mii->mi", out.covariance)) / n
        if covariance and (even := ~smooth & ~poor & (found.ess > _EVEN * n)).any():
            # With nearly even weights, the draws' own sampling error is most of the error.
            shares = mixtures.counts[even] / n
            known = first.select(even).covariances(shares)
            out.covariance[even] += known - drawn.select(even).unweighted(n, threads)
        return out

    def _probe(self, found: Moments, anchor: Array) -> Array:
        """Say where a wall is near. A guide that fits one well may have no draws beyond it."""
        d = anchor.shape[1]
        covariance = found.covariance[:, :d, :d]
        steps = _PROBED * covariance / np.sqrt(np.einsum("mii->mi", covariance) + 1e-300)[..., None]
        points = (anchor + found.mean[:, :d])[:, None] + np.hstack([steps, -steps])
        values = self.target.potential.value(points.reshape(-1, d))
        return (values == np.inf).reshape(len(anchor), -1).any(axis=1)

    def _improve(
        self,
        found: Moments,
        smooth: Array,
        goal: Array,
        rows: Array,
        first: Proposals,
        drawn: Round,
    ) -> None:
        """Add rounds to the ``rows`` of ``found`` and ``smooth``, until they reach their goals."""
        threads, some = self.guide.whole.threads, first.select(rows)
        shares = some.shares + 1e-100
        shares[:, : -len(WIDE_WEIGHTS)] *= 1e200  # so the wide components count only if alone
        shapes = some.covariances(shares / shares.sum(axis=1)[:, None])
        powers = self._powers(drawn)
        for count in range(2, self.rounds + 1):
            normals = self.normals.of_round(count)
            means, roots = self._gaussians(drawn, powers, shapes)
            mixtures = with_gaussians(first.select(rows), means, roots).mixtures(self.draws)
            drawn = draw_round(self.target, mixtures, normals, drawn.exponents, threads)
            old, new = Moments(*(field[rows] for field in found)), drawn.moments(threads)
            both, share = pooled(old, new)
            for field, values in zip(found, both, strict=True):
                field[rows] = values
            smooth[rows] = (smooth[rows] | (share > 1 - 1e-9)) & drawn.smooth
            before, powers = powers, self._powers(drawn)
            moving = (powers > _PROGRESS * before) | (new.log_total > old.log_total + 1)
            going = (both.ess < goal[rows]) & (moving | (count < _PATIENT_ROUNDS))
            if not going.any():
                return
            rows, drawn, powers = rows[going], drawn.select(going), powers[going]
            shapes = (roots @ roots.swapaxes(1, 2))[going]

    def _powers(self, drawn: Round) -> Array:
        """Find powers, up to 1, at which the weights rest on enough draws for a fit."""
        d, inside = len(self.target.v), (drawn.logs > -np.inf).sum(axis=1)
        enough = np.minimum(max(_FAIR * self.draws, 3 * d), inside / 2)
        logs = drawn.logs - drawn.logs.max(axis=1, initial=-1e300)[:, None]

        def suffices(log_powers: Array) -> Array:
            weights = np.exp(np.maximum(np.exp(log_powers)[:, None] * logs, -100))
            return weights.sum(axis=1) ** 2 >= enough * np.einsum("mi,mi->m", weights, weights)

        # Bisection on asinh(−log power), which is fine near 1 and reaches any size.
        low, high = np.zeros(len(logs)), np.where(suffices(np.zeros(len(logs))), 0, 7.0)
        for _ in range(8 if high.any() else 0):
            middle = (low + high) / 2
            fits = suffices(-np.sinh(middle))
            low, high = np.where(fits, low, middle), np.where(fits, middle, high)
        return np.exp(-np.sinh(high))

    def _gaussians(self, drawn: Round, powers: Array, shapes: Array) -> tuple[Array, Array]:
        """Fit means and triangular roots to tempered weights, near the last ``shapes``."""
        d, threads = len(self.target.v), self.guide.whole.threads
        found = drawn._replace(logs=drawn.logs * powers[:, None]).moments(threads)
        # A covariance has d²/2 numbers to find, so with few draws it stays near the last.
        kept = (d * d / (d * d + 2 * np.maximum(found.ess - 1, 0)))[:, None, None]
        means = found.mean[:, :d].copy()
        roots = _roots(kept * shapes + (1 - kept) * found.covariance[:, :d, :d])
        if (
            rows := has_slopes(found, drawn.smooth) & (powers < _ASTRAY) & (found.ess > 2 * d)
        ).any():
            means[rows], roots[rows] = _newton(Moments(*(field[rows] for field in found)))
        for row in np.flatnonzero(found.ess == 0):  # every draw was outside the support
            anchor, slope, curvature = (field[row] for field in drawn.exponents)
            gaps = self.support.points - anchor
            means[row] = gaps[(gaps * (slope - curvature / 2 * gaps)).sum(axis=1).argmax()]
        return means, roots


def _newton(found: Moments) -> tuple[Array, Array]:
    """Give the Gaussians whose gradients are nearest the draws', which is exact for a Gaussian.

    The covariance is the geometric mean of Cov(x) and Cov(h)⁻¹, so it is always positive.
    """
    d = found.mean.shape[1] // 2
    roots = _roots(found.covariance[:, :d, :d])
    values, axes = np.linalg.eigh(roots.swapaxes(1, 2) @ found.covariance[:, d:, d:] @ roots)
    roots = roots @ axes * np.maximum(values, 1e-14 * values[:, -1:])[:, None] ** -0.25
    covariance = roots @ roots.swapaxes(1, 2)
    return found.mean[:, :d] + (covariance @ found.mean[:, d:, None])[..., 0], _roots(covariance)


def _roots(covariance: Array) -> Array:
    """Give Cholesky factors, which rounding cannot spoil."""
    d = covariance.shape[1]
    return np.linalg.cholesky(covariance * (1 + 1e-13 * d * np.eye(d)) + 1e-280 * np.eye(d))
