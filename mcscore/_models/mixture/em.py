"""Fits one mixture to whitened samples, by expectation–maximisation from k-means."""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.mixture.fit import TILE, Points, expect, workspace
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import LONGEST_TASK_NS, even_slices, run
from ..._runtime.types import Array
from ..._runtime.vector import LANES

_K_MEANS_ROUNDS, _ROUNDS = 5, 30
# k-means is EM with equal round components, so narrow that each sample has only one.
_K_MEANS_WIDTH = 1e-3
# Every variance gains this, so that a component on a plane, or on one point, stays finite.
_LEAST_VARIANCE = 1e-8
# The samples are summed in at most this many segments, with at most this many numbers in all.
_MOST_SEGMENTS, _PARTIAL_NUMBERS = 8, 2**22


class Fit(NamedTuple):
    """A mixture of K components in d dimensions."""

    weights: Array  # (K,)
    means: Array  # (K, d)
    roots: Array  # (K, d, d): square roots of the covariances, lower triangular for a `Fitter`


class Fitter:
    """Weighted samples (n, d), laid out for any number of fits.

    Weights add up to the number of independent samples that they are worth. Every covariance gains
    ``floor``. With a ``metric`` (d, d), k-means is run under that too, and the better is kept.
    """

    def __init__(
        self, x: Array, weights: Array, floor: Array | float = 0, metric: Array | None = None
    ) -> None:
        self._metric = metric
        self.x, self.weights, self._floor, (n, d) = x, weights, floor, x.shape
        tiles = math.ceil(n / TILE)
        rows = aligned_zeros((tiles * TILE, 1 + d + -(1 + d) % LANES))
        rows[:, 0], rows[:n, 1 : 1 + d] = 1, x
        lanes = aligned_zeros((tiles, TILE // LANES, 1 + d, LANES))
        lanes[:] = rows[:, : 1 + d].reshape(tiles, -1, LANES, 1 + d).swapaxes(2, 3)
        padded = np.pad(weights, (0, tiles * TILE - n)).reshape(tiles, TILE)
        self._points = Points(rows.reshape(tiles, TILE, -1), lanes, padded)

    def round_ns(self, components: int) -> float:
        """Estimate the cost of one round."""
        return len(self.x) * components * (3 + 0.06 * (self.x.shape[1] + 2) ** 2)

    def fitting(
        self, components: int, rng: np.random.Generator, threads: int | None
    ) -> Iterator[Fit]:
        """Yield a fit after each round. It loses any component that ends up with no samples."""
        seeds = self._seeds(self.x, components, rng)
        fit = yield from self._k_means(self.x[seeds], np.eye(self.x.shape[1]), threads)
        if components > 1 and self._metric is not None:
            seeds = self._seeds(self.x @ np.linalg.cholesky(self._metric), components, rng)
            shape = np.linalg.cholesky(np.linalg.inv(self._metric))
            other = yield from self._k_means(self.x[seeds], shape, threads)
            fit = max(fit, other, key=lambda f: self.weights @ self.log_densities(f, threads))
        for _ in range(_ROUNDS if components > 1 else 0):
            yield (fit := self.improve(fit, threads))

    def _k_means(
        self, means: Array, shape: Array, threads: int | None
    ) -> Generator[Fit, None, Fit]:
        for _ in range(_K_MEANS_ROUNDS):
            narrow = np.broadcast_to(_K_MEANS_WIDTH * shape, (len(means), *shape.shape))
            fit = self.improve(Fit(np.ones(len(means)), means, narrow), threads)
            means = fit.means
            yield fit
        return fit

    def improve(self, fit: Fit, threads: int | None) -> Fit:
        """Do one round."""
        moments, d = self._expect(fit, threads, moments=True), self.x.shape[1]
        moments = moments[moments[:, 0, 0] > 1e-9 * self.weights.sum()]
        counts = moments[:, 0, 0]
        means = moments[:, 0, 1:] / counts[:, None]
        own = moments[:, 1:, 1:] / counts[:, None, None] - means[:, :, None] * means[:, None]
        own += (_LEAST_VARIANCE + 1e-13 * np.square(means).sum(axis=1))[:, None, None] * np.eye(d)
        # Each covariance borrows the pooled one's shape, at about its own size, as if from d + 2
        # more samples. One sample has no size of its own, so that borrows two samples' worth.
        pooled = np.tensordot(counts / counts.sum(), own, 1)
        sizes = (counts * np.tensordot(own, np.linalg.inv(pooled), 2) / d + 2) / (counts + 2)
        borrowed = ((d + 2) / (counts + d + 2))[:, None, None]
        covariances = own + borrowed * (sizes[:, None, None] * pooled - own)
        return Fit(counts / counts.sum(), means, np.linalg.cholesky(covariances + self._floor))

    def log_densities(self, fit: Fit, threads: int | None) -> Array:
        """Give a fit's log density at each sample, less d·log √2π."""
        return self._expect(fit, threads, moments=False).ravel()[: len(self.x)]

    def counts(self, fit: Fit, threads: int | None) -> Array:
        """Give the weight of the samples that each component accounts for."""
        return self._expect(fit, threads, moments=True)[:, 0, 0]

    def _expect(self, fit: Fit, threads: int | None, moments: bool) -> Array:
        """Give each component's Σ share·(1, x)(1, x)ᵀ, or else the log densities."""
        (count, d), (tiles, _, width) = fit.means.shape, self._points.rows.shape
        inverses, whiteners = np.linalg.inv(fit.roots), np.zeros((count, d + -d % 4, 1 + d))
        whiteners[:, :d, 1:], whiteners[:, :d, :1] = inverses, -inverses @ fit.means[..., None]
        heights = np.log(fit.weights) - np.log(np.einsum("kii->ki", fit.roots)).sum(axis=1)
        segments = even_slices(
            tiles, -(-tiles // min(max(_PARTIAL_NUMBERS // (count * width**2), 2), _MOST_SEGMENTS))
        )
        sums = aligned_zeros((len(segments), count * moments, width // LANES, width, LANES))
        logs = np.empty(self._points.weights.shape)
        longest = int(tiles * LONGEST_TASK_NS / self.round_ns(count))

        def task(start: int, stop: int) -> Iterator[None]:
            work = workspace(count)
            if not stop:
                expect(self._points, whiteners, heights, work, sums[0], logs, 0, 0)
            for segment, out in zip(segments[start:stop], sums[start:stop], strict=True):
                for part in even_slices(segment.stop - segment.start, longest):
                    span = segment.start + part.start, segment.start + part.stop
                    yield expect(self._points, whiteners, heights, work, out, logs, *span)

        run(task, len(segments), self.round_ns(count) / len(segments), threads)
        if not moments:
            return logs
        upper = np.triu(
            sums.sum(axis=0).swapaxes(1, 2).reshape(count, width, width)[:, : 1 + d, : 1 + d]
        )
        return upper + np.triu(upper, 1).swapaxes(1, 2)

    def _seeds(self, x: Array, count: int, rng: np.random.Generator) -> list[int]:
        """Choose rows far from one another, as k-means++ does. SciPy's takes no weights."""
        chosen, distances = [], np.full(len(x), 1e100)
        for _ in range(count):
            totals = np.cumsum(self.weights * distances)
            if not totals[-1]:
                break
            chosen.append(int(totals.searchsorted(totals[-1] * (1 - rng.random()))))
            gaps = x - x[chosen[-1]]
            distances = np.minimum(distances, np.einsum("ij,ij->i", gaps, gaps))
        return chosen
