"""The shape of the upper tail of importance weights."""

import math

import numpy as np

from .._runtime.threads import run
from .._runtime.types import Array

_SHORTEST_TAIL = 5
_MULTIPLIED = 16
_LOG_TINY = math.log(np.finfo(np.float64).tiny)
# Log weights closer than this differ only by rounding.
_FLAT = 1e-12


def tail_length(count: float, time: float = 1) -> int:
    """Give the number of weights that Pareto-smoothed importance sampling fits.

    ``time`` is their autocorrelation time.
    """
    return math.ceil(min(count / 5, 3 * math.sqrt(count * time)))


def pareto_ks(largest: list[Array], threads: int | None) -> Array:
    """Apply `_pareto_k` to each."""
    shapes = np.empty(len(largest))

    def task(start: int, stop: int) -> None:
        shapes[start:stop] = [_pareto_k(row) for row in largest[start:stop]]

    run(task, len(largest), 400 * len(largest[0]), threads)
    return shapes


def _pareto_k(largest: Array) -> float:
    """Fit the tail's shape, given the ascending log weights of the tail and the one below it."""
    logs = largest - largest[-1]
    if logs[0] >= -_FLAT:
        return -np.inf
    threshold = max(logs[0], _LOG_TINY)
    tail = logs[logs > threshold]
    k = np.inf
    if len(tail) >= _SHORTEST_TAIL:
        if tail[0] >= -_FLAT:
            return -np.inf
        with np.errstate(all="ignore"):
            k, _ = _generalized_pareto(np.exp(tail) * -np.expm1(threshold - tail))
    # A few weights above many equal ones have no shape, and do no harm if they are not far above.
    if not k <= 0.5 and len(logs) > max(2 * len(tail), _SHORTEST_TAIL):
        weights = np.exp(logs)
        if 2 * weights.sum() ** 2 >= len(logs) * np.square(weights).sum():
            return -np.inf
    return k if math.isfinite(k) else np.inf


def smoothed(logs: Array, length: int) -> Array:
    """Replace the ``length`` largest log weights by the quantiles of their fitted tail.

    None then passes the largest. A tail that has no shape stays as it is.
    """
    logs = logs - logs.max()
    if length < _SHORTEST_TAIL:
        return logs
    below, *tail = logs.argsort()[-length - 1 :]
    threshold, levels = math.exp(logs[below]), np.arange(0.5, length) / length
    with np.errstate(all="ignore"):
        k, scale = _generalized_pareto(np.exp(logs[tail]) - threshold)
        fitted = np.log(threshold + scale * np.expm1(-k * np.log1p(-levels)) / k)
    if scale > 0 and np.isfinite(fitted).all():
        logs[tail] = np.minimum(fitted, 0)
    return logs


def _generalized_pareto(excess: Array) -> tuple[float, float]:
    """Zhang and Stephens's (2009) shape and scale, from ascending excesses over a threshold.

    With b = −k/scale, the best k for a given b is the mean of log(1 − b·excess). The estimate
    averages b over a grid, weighted by that profile likelihood.
    """
    n = len(excess)
    size = 30 + math.isqrt(n)
    quartile = excess[int(n / 4 + 0.5) - 1]
    grid = 1 / excess[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = _sum_of_logs(-grid, excess) / n
    log_likelihood = n * (np.log(-grid / shapes) - shapes - 1)
    log_likelihood[np.isnan(log_likelihood)] = -np.inf
    likelihood = np.exp(log_likelihood - log_likelihood.max())
    b = (likelihood * grid).sum() / likelihood.sum()
    total = np.log1p(-b * excess).sum()
    # The prior of Vehtari et al. (2024): ten more observations of k = 1/2.
    return float(total + 5) / (n + 10), float(-total / n / b)


def _sum_of_logs(factors: Array, values: Array) -> Array:
    """Give Σ log(1 + factor·value) for each factor, over ascending values."""
    sizes = np.abs(factors) * values[-1]
    if len(values) < _MULTIPLIED**2 or not 1e-4 < sizes.min() <= sizes.max() < 1e15:
        return np.log1p(np.multiply.outer(factors, values)).sum(axis=1)
    # Here no product of a few terms overflows or rounds to 1, and it saves their logarithms.
    terms = np.multiply.outer(np.append(values, np.zeros(-len(values) % _MULTIPLIED)), factors)
    terms += 1
    return np.log(terms.reshape(_MULTIPLIED, -1).prod(axis=0)).reshape(-1, len(factors)).sum(axis=0)
