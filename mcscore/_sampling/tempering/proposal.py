"""A mixture of Student's t distributions fitted to particles, to propose moves from."""

import math

import numpy as np

from ..._runtime.types import Array

_MOST_CLUSTERS = 6
_ROUNDS = 8
# Points for each dimension that a cluster needs, or its shape would fit their noise.
_POINTS_PER_DIMENSION = 30
# Tails heavier than the target's keep a proposal from missing its edges.
_FREEDOM = 10


class CrossFitted:
    """Proposes for each half of the particles from a fit to the other half.

    A fit favours its own points, and that would bias the evidence at every stage.

    Attributes
    ----------
    shape : ndarray, shape (d, d)
        A square root of the covariance within clusters.
    """

    def __init__(self, x: Array, rng: np.random.Generator) -> None:
        # Copies of one particle are neighbours, so they stay in one half.
        halves = np.array_split(x, 2)
        self._fits = [_StudentMixture(half, rng) for half in halves[::-1]]
        self._sizes = [len(half) for half in halves]
        self.shape = np.linalg.cholesky((self._fits[0].within + self._fits[1].within) / 2)

    def draw(self, rng: np.random.Generator) -> Array:
        """Give a fresh point for each particle."""
        pairs = zip(self._fits, self._sizes, strict=True)
        return np.concatenate([fit.draw(size, rng) for fit, size in pairs])

    def log_density(self, x: Array) -> Array:
        """Take a point for each particle, and give its log density under that one's proposal."""
        pairs = zip(self._fits, np.array_split(x, 2), strict=True)
        return np.concatenate([fit.log_density(half) for fit, half in pairs])


class _StudentMixture:
    """k-means clusters, each with its own covariance."""

    def __init__(self, x: Array, rng: np.random.Generator) -> None:
        n, d = x.shape
        spread = x.std(axis=0) + 1e-14 * np.abs(x[0]) + 1e-100
        count = min(max(n // (_POINTS_PER_DIMENSION * d), 1), _MOST_CLUSTERS)
        labels = _cluster((x - x.mean(axis=0)) / spread, count, rng)
        groups = [x[labels == label] for label in np.unique(labels)]
        sizes = np.array([len(group) for group in groups])
        self._shares, self._means = sizes / n, np.array([group.mean(axis=0) for group in groups])
        scatters = np.array([(g - m).T @ (g - m) for g, m in zip(groups, self._means, strict=True)])
        self.within = within = scatters.sum(axis=0) / n + np.diag(1e-12 * spread**2)
        # A small cluster borrows its shape from the rest.
        self._roots = np.linalg.cholesky((scatters + d * within) / (sizes + d)[:, None, None])
        self._whiteners = np.linalg.inv(self._roots).swapaxes(1, 2)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Draw n independent points."""
        labels = rng.choice(len(self._shares), n, p=self._shares)
        points = rng.standard_normal((n, self._means.shape[1]))
        points /= np.sqrt(rng.chisquare(_FREEDOM, (n, 1)) / _FREEDOM)
        for label, (mean, root) in enumerate(zip(self._means, self._roots, strict=True)):
            points[labels == label] = mean + points[labels == label] @ root.T
        return points

    def log_density(self, x: Array) -> Array:
        logs, d = [], x.shape[1]
        for share, mean, whitener in zip(self._shares, self._means, self._whiteners, strict=True):
            z = (x - mean) @ whitener
            tail = np.log1p(np.einsum("ij,ij->i", z, z) / _FREEDOM)
            height = math.log(share) + np.log(whitener.diagonal()).sum()
            logs.append(height - 0.5 * (_FREEDOM + d) * tail)
        peak = np.max(logs, axis=0)
        return peak + np.log(np.exp(logs - peak).sum(axis=0)) + student_log_peak(_FREEDOM, d)


def student_log_peak(freedom: float, d: int) -> float:
    """Give the log density of a standard Student's t at its centre."""
    gammas = math.lgamma((freedom + d) / 2) - math.lgamma(freedom / 2)
    return gammas - d / 2 * math.log(freedom * math.pi)


def _cluster(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Label each point by k-means, with fewer clusters if that many cannot be filled."""
    from scipy.cluster.vq import ClusterError, kmeans2  # which is slow to import

    count = min(count, len(np.unique(x[:, 0])))
    try:
        return kmeans2(x, count, _ROUNDS, minit="++", missing="raise", seed=rng)[1]
    except ClusterError:
        return _cluster(x, count - 1, rng)
