"""Bandwidth rules, on KDEpy's conventions."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.roll.isj import FREQUENCIES, GRID, bin_linearly, isj_residual
from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE, check_choice, positive_number
from ._batch import NEGATIVE, one_class

RULES = ("isj", "kdepy", "silverman")
_NARROWEST = 1e-300
# The distances between the quartiles, and from 1% to 99%, of a standard normal.
_QUARTILE_RANGE, _PERCENTILE_RANGE = 1.3489795003921634, 4.6526957480816815
# Turns the Fourier transform of a mirrored grid into its cosine transform.
_TWIDDLE = np.exp(-0.5j * np.pi * np.arange(1, GRID) / GRID)


def bandwidth(x: ArrayLike, rule: str = "isj", *, weights: ArrayLike | None = None) -> float:
    """Choose a bandwidth for some scores.

    Parameters
    ----------
    x : array_like, shape (n,)
    rule : {"isj", "kdepy", "silverman"}
        The Improved Sheather–Jones rule, compiled or as KDEpy computes it, or Silverman's.
        Where ISJ has no solution, Silverman's rule is used. ISJ depends on the scores' scale,
        so give it scores with a spread near 1, as `loss` does.
    weights : array_like, shape (n,), optional

    Returns
    -------
    float
        1 if the scores have no spread.
    """
    check_choice("rule", rule, RULES)
    return apply_rule(rule, *one_class(x, weights).members(NEGATIVE))[0]


def check_width(name: str, value: Any) -> float:
    """Give a positive number whose reciprocal is finite."""
    if type(value) is not float or not 0 < value <= LARGEST_VALUE:
        value = positive_number(name, value)
    return max(value, _NARROWEST)


def apply_rule(rule: str, x: Array, weights: Array | None) -> tuple[float, str]:
    """Give the bandwidth, and the rule that gave it."""
    if rule != "silverman" and x.min() < x.max():
        h = _isj(x, weights) if rule == "isj" else _kdepy(x, weights)
        if h > 0:
            return h, rule
    return _silverman(x, np.ones(len(x)) if weights is None else weights), "silverman"


def _silverman(x: Array, weights: Array) -> float:
    """Apply Silverman's rule, with Kish's effective size for the count."""
    even = weights.min() == weights.max()
    order = np.argsort(x) if even else np.lexsort([weights, x])
    x, shares = x[order], weights[order] / weights.sum()
    extent, count = x[-1] - x[0], len(x) if even else 1 / (shares * shares).sum()
    if extent == 0:
        return 1.0
    # Each score sits at the middle of its share, stretched to [0, 1] as NumPy's percentiles are.
    middles = np.arange(len(x)) if even else np.cumsum(shares) - (shares + shares[0]) / 2
    low, q1, q3, high = np.interp(np.array([0.01, 0.25, 0.75, 0.99]) * middles[-1], middles, x)
    gaps = (x - (shares * x).sum()) / extent
    deviation = extent * math.sqrt((shares * gaps**2).sum() / max(1 - 1 / count, 1e-16))
    spread = min(deviation, (q3 - q1) / _QUARTILE_RANGE) or (high - low) / _PERCENTILE_RANGE
    return float(spread * (0.75 * count) ** -0.2) or 1.0


def _isj(x: Array, weights: Array | None) -> float:
    """Solve the ISJ equation, or give 0 if it has no root.

    It can have several roots, so the bracket and the root finder are the ones KDEpy uses.
    """
    from scipy.optimize import brentq

    ordered = np.sort(x)
    low, extent = ordered.item(0), ordered.item(-1) - ordered.item(0)
    distinct = 1.0 + np.count_nonzero(ordered[1:] != ordered[:-1])
    pad = max(6.0, extent / 2)
    shares = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    mirrored, spectrum = np.zeros(2 * GRID), np.zeros(FREQUENCIES)
    bin_linearly(x, shares, low, pad, (extent + 2 * pad) / (GRID - 1), mirrored)
    mirrored[GRID:] = mirrored[GRID - 1 :: -1]
    spectrum[: GRID - 1] = (np.fft.rfft(mirrored)[1:GRID] * _TWIDDLE).real ** 2

    arguments = float(distinct), spectrum
    upper = 1e-11 + 1e-5 * (min(max(arguments[0], 50), 1050) - 50)
    while upper < 1:  # the residual is negative at 0
        if isj_residual(upper, *arguments) >= 0:
            return math.sqrt(brentq(isj_residual, 0, upper, arguments, disp=False)) * extent
        upper *= 2
    return 0.0


def _kdepy(x: Array, weights: Array | None) -> float:
    from KDEpy.bw_selection import improved_sheather_jones

    try:
        with np.errstate(all="ignore"):
            return float(improved_sheather_jones(x[:, None], weights))
    except (ValueError, AssertionError):  # no root, or a grid lost to rounding
        return 0.0
