"""A checked batch of scores, and the kernels that run over it."""

from functools import partial
from typing import Any

import numpy as np

from .._kernels.roll import logistic, quantile
from .._kernels.roll.logistic import CHUNK, SCORES, SUMS, WEIGHTS, WIDTH
from .._runtime.threads import run
from .._runtime.types import Array
from .._validation.checks import as_real, check_finite, check_weights, first_offender
from ._pairing import check_not_one_hot, check_same_order

NEGATIVE, POSITIVE = -1.0, 1.0
_ONES = np.ones(WIDTH)
_CHUNK_NS = 2.0 * CHUNK
# A weight counts as at least this much of its class's largest, so that its tail cannot underflow.
_LIGHTEST = 1e-100


class OneClassError(ValueError):
    """The batch lacks one of the two classes."""


class Batch:
    """Scores with signed weights. ``side`` is the class that sets the threshold."""

    def __init__(self, name: str, scores: Any, labels: Any, weights: Any, side: float) -> None:
        check_same_order(**{name: scores}, labels=labels, weights=weights)
        scores = as_real(name, scores)
        self.shape, self.count, self.side = scores.shape, scores.size, side
        labels = self._beside("labels", labels)
        size = max(self.count + -self.count % WIDTH, 2 * WIDTH)
        self.rows, self.facts = np.empty((2, size)), np.zeros(logistic.FACTS)
        self._chunks, self.weighted = -(-size // CHUNK), weights is not None
        if not self.count:
            return
        self.rows[SCORES, : self.count], self.rows[WEIGHTS, : self.count] = scores.ravel(), labels
        weights = _ONES if weights is None else self._scaled(weights, size)
        logistic.prepare(self.rows, self.count, weights, side, self.facts)
        if not self.facts[logistic.VALID]:
            check_finite(name, scores)
            found = np.array2string(np.unique(labels), separator=", ", threshold=8)
            raise ValueError(f"labels must be booleans, 0 and 1, or -1 and 1; found {found}")

    def _beside(self, name: str, value: Any) -> Array:
        array = as_real(name, value)
        if array.shape != self.shape and array.squeeze().shape != tuple(
            n for n in self.shape if n != 1
        ):
            raise ValueError(
                f"{name} must have the scores' shape {self.shape}; found {array.shape}"
            )
        return array.ravel()

    def _scaled(self, weights: Any, size: int) -> Array:
        weights = self._beside("weights", weights).astype(np.float64)
        check_weights(weights)
        scaled, positive = np.zeros(size), self.rows[WEIGHTS, : self.count] > 0
        for members in (positive, ~positive):
            rows = np.flatnonzero(members & (weights > 0))
            scaled[rows] = np.maximum(weights[rows] / weights[rows].max(initial=0), _LIGHTEST)
        return scaled

    def total(self, side: float) -> float:
        """Give a class's total weight."""
        return self.facts.item(logistic.OWN_WEIGHT if side == self.side else logistic.OTHER_WEIGHT)

    def members(self, side: float) -> tuple[Array, Array | None]:
        """Give a class's scores, and their weights unless those are equal."""
        rows = np.flatnonzero(self.rows[WEIGHTS] * side > 0)
        weights = abs(self.rows[WEIGHTS][rows]) if self.weighted else None
        return self.rows[SCORES][rows], weights

    def cdf(self, points: Array, h: float) -> Array:
        """Give the class's smoothed distribution function at each point."""
        shares, batch = np.empty(len(points)), max(1, CHUNK // self._chunks)
        for start in range(0, len(points), batch):
            some = points[start : start + batch].copy()
            sums = np.empty((len(some) * self._chunks, SUMS))
            task = partial(logistic.tail_sums, self.rows, self.side, some, h, 0.0, sums)
            run(task, len(sums), _CHUNK_NS * min(1, self.rows.shape[1] / CHUNK))
            totals = sums[:, : logistic.SLOPE].reshape(len(some), self._chunks, -1).sum(axis=1)
            above, below, tails_above, tails_below = totals.T
            shares[start : start + batch] = (below + (tails_above - tails_below)) / (above + below)
        return shares

    def threshold(self, alpha: float, h: float) -> tuple[float, float]:
        """Give the point with a share ``alpha`` of the class beyond it, towards the other class.

        Also give the distance from there to the nearest score.
        """
        state, sums, fresh = np.empty(quantile.STATE), np.empty((self._chunks, SUMS)), True
        while not quantile.search(self.rows, self.side, h, alpha, self.facts, state, sums, fresh):
            point, shift, fresh = state[[quantile.POINT]], state.item(quantile.SHIFT), False
            task = partial(logistic.tail_sums, self.rows, self.side, point, h, shift, sums)
            run(task, self._chunks, _CHUNK_NS)
        return state.item(quantile.POINT), state.item(quantile.SHIFT)

    def loss(
        self, alphas: list[float], own_h: float, other_h: float
    ) -> tuple[float, float, Array, list[float]]:
        """Give the mean loss, its slope per bandwidth of threshold, its gradient and thresholds."""
        size, share = self.rows.shape[1], 1 / (self.total(-self.side) * len(alphas))
        gradient, slopes, sums = np.zeros(size), np.empty(size), np.empty((self._chunks, 3))
        value, slope, thresholds = 0.0, 0.0, []
        for alpha in alphas:
            t, nearest = self.threshold(alpha, own_h)
            arguments = self.rows, self.side, t, own_h, other_h, nearest, slopes, sums
            run(partial(logistic.slopes, *arguments), self._chunks, _CHUNK_NS)
            value += logistic.add_gradient(
                self.rows, self.side, slopes, sums, share / other_h, gradient
            )
            slope += sum(sums[:, logistic.OTHER_SLOPE].tolist())
            thresholds.append(t)
        return min(value * share, 1.0), slope * share, gradient[: self.count], thresholds


def both_classes(scores: Any, labels: Any, weights: Any, side: float) -> Batch:
    """Make a batch that has negatives and positives."""
    batch = Batch("scores", scores, labels, weights, side)
    if len(batch.shape) > 1 and batch.count:
        check_not_one_hot(batch.rows[WEIGHTS, : batch.count].reshape(batch.shape))
    if not (batch.total(NEGATIVE) and batch.total(POSITIVE)):
        missing = "positives" if batch.total(NEGATIVE) else "negatives"
        detail = " of positive weight" if batch.weighted else ""
        raise OneClassError(f"labels must include both classes, but there are no {missing}{detail}")
    return batch


def one_class(x: Any, weights: Any, name: str = "x") -> Batch:
    """Make a batch of negatives alone."""
    batch = Batch(name, x, np.zeros(as_real(name, x).shape), weights, NEGATIVE)
    if sum(n != 1 for n in batch.shape) > 1:
        raise ValueError(f"{name} must be one column of scores; found shape {batch.shape}")
    if not batch.total(NEGATIVE):
        raise ValueError(f"{name} is empty" if not batch.count else "weights are all zero")
    return batch


def check_alphas(alpha: Any) -> tuple[list[float], bool]:
    """Give the rates as a list, and say whether there was just one."""
    if type(alpha) is float and 0 < alpha < 1:
        return [alpha], True
    array = as_real("alpha", alpha).astype(np.float64)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"alpha must be a number or a sequence of them; found shape {array.shape}")
    if (bad := ~((array > 0) & (array < 1))).any():
        raise ValueError(f"alpha must be strictly between 0 and 1; {first_offender(array, bad)}")
    return array.ravel().tolist(), array.ndim == 0
