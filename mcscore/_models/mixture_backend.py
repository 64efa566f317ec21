"""The closed forms of a Gaussian mixture under noise and tilts."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._tilts.observation import Observation
from .._tilts.summary import TiltMoments, Tilts
from .backend import ESTIMATE_FIELDS, Backend, Fields, Queries, Wanted

# Enough to find a quantile to rounding, even between components that are far apart.
_HALVINGS = 70


class _Components(NamedTuple):
    """A tilted mixture, each component in its own principal axes, which tilting keeps."""

    log_weights: Array  # (K,), normalised
    means: Array  # (K, d)
    variances: Array  # (K, d)


class MixtureBackend(Backend):
    """Components given by their log weights, means, principal variances and principal axes."""

    def __init__(self, log_weights: Array, means: Array, variances: Array, axes: Array) -> None:
        super().__init__(means.shape[1:])
        self._axes = axes
        self._base = _Components(_normalize(log_weights)[0], self._to_axes(means), variances)

    def _to_axes(self, x: Array) -> Array:
        """Turn (..., K, d) into each component's principal axes."""
        return np.einsum("...ki,kij->...kj", x, self._axes)

    def _from_axes(self, x: Array) -> Array:
        return np.einsum("...kj,kij->...ki", x, self._axes)

    def _tilted(self, start: _Components, v: Array, s: float) -> tuple[_Components, float]:
        """Tilt each component by completing the square. Also give the log normaliser."""
        logs, means, variances = start
        v = v @ self._axes
        slope, narrowed = v - s * means, variances / (1 + s * variances)
        gain = means * (v - 0.5 * s * means) + 0.5 * (narrowed * slope**2 - np.log1p(s * variances))
        logs, log_normalizer = _normalize(logs + gain.sum(axis=1))
        return _Components(logs, means + narrowed * slope, narrowed), float(log_normalizer)

    def _components(self) -> _Components:
        return self._memo.once("components", lambda: self._tilted(self._base, self.v, self.s)[0])

    def estimate(self, queries: Queries, fields: Wanted) -> Fields:
        return self._posterior(self._components(), queries, fields)

    def _posterior(
        self, components: _Components, queries: Queries, fields: Collection[str]
    ) -> Fields:
        logs, means, variances = components
        sigma, alpha = queries.sigma[:, None, None], queries.alpha[:, None, None]
        noised = alpha**2 * variances + sigma**2
        gap = (queries.u @ self._axes).swapaxes(0, 1) - alpha * means
        pull = gap / noised
        logs, log_density = _normalize(
            logs - 0.5 * (gap * pull + np.log(2 * math.pi * noised)).sum(axis=2)
        )
        shares = np.exp(logs)
        centers = self._from_axes(means + alpha * variances * pull)
        denoised = np.einsum("mk,mki->mi", shares, centers)
        out = {
            "denoised": denoised,
            "score": -np.einsum("mk,mki->mi", shares, self._from_axes(pull)),
            "log_density": log_density,
            "ess": np.full(len(shares), np.inf),
            "stderr": np.zeros_like(denoised),
        }
        if "covariance" in fields or "variance" in fields:
            offsets, within = centers - denoised[:, None], variances * sigma**2 / noised
            along = np.einsum("mkj,kij->mki", within, self._axes**2)
            out["variance"] = np.einsum("mk,mki->mi", shares, offsets**2 + along)
            if "covariance" in fields:
                out["covariance"] = self._covariance(shares, offsets, within)
        return out

    def _covariance(self, shares: Array, offsets: Array, variances: Array) -> Array:
        """Add the covariance between components to that within them."""
        between = np.einsum("...k,...ki,...kj->...ij", shares, offsets, offsets)
        scaled = self._axes * (shares[..., None] * variances)[..., None, :]
        return between + (scaled @ self._axes.swapaxes(1, 2)).sum(axis=-3)

    def prepare_sweep(self, tilts: Tilts) -> tuple[Array, Any]:
        v, s, _ = tilts
        tilted = [self._tilted(self._components(), *tilt)[0] for tilt in zip(v, s, strict=True)]

        def sweep(queries: Queries) -> Fields:
            rows = [self._posterior(components, queries, ()) for components in tilted]
            return {name: np.array([row[name] for row in rows]) for name in ESTIMATE_FIELDS}

        return np.full(len(s), np.inf), sweep

    def moments(self, v: Array | float = 0, covariance: bool = False) -> TiltMoments:
        tilted, kl, _ = self._divergence(np.zeros(self.d) + v, 0)
        shares, centers = np.exp(tilted.log_weights), self._from_axes(tilted.means)
        spread = self._covariance(shares, centers - shares @ centers, tilted.variances)
        return TiltMoments(
            kl, np.inf, shares @ centers, spread if covariance else spread.diagonal()
        )

    def _divergence(self, v: Array, s: float) -> tuple[_Components, float, float]:
        """Add a tilt, and give its KL divergence and log normaliser too."""
        tilted, log_normalizer = self._tilted(self._components(), v, s)
        logs, means, variances = tilted
        gains = (means * (v @ self._axes - 0.5 * s * means) - 0.5 * s * variances).sum(axis=1)
        return tilted, max(np.exp(logs) @ gains - log_normalizer, 0), log_normalizer

    def describe_tilts(self, tilts: Tilts, last: int | None, levels: Array) -> dict[str, Array]:
        rows = []
        for v, s in zip(tilts.v, tilts.s, strict=True):
            (logs, means, variances), kl, log_normalizer = self._divergence(v, s)
            shares, centers = np.exp(logs), self._from_axes(means)
            along, mean = np.einsum("kj,kij->ki", variances, self._axes**2), shares @ centers
            std = np.sqrt(shares @ (along + (centers - mean) ** 2))
            rows.append(
                (log_normalizer, kl, mean, std, _quantiles(shares, centers, along**0.5, levels))
            )
        names = "log_normalizer", "kl", "mean", "std", "quantiles"
        out = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        out |= {"ess": np.full(len(rows), np.inf), "pareto_k": np.full(len(rows), -np.inf)}
        out |= {"stderr": np.zeros_like(out["mean"]), "trusted": np.ones(out["mean"].shape, bool)}
        return out | {"quantile_stderr": np.zeros_like(out["quantiles"])}

    def observed(self, observation: Observation) -> "MixtureBackend":
        """Work on square roots of the covariances, which stay accurate however small the noise."""
        logs, means, variances = self._base
        centers, roots = self._from_axes(means), self._axes * np.sqrt(variances)[:, None]
        left, gains, right = np.linalg.svd(observation.read(roots.swapaxes(1, 2)))
        misses = np.einsum(
            "kij,kj->ki", right, observation.y / observation.noise - observation.read(centers)
        )
        rank, roots = gains.shape[1], roots @ left
        spreads = np.ones(misses.shape)
        spreads[:, :rank] = np.hypot(1, gains)
        logs = logs - (0.5 * (misses / spreads) ** 2 + np.log(spreads)).sum(axis=1)
        roots[..., :rank] /= spreads[:, None, :rank]
        moves = gains * (misses / spreads)[:, :rank]
        centers = centers + np.einsum("kij,kj->ki", roots[..., :rank], moves)
        axes, deviations, _ = np.linalg.svd(roots)
        return MixtureBackend(logs, centers, deviations**2, axes).tilted(self.v, self.s)

    def parameters(self, columns: list[int]) -> tuple[Array, Array, Array]:
        """Give the means, covariances and weights of some coordinates."""
        logs, means, variances = self._components()
        axes = self._axes[:, columns]
        covariances = (axes * variances[:, None]) @ axes.swapaxes(1, 2)
        return self._from_axes(means)[:, columns], covariances, np.exp(logs)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        logs, means, variances = self._components()
        chosen = rng.choice(len(logs), n, p=np.exp(logs))
        points = rng.standard_normal((n, self.d))
        for k, axes in enumerate(self._axes):
            points[chosen == k] = (means[k] + np.sqrt(variances[k]) * points[chosen == k]) @ axes.T
        return points

    def untilted_ess(self) -> float:
        return np.inf

    def support(self) -> Array:
        return np.outer([-np.inf, np.inf], np.ones(self.d))

    def width(self, fields: Collection[str]) -> int:
        return self._base.means.size * (self.d if "covariance" in fields else 1)

    def check_levels(self, sigma: Array, fields: Collection[str]) -> None:
        """Accept every level: a mixture has a density without noise."""

    def describe(self) -> list[str]:
        return [f"components={len(self._axes)}"]


def _quantiles(shares: Array, centers: Array, deviations: Array, levels: Array) -> Array:
    """Give each coordinate's quantiles (Q, d), by bisection between those of the components."""
    if not len(levels):
        return np.empty((0, centers.shape[1]))
    from scipy.special import ndtr, ndtri

    # Upper quantiles are lower ones of the mirror image, where the tail does not round to 1.
    signs, tails = (
        np.where(levels > 0.5, -1, 1)[:, None, None],
        np.minimum(levels, 1 - levels)[:, None],
    )
    centers = signs * centers
    each = centers + ndtri(np.maximum(tails, 1e-300))[:, None] * deviations
    low, high = each.min(axis=1), each.max(axis=1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        reached = shares @ ndtr((middle[:, None] - centers) / deviations) >= tails
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return signs[:, 0] * np.where(tails > 0, high, -np.inf)


def _normalize(logs: Array) -> tuple[Array, Array]:
    """Normalise log weights along the last axis. Also give their log total."""
    # SciPy's log-sum-exp costs over 100 µs a call, and this runs for each tilt.
    top = logs.max(axis=-1, keepdims=True)
    rest = np.log(np.exp(logs - top).sum(axis=-1, keepdims=True))
    return logs - top - rest, (top + rest)[..., 0]
