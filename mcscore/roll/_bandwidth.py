"""Bandwidth rules, on KDEpy's conventions."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.roll.isj import FREQUENCIES, GRID, bin_linearly, isj_residual
from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE, check_choice, positive_number
from ._batch import NEGATIVE, POSITIVE, Batch, one_class

RULES = ("isj", "kdepy", "silverman")
_NARROWEST = 1e-300
# The distances between the quartiles, and from 1% to 99%, of a standard normal.
_QUARTILE_RANGE, _PERCENTILE_RANGE = 1.3489795003921634, 4.6526957480816815
# Turns the Fourier transform of a mirrored grid into its cosine transform.
_TWIDDLE = np.exp(-0.5j * np.pi * np.arange(1, GRID) / GRID)
# KDEpy pads ISJ's grid by at least this much, whatever the scores' scale.
_LEAST_PAD = 6.0
# ISJ measures its grid, not the scores, if their middle half covers fewer cells than this.
_FEWEST_CELLS = 4
# Silverman's rule is measuring the way to a mask if ties widen it by more than this factor.
_MOST_WIDENING = 10
# So is that of a class with this few values, if it dwarfs the rest of the batch by this factor.
_FEW_VALUES, _MOST_WIDER = 4, 100
# Two classes with no spread are this many bandwidths apart: a loss of 0.001 at α = 0.05.
_WIDTHS_APART = 10


def bandwidth(x: ArrayLike, rule: str = "isj", *, weights: ArrayLike | None = None) -> float:
    """Choose a bandwidth for some scores.

    Parameters
    ----------
    x : array_like, shape (n,)
    rule : {"isj", "kdepy", "silverman"}
        The Improved Sheather–Jones rule, compiled or as KDEpy computes it, or Silverman's.
        Where ISJ has no solution, or an outlier stretches its grid, Silverman's rule is used.
        ISJ depends on the scores' scale, so give it scores with a spread near 1, as `loss` does.
    weights : array_like, shape (n,), optional

    Returns
    -------
    float
        1 if the scores have no spread.

    Examples
    --------
    >>> from mcscore import roll
    >>> round(roll.bandwidth(np.linspace(-1, 1, 100), "silverman"), 3)
    0.247
    """
    check_choice("rule", rule, RULES)
    scores, masses = one_class(x, weights).members(NEGATIVE)
    # Only outliers count against ISJ here, and not the padding that scores of a small scale get.
    return _guarded_width(rule, scores, masses, least_pad=0)[0] or 1.0


def check_width(name: str, value: Any) -> float:
    """Give a positive number whose reciprocal is finite."""
    if type(value) is not float or not 0 < value <= LARGEST_VALUE:
        value = positive_number(name, value)
    return max(value, _NARROWEST)


def class_widths(batch: Batch, rule: str, scale: float) -> list[tuple[float, str]]:
    """Give the negatives' and the positives' bandwidth, each with the rule that gave it."""
    found = [_class_width(batch, side, rule, scale) for side in (NEGATIVE, POSITIVE)]
    (narrow, _), (wide, used) = sorted(found)
    if wide < _MOST_WIDER * narrow:
        return found
    classes = [batch.members(side)[0] for side in (NEGATIVE, POSITIVE)]
    apart = float(abs(np.median(classes[1]) - np.median(classes[0])))
    # With so few values there is no middle half, and only the other class shows what is a mask.
    few = len(_distinct(classes[found[1][0] == wide])) <= _FEW_VALUES
    if few and wide > _MOST_WIDER * (narrow + apart) > 0:
        wide, used = min(found)
    elif narrow:
        return found
    # A class with no spread borrows the other's width, which is at least in the right units.
    return [(wide or apart / _WIDTHS_APART or scale, used)] * 2


def _class_width(batch: Batch, side: float, rule: str, scale: float) -> tuple[float, str]:
    x, weights = batch.members(side)
    h, used = _guarded_width(rule, x / scale, weights)
    return h * scale, used


def _guarded_width(
    rule: str, x: Array, weights: Array | None, least_pad: float = _LEAST_PAD
) -> tuple[float, str]:
    """Apply a rule so that masked scores cannot mislead it. Give 0 if there is no spread."""
    # However many scores share a mask's value, it is one value, outside the middle half.
    distinct = _distinct(x)
    quarter = (len(distinct) - 1) // 4
    middle = distinct.item(-1 - quarter) - distinct.item(quarter)
    _, cell = _grid(distinct.item(-1) - distinct.item(0), least_pad)
    resolved = rule != "silverman" and middle >= _FEWEST_CELLS * cell
    if resolved and (h := _sheather_jones(rule, x, weights, distinct)):
        return h, rule
    h, untied = _silverman(x, weights), _normal_reference(middle / _QUARTILE_RANGE, len(distinct))
    return (untied if h > _MOST_WIDENING * untied else h), "silverman"


def _distinct(x: Array) -> Array:
    """Do as `numpy.unique` does, without its overhead."""
    ordered, new = np.sort(x), np.ones(len(x), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=new[1:])
    return ordered[new]


def _normal_reference(deviation: float, count: float) -> float:
    """Give the best bandwidth for normal scores."""
    return float(deviation * (0.75 * count) ** -0.2)


def _silverman(x: Array, weights: Array | None) -> float:
    """Apply Silverman's rule, with Kish's effective size for the count. No spread gives 0."""
    weights = np.ones(len(x)) if weights is None else weights
    even = weights.min() == weights.max()
    order = slice(None) if even else np.lexsort([weights, x])
    x, shares = np.sort(x) if even else x[order], weights[order] / weights.sum()
    extent, count = x[-1] - x[0], len(x) if even else 1 / (shares * shares).sum()
    if extent == 0:
        return 0.0
    # Each score sits at the middle of its share, stretched to [0, 1] as NumPy's percentiles are.
    middles = np.arange(len(x)) if even else np.cumsum(shares) - (shares + shares[0]) / 2
    low, q1, q3, high = np.interp(np.array([0.01, 0.25, 0.75, 0.99]) * middles[-1], middles, x)
    gaps = (x - (shares * x).sum()) / extent
    deviation = extent * math.sqrt((shares * gaps**2).sum() / max(1 - 1 / count, 1e-16))
    spread = min(deviation, (q3 - q1) / _QUARTILE_RANGE) or (high - low) / _PERCENTILE_RANGE
    return _normal_reference(spread, count)


def _sheather_jones(rule: str, x: Array, weights: Array | None, distinct: Array) -> float:
    """Apply either ISJ rule, or give 0 if it has no solution."""
    if len(distinct) == 1:
        return 0.0
    h = _isj(x, weights, distinct) if rule == "isj" else _kdepy(x, weights)
    return h if h > 0 else 0.0


def _grid(extent: float, least_pad: float = _LEAST_PAD) -> tuple[float, float]:
    """Give the padding on each side of ISJ's grid, and the width of a cell."""
    pad = max(least_pad, extent / 2)
    return pad, (extent + 2 * pad) / (GRID - 1)


def _isj(x: Array, weights: Array | None, distinct: Array) -> float:
    """Solve the ISJ equation, or give 0 if it has no root.

    It can have several roots, so the bracket and the root finder are the ones KDEpy uses.
    """
    from scipy.optimize import brentq

    low, extent = distinct.item(0), distinct.item(-1) - distinct.item(0)
    shares = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    mirrored, spectrum = np.zeros(2 * GRID), np.zeros(FREQUENCIES)
    bin_linearly(x, shares, low, *_grid(extent), mirrored)
    mirrored[GRID:] = mirrored[GRID - 1 :: -1]
    spectrum[: GRID - 1] = (np.fft.rfft(mirrored)[1:GRID] * _TWIDDLE).real ** 2

    arguments = float(len(distinct)), spectrum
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
