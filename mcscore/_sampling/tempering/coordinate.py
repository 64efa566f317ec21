"""Proposals that change one coordinate, and carry the others along with it."""

import numpy as np

from ..._runtime.types import Array

_BINS = 64
# Particles that are enough to show how the other coordinates follow.
_FITTED = 2000
# Standard errors that a slope must pass. Following one that is only noise would lose proposals.
_SIGNIFICANT = 4.5
# The log of the most that one step may stretch another coordinate by.
_MOST_STRETCH = 30.0
# `scale` multiplies by exp(this × a Cauchy draw). It goes at most this many of the particles'
# ranges away, since a potential may overflow far out.
_SCALING, _FARTHEST = 3.0, 10


class CoordinateProposal:
    """Moves coordinate j. Any other whose centre or log spread is linear in it keeps its z-score.

    That crosses between the wells of one coordinate, and goes up and down a funnel.
    """

    def __init__(self, x: Array, j: int, rng: np.random.Generator) -> None:
        self._j, self._others = j, np.sort(x[:, j])
        self._edges = np.unique(self._others[np.linspace(0, len(x) - 1, _BINS + 1).astype(int)])
        some = x[rng.permutation(len(x))[:_FITTED]]
        self._middle = self._others[len(x) // 2]
        center, slope, growth = _dependence(some[:, j] - self._middle, some)
        self._carried = np.flatnonzero(
            ((slope != 0) | (growth != 0)) & (np.arange(len(slope)) != j)
        )
        self._center, self._slope, self._growth = (
            a[self._carried] for a in (center, slope, growth)
        )

    def fresh(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coordinate from the particles' histogram. Also give the log proposal ratio."""
        if len(widths := np.diff(self._edges)) == 0:
            return self.step(x, rng)
        new = rng.integers(len(widths), size=len(x))
        moved, ratio = self._carry(x, self._edges[new] + widths[new] * rng.random(len(x)))
        # Outside the histogram there is no way back.
        old = np.concatenate([[np.inf], widths, [np.inf]])[self._edges.searchsorted(x[:, self._j])]
        return moved, ratio + np.log(widths[new]) - np.log(old)

    def step(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """As `fresh`, by a multiple of the gap between two particles, which can go anywhere."""
        first, second = rng.choice(self._others, (2, len(x)))
        # The whole gap leads from one well to another.
        size = np.exp(np.minimum(rng.uniform(-4, 2, len(x)), 0))
        return self._carry(x, x[:, self._j] + size * (first - second))

    def scale(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """As `fresh`, by multiplying its distance from 0 or from one end of the particles.

        That reaches tails that span many powers of ten, far out or close against a wall.
        """
        (low, high), old = self._others[[0, -1]], x[:, self._j]
        pivot, sign = rng.choice([low, high, 0], len(x)), rng.choice([-1, 1, 1, 1], len(x))
        logs = np.clip(_SCALING * rng.standard_cauchy(len(x)), -_MOST_STRETCH, _MOST_STRETCH)
        new = pivot + sign * (old - pivot) * np.exp(logs)
        near = np.maximum(abs(old - self._middle), abs(new - self._middle)) < _FARTHEST * (
            high - low
        )
        moved, ratio = self._carry(x, np.where(near, new, old))
        return moved, np.where(near, ratio + logs, -np.inf)

    def _carry(self, x: Array, new: Array) -> tuple[Array, Array]:
        """Give the moved points, and the log of the factor by which volume grows."""
        moved, old = x.copy(), x[:, self._j, None] - self._middle
        moved[:, self._j] = new
        new = new[:, None] - self._middle
        stretch = np.clip((new - old) * self._growth, -_MOST_STRETCH, _MOST_STRETCH)
        rest = x[:, self._carried] - self._center - old * self._slope
        moved[:, self._carried] = self._center + new * self._slope + rest * np.exp(stretch)
        return moved, stretch.sum(axis=1)


def _dependence(t: Array, x: Array) -> tuple[Array, Array, Array]:
    """Fit x = center + slope·t + exp(growth·t)·noise, for each column of x."""
    t = t[:, None]
    center, slope, growth = np.median(x, axis=0), np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for _ in range(3):
        gaps = np.abs(x - center - slope * t)
        growth = _line(t, np.log(gaps + 1e-9 * gaps.mean(axis=0) + 1e-100), np.ones_like(t))[1]
        weights = np.exp(-2 * np.clip(growth * t, -_MOST_STRETCH, _MOST_STRETCH))
        center, slope = _line(t, x, weights)
    return center, slope, growth


def _line(t: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Fit each column's intercept and slope by weighted least squares. A slope in doubt is 0."""
    weights = weights / weights.sum(axis=0)
    t_mean, y_mean = (weights * t).sum(axis=0), (weights * y).sum(axis=0)
    leverage, y = weights * (t - t_mean), y - y_mean
    product, square = (leverage * y).sum(axis=0), (leverage * (t - t_mean)).sum(axis=0)
    clear = product**2 > _SIGNIFICANT**2 * np.square(leverage * y).sum(axis=0)
    slope = np.divide(product, square, out=np.zeros(len(product)), where=clear)
    return y_mean - slope * t_mean, slope
