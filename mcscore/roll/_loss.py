"""The loss and its gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.roll.logistic import DEVIATION, MEAN, SCORES, WEIGHTS
from .._runtime.types import Array
from .._validation.checks import check_choice
from ._bandwidth import RULES, apply_rule, check_width
from ._batch import NEGATIVE, POSITIVE, Batch, check_alphas


class OneClassError(ValueError):
    """The batch lacks one of the two classes."""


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
    scale : float
        What the scores were divided by: their standard deviation, or 1.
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
    """
    alphas, single = check_alphas(alpha)
    rule, smoothing = check_options(bandwidth, smoothing, normalize, fix)
    batch = Batch("scores", scores, labels, weights, NEGATIVE if fix == "fpr" else POSITIVE)
    if not (batch.total(NEGATIVE) and batch.total(POSITIVE)):
        missing = "positives" if batch.total(NEGATIVE) else "negatives"
        detail = " of positive weight" if batch.weighted else ""
        raise OneClassError(f"labels must include both classes, but there are no {missing}{detail}")

    deviation = 0.0 if normalize == "none" else batch.facts.item(DEVIATION)
    scale = deviation or 1.0
    if isinstance(rule, str):
        (h0, rule0), (h1, rule1) = (
            _by_rule(batch, side, rule, scale) for side in (NEGATIVE, POSITIVE)
        )
    else:
        (h0, h1), rule0, rule1 = rule, "fixed", "fixed"
    widths = check_width("bandwidth", h0 * smoothing), check_width("bandwidth", h1 * smoothing)
    value, grad, thresholds = batch.loss(alphas, *(widths if fix == "fpr" else widths[::-1]))
    if normalize == "full" and deviation:
        grad -= _through_scale(batch, grad, deviation)
    return LossResult(
        value=value,
        grad=grad.reshape(batch.shape),
        threshold=thresholds[0] if single else np.array(thresholds),
        bandwidths=widths,
        rules=(rule0, rule1),
        scale=scale,
    )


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


def _by_rule(batch: Batch, side: float, rule: str, scale: float) -> tuple[float, str]:
    scores, weights = batch.members(side)
    h, used = apply_rule(rule, scores / scale, weights)
    return h * scale, used


def _through_scale(batch: Batch, grad: Array, deviation: float) -> Array:
    """Give the part of the gradient that only stretches the scores, which normalising undoes."""
    present = batch.rows[WEIGHTS, : batch.count] != 0
    z = np.where(present, batch.rows[SCORES, : batch.count] - batch.facts[MEAN], 0) / deviation
    return z * ((z * grad).sum() / (np.count_nonzero(present) - 1))
