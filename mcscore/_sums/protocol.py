"""What a model needs from its samples, wherever they are, and how partial answers merge."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._kernels.score.records import Averages, Exponents
from .._runtime.types import Array


class Sums(Protocol):
    """Samples x with weights w, and a row of k values at each, of which the first d are x.

    Weights are not normalised. Samples of no weight are absent.
    """

    count: int
    batch_numbers: int  # the size of a working array that suits one call
    threads: int | None  # for work in this process
    box: Array  # (2, d): the samples' least and greatest coordinates

    def average(self, queries: Exponents, ess: bool) -> Averages:
        """Average the values by the fastest method. Without ``ess``, that field is arbitrary."""

    def sweep(self, points: Exponents, tilts: Exponents) -> Averages:
        """Average the values under each tilt's exponent plus each point's: a (T, M) batch."""

    def moments(
        self,
        queries: Exponents,
        centers: Array | None = None,
        pairs: Array | None = None,
        power: int = 1,
    ) -> Averages:
        """Average in float64, with weights raised to ``power``.

        With ``centers`` (M, k) and ``pairs`` (P, 2), average the products of those columns'
        distances from the centres, in place of the values.
        """

    def largest(self, queries: Exponents, count: int) -> Array:
        """Give the ``count`` largest log w + ℓ(x) for each query, in ascending order."""

    def nearest(self, queries: Exponents) -> tuple[Array, Array]:
        """Give the largest ℓ(x) for each query, ignoring w, and the x that has it."""

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        """Resample n points with weights w·exp(ℓ)."""

    def with_quantities(self, quantities: Any) -> "Sums":
        """Give the same samples with the values x and ``quantities``."""


def reshape(averages: Averages, batch: tuple[int, ...]) -> Averages:
    """Give a flat batch of averages another shape."""
    log_total, ess, mean = averages
    return Averages(log_total.reshape(batch), ess.reshape(batch), mean.reshape(*batch, -1))


def shares_of(logs: Array) -> Array:
    """Turn log weights into probabilities."""
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def stack(parts: Sequence[Averages]) -> Averages:
    """Stack averages on a new first axis."""
    return Averages(*map(np.array, zip(*parts, strict=True)))


def merge(parts: Averages) -> Averages:
    """Merge averages over disjoint samples, stacked on the first axis."""
    if len(parts.ess) == 1:
        return Averages(parts.log_total[0], parts.ess[0], parts.mean[0])
    top = parts.log_total.max(axis=0)
    shares = np.exp(parts.log_total - top)
    total = shares.sum(axis=0)
    shares /= total
    return Averages(
        top + np.log(total),
        1 / (shares**2 / parts.ess).sum(axis=0),
        np.einsum("p...,p...k->...k", shares, parts.mean),
    )


def keep_largest(values: Array, count: int) -> Array:
    """Keep the ``count`` largest along the last axis, in no order."""
    if values.shape[-1] <= count:
        return values
    return np.partition(values, -count, axis=-1)[..., -count:]
