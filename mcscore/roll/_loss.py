"""The loss and its gradient."""

import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.roll.logistic import DEVIATION, MEAN, SCORES, WEIGHTS
from .._runtime.types import Array
from .._validation.checks import check_choice
from .._validation.reliability import ReliabilityWarning
from ._bandwidth import RULES, check_width, class_widths
from ._batch import NEGATIVE, POSITIVE, Batch, both_classes, check_alphas

# A loss above the first is stuck if moving the threshold by a bandwidth changes it by under the
# second: every score of the other class is then some 14 bandwidths away.
_GOOD_LOSS, _LEAST_SLOPE = 0.1, 1e-6
# In training, a loss is stalling if, at its present slope, moving the threshold to the median error
# would mend under this many times α(1 − α) of it. Scores with no skill give about 3.
_STALLING = 0.1
# It holds no figures, so that Python shows it once in a loop.
_VANISHED = (
    "the ROLL gradient has vanished, since one class has no score near the threshold; set "
    "bandwidth to about the scores' standard deviation, or train with cross-entropy first"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class LossResult:
    """The ROLL loss of one batch. Every number is in the scores' own units.

    Attributes
    ----------
    value : float
        The smoothed miss rate, or with ``fix="fnr"`` the false-positive rate; a mean over α.
    grad : ndarray, shaped like the scores
        The gradient of ``value``, with the bandwidths held constant.
    threshold : float or ndarray, shaped like ``alpha``
    bandwidths : tuple of two floats
        For the negatives and the positives, with ``smoothing`` applied.
    rules : tuple of two str
        What gave each bandwidth: ``"isj"``, ``"kdepy"``, ``"silverman"`` or ``"fixed"``.
        ISJ gives way to Silverman's rule where it has no solution or cannot resolve the scores.
    scale : float
        What the scores were divided by: their standard deviation, or 1.

    Examples
    --------
    >>> from mcscore import roll
    >>> found = roll.loss([0.0, 2.0], [0, 1], bandwidth=1.0)
    >>> round(found.threshold, 3), found.bandwidths, found.rules
    (2.944, (1.0, 1.0), ('fixed', 'fixed'))
    """

    value: float
    grad: Array
    threshold: float | Array
    bandwidths: tuple[float, float]
    rules: tuple[str, str]
    scale: float


def loss(
    scores: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike = 0.05,
    *,
    bandwidth: str | float | tuple[float, float] = "isj",
    smoothing: float = 1.0,
    normalize: str = "frozen",
    fix: str = "fpr",
    weights: ArrayLike | None = None,
) -> LossResult:
    """Give the smoothed miss rate at a false-positive rate of ``alpha``, and its gradient.

    Parameters
    ----------
    scores : array_like, shape (n,) or (n, 1)
        Higher means more likely positive.
    labels : array_like, shape (n,) or (n, 1)
        Booleans, 0 and 1, or −1 and 1.
    alpha : float or sequence of floats
        In (0, 1). Several give the mean of their losses.
    bandwidth : {"isj", "kdepy", "silverman"}, float or pair of floats
        A rule applied to each class, or widths in the scores' units: negatives, then positives.
        Under a rule, a class with no spread takes the other's width.
    smoothing : float
        Multiplies the bandwidths.
    normalize : {"frozen", "full", "none"}
        Whether the rule sees the scores over their standard deviation. ``"full"`` also
        differentiates through that scale, which can give a gradient the wrong sign.
    fix : {"fpr", "fnr"}
        ``"fnr"`` holds the miss rate at ``alpha``, and gives the false-positive rate.
    weights : array_like, shape (n,), optional
        Zero means absent.

    Returns
    -------
    LossResult

    Raises
    ------
    ValueError
        If the batch has only one class, among other bad input.

    Warns
    -----
    ReliabilityWarning
        If the loss is above 0.1 and its gradient has vanished.

    Examples
    --------
    >>> from mcscore import roll
    >>> found = roll.loss([0.0, 2.0], [0, 1], alpha=0.05, bandwidth=1.0)
    >>> round(found.value, 2), found.grad.round(2)
    (0.72, array([ 0.2, -0.2]))
    """
    result, doubt = loss_and_doubt(
        scores, labels, alpha, bandwidth, smoothing, normalize, fix, weights
    )
    if doubt:
        warnings.warn(doubt, stacklevel=2)
    return result


def loss_and_doubt(
    scores: Any,
    labels: Any,
    alpha: Any,
    bandwidth: Any,
    smoothing: float,
    normalize: str,
    fix: str,
    weights: Any,
    training: bool = False,
) -> tuple[LossResult, Warning | None]:
    """Do as `loss` does, but leave any warning to the caller.

    In ``training``, wider kernels make up for a gradient that a rule's bandwidths let vanish.
    """
    alphas, single = check_alphas(alpha)
    rule, smoothing = check_options(bandwidth, smoothing, normalize, fix)
    batch = both_classes(scores, labels, weights, NEGATIVE if fix == "fpr" else POSITIVE)
    deviation = 0.0 if normalize == "none" else batch.facts.item(DEVIATION)
    scale = deviation or 1.0
    if isinstance(rule, str):
        (h0, rule0), (h1, rule1) = class_widths(batch, rule, scale)
    else:
        (h0, h1), rule0, rule1 = rule, "fixed", "fixed"
    widths = check_width("bandwidth", h0 * smoothing), check_width("bandwidth", h1 * smoothing)
    own_h, other_h = widths if fix == "fpr" else widths[::-1]
    value, slope, grad, thresholds = batch.loss(alphas, own_h, other_h)
    stuck = value > _GOOD_LOSS and slope < _LEAST_SLOPE
    if training and isinstance(rule, str) and value > _GOOD_LOSS:
        grad += _from_afar(batch, alphas, fmean(thresholds), slope / other_h / value)
        stuck = False
    if normalize == "full" and deviation:
        grad -= _through_scale(batch, grad, deviation)
    result = LossResult(
        value=value,
        grad=grad.reshape(batch.shape),
        threshold=thresholds[0] if single else np.array(thresholds),
        bandwidths=widths,
        rules=(rule0, rule1),
        scale=scale,
    )
    return result, ReliabilityWarning(_VANISHED) if stuck else None


def check_options(
    bandwidth: Any, smoothing: Any, normalize: str, fix: str
) -> tuple[str | tuple[float, float], float]:
    """Give the rule's name or the two widths, and the smoothing."""
    check_choice("normalize", normalize, ("frozen", "full", "none"))
    check_choice("fix", fix, ("fpr", "fnr"))
    smoothing = check_width("smoothing", smoothing)
    if isinstance(bandwidth, str):
        return check_choice("bandwidth", bandwidth, RULES), smoothing
    single = type(bandwidth) is float or not np.iterable(bandwidth)
    pair = (bandwidth, bandwidth) if single else tuple(bandwidth)
    if len(pair) != 2:
        raise ValueError(f"bandwidth must be a rule, a number or a pair; found {bandwidth!r}")
    return (check_width("bandwidth", pair[0]), check_width("bandwidth", pair[1])), smoothing


def _from_afar(batch: Batch, alphas: list[float], threshold: float, rate: float) -> Array | float:
    """Give the gradient under kernels that reach the errors, as far as the loss is stalling.

    ``rate`` is the share of the loss that is mended by moving the threshold one unit.
    """
    scores, weights = batch.members(-batch.side)
    gaps = (scores - threshold) * batch.side
    if not (errors := gaps > 0).any():
        return 0.0
    reach = check_width(
        "bandwidth", _median(gaps[errors], None if weights is None else weights[errors])
    )
    lack = 1 - rate * reach / (_STALLING * fmean(alpha * (1 - alpha) for alpha in alphas))
    return lack * batch.loss(alphas, reach, reach)[2] if lack > 0 else 0.0


def _median(x: Array, weights: Array | None) -> float:
    """Give the lower median."""
    order = x.argsort()
    totals = np.cumsum(np.ones(len(x)) if weights is None else weights[order])
    return x.item(order[totals.searchsorted(totals[-1] / 2)])


def _through_scale(batch: Batch, grad: Array, deviation: float) -> Array:
    """Give the part of the gradient that only stretches the scores, which normalising undoes."""
    present = batch.rows[WEIGHTS, : batch.count] != 0
    z = np.where(present, batch.rows[SCORES, : batch.count] - batch.facts[MEAN], 0) / deviation
    return z * ((z * grad).sum() / (np.count_nonzero(present) - 1))
