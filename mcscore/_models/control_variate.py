"""∇log p at the samples as a control variate.

Under the weights exp(ℓ), the mean of ∇log p + ∇ℓ is zero if p vanishes at the edge of its
support. What the samples give in its place, times (λI + J)⁻¹ with J = E[∇log p ∇log pᵀ],
estimates the error in their mean. That is exact for a Gaussian p.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.bulk import FAR
from .._sums.protocol import Sums
from .._sums.store import Shard

# Multiply-adds in one matrix product, which Ctrl-C cannot interrupt.
_LONGEST_PRODUCT = 2**33


class GradientControl:
    """J, diagonalised once so that it serves every curvature λ."""

    def __init__(self, information: Array) -> None:
        values, self._axes = np.linalg.eigh(information)
        self._values = np.maximum(values, 0)

    def _gains(self, curvature: Array) -> Array:
        """Give the eigenvalues of (λI + J)⁻¹, with 0 where it is singular."""
        precision = curvature[..., None] + self._values
        singular = precision <= 1e-14 * self._values[-1] + 1e-300
        return 1 / np.where(singular, np.inf, precision)

    def correction(self, residual: Array, curvature: Array) -> Array:
        """Give what to add to the mean, from the mean of ∇log p + ∇ℓ, batch + (d,)."""
        return (residual @ self._axes * self._gains(curvature)) @ self._axes.T

    def derivative(
        self, times: Callable[[Array], Array], vectors: Array, curvature: Array, transposed: bool
    ) -> Array:
        """Multiply vectors (M, d) by the corrected mean's Jacobian in θ, or by its transpose.

        ``times`` multiplies (M, 2d) by the covariance of x and ∇log p. With G = (λI + J)⁻¹, the
        Jacobian is (I − λG)·Cov[x, x] + G·Cov[∇log p, x] + G.
        """
        d, bend = vectors.shape[1], curvature[:, None]
        if transposed:
            gained = self.correction(vectors, curvature)
            return times(np.hstack([vectors - bend * gained, gained]))[:, :d] + gained
        plain, gradient = np.hsplit(times(np.hstack([vectors, np.zeros_like(vectors)])), 2)
        return plain + self.correction(gradient + vectors - bend * plain, curvature)

    def variances(self, scatter: Array, curvature: Array) -> Array:
        """Give the corrected samples' variances, from the scatter (M, 2d, 2d) of x and ∇log p."""
        gains = self._gains(curvature)
        kept = np.where(gains > 0, gains * self._values, 1)  # I − λ(λI + J)⁻¹, without cancelling
        blocks = [(self._axes * factors[:, None]) @ self._axes.T for factors in (kept, gains)]
        mix = np.concatenate(blocks, axis=2)
        return np.einsum("mik,mik->mi", mix @ scatter, mix)


def gradient_control(sums: Sums) -> GradientControl:
    """Measure J, for samples whose other values are their gradients."""
    information, total = sums.reduce(_information, _add_pairs)
    return GradientControl(information / (total or 1))


def _information(shard: Shard) -> tuple[Array, float]:
    """Give Σ w·g·gᵀ and Σ w."""
    store, weights = shard.store, np.exp(shard.weights.logs)
    gradients, center, spreads = (
        store.present(store.others),
        store.center[store.d :],
        store.spreads[store.d :],
    )
    if (
        store.relative_spread[store.d :].min() < 1 / FAR
    ):  # any J is sound, and a fill would swamp it
        weights *= ~((np.abs(gradients - center) > FAR * spreads) & (spreads > 0)).any(axis=1)
    information = np.zeros((shard.store.d,) * 2)
    for part in even_slices(len(weights), _LONGEST_PRODUCT // information.size):
        rooted = gradients[part] * np.sqrt(weights[part, None])
        information += rooted.T @ rooted
    return information, float(weights.sum())


def _add_pairs(pairs: list[tuple[Array, float]]) -> tuple[Any, float]:
    return sum(first for first, _ in pairs), sum(second for _, second in pairs)
