"""How much particles remember of where they were.

A crowd of particles can stop changing on average long before it is right, as in a funnel. Each
particle's own correlation with its past does not die away until then.
"""

import math

import numpy as np

from ..._runtime.types import Array
from .path import Particles

# Marks are cut off at these quantiles, so that even a Cauchy target has correlations.
_TAIL = 0.01
# Standard errors that a correlation or a change in a mean must pass, to count.
_NOISE = 3.5
# Particles that may pass the outermost. If they are settled, each one more is half as likely.
_PIONEERS = 15


class Memory:
    """Marks each particle by its place, and distance from the middle, in each coordinate and V.

    With ``tails``, it also marks those beyond each of the outer quantiles.
    """

    def __init__(self, particles: Particles, tails: bool = False) -> None:
        columns = np.sort(np.vstack([particles.x.T, particles.potential]))
        places = (np.array([_TAIL, 0.5, 1 - _TAIL]) * columns.shape[1]).astype(int)
        low, self._middle, high = columns[:, places].T
        # A potential that is flat but for rounding must not be remembered.
        self._varies = np.ones(len(low), bool)
        self._varies[-1] = high[-1] - low[-1] > 1e-12 * abs(self._middle[-1])
        self._low, self._high, self._tails = low, high, tails
        self._least, self._most = columns[:, [0, -1]].T
        self._then, self._means, self._spreads = self._marks(particles)
        self.noise = _NOISE / math.sqrt(len(particles.x))

    def correlations(self, particles: Particles) -> Array:
        """Give each coordinate's largest correlation with its past, and last V's."""
        now, _, spreads = self._marks(particles)
        products = np.einsum("ij,ij->j", self._then, now) / len(now)
        return self._ratios(products, self._spreads * spreads).max(axis=0)

    def drifts(self, particles: Particles) -> Array:
        """Give how far each mark's mean has moved, in its spreads; (marks, d + 1)."""
        _, means, spreads = self._marks(particles)
        return self._ratios(np.abs(means - self._means), np.hypot(spreads, self._spreads) / 2**0.5)

    def drifted(self, particles: Particles) -> Array:
        """Say for each coordinate, and last for V, whether the crowd has moved or spread."""
        values = np.column_stack(particles)
        beyond = np.maximum((values < self._least).sum(axis=0), (values > self._most).sum(axis=0))
        moved = self.drifts(particles).max(axis=0) > math.sqrt(2) * self.noise
        return moved | (beyond > _PIONEERS) & self._varies

    def _ratios(self, values: Array, scales: Array) -> Array:
        ratios = np.divide(values, scales, out=np.zeros(len(scales)), where=scales > 0)
        return ratios.reshape(-1, len(self._varies)) * self._varies

    def _marks(self, particles: Particles) -> tuple[Array, Array, Array]:
        """Give the marks less their means, those means, and their spreads."""
        values = np.column_stack(particles)
        places = np.clip(values, self._low, self._high) - self._middle
        outer = [values < self._low, values > self._high] if self._tails else []
        marks = np.hstack([places, np.abs(places), *outer])
        means = np.ones(len(marks)) @ marks / len(marks)
        marks -= means
        return marks, means, np.sqrt(np.einsum("ij,ij->j", marks, marks) / len(marks))
