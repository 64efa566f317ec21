"""Finds the lag at which rows are most alike.

In a chain it is 1. An ensemble sampler interleaves its walkers, so there it is their number.
"""

import math
from statistics import NormalDist

import numpy as np

from .._runtime.types import Array

# The chance that independent rows fail either test.
_FALSE_ALARMS = 1e-3
# Two rare events may be neighbours by chance. A sum of products must be this many times its norm.
_MANY_PRODUCTS = 2.5
# The sums over steps of separate walkers vary by less than this times what their values say.
_SEPARATE = 5
# Their peak is this many times the mean at shorter lags. Noise puts a slow chain's at any lag.
_PEAK = 4


def clearest_lag(z: Array, tests: int) -> int:
    """Give the number of walkers, 1 for any other dependence, or 0 if none is clear.

    ``z`` is (k, n), with no far values, and is overwritten. False alarms are shared by ``tests``.
    """
    k, n = z.shape
    z -= z.sum(axis=1, keepdims=True) / n
    squares = np.einsum("ij,ij->i", z, z)
    gains = np.where(squares > 1e-20, squares, np.inf) ** -0.5
    # One transform serves all the values. Unequal factors keep opposite ones from cancelling.
    series, size = (gains * (1 + np.arange(k) / k)) @ z, 1 << (n - 1).bit_length()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(series, size)) ** 2)
    lag = 1 + int(np.abs(covariances[1 : n // 2 + 1]).argmax())
    if _over(series[lag:] * series[:-lag], _limit(tests * n / 2)):
        steps = z[:, : n - n % lag].reshape(k, -1, lag).sum(axis=2)
        separate = (np.einsum("ij,ij->i", steps, steps) <= _SEPARATE * squares).all()
        peaked = covariances[lag] * (lag - 1) > _PEAK * covariances[1:lag].sum()
        return lag if separate and peaked else 1
    # Short chains show only in this sharper test of neighbours.
    alike = np.einsum("ij,ij->i", z[:, 1:], z[:, :-1]) * gains**2 > _limit(tests * k) / math.sqrt(n)
    return int(any(_over(own[1:] * own[:-1], _MANY_PRODUCTS) for own in z[alike]))


def _limit(tests: float) -> float:
    return -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / tests)


def _over(products: Array, limit: float) -> bool:
    return bool(products.sum() > limit * math.sqrt(products @ products))
