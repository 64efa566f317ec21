"""Samples a fitted mixture, and keeps each column to the kind of values that the file has."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from .._runtime.types import Array
from .._validation.reliability import ReliabilityWarning
from .selection import Samples
from .source import build_estimator

# A column with no more values than this, each seen that often on average, gets no others.
_MOST_LEVELS, _FEWEST_REPEATS = 32, 5
# Noise, in steps between values. The narrow one lets a fit tell a few classes apart, and the wide
# one fills the steps, so that it spends no components on many.
_NARROW, _WIDE, _MOST_CLASSES = 0.1, 0.3, 4
# Draws of the fit that place the cuts between values.
_POOL, _POOL_NUMBERS = 100_000, 10_000_000


def new_rows(samples: Samples, model: Any, n: int, rng: int | None, **options: Any) -> Array:
    """Fit ``model``, which is a weighting of the samples, and give n rows in the file's units."""
    if samples.image_shape:
        made = model.smooth(progress=True).sample(n, rng=rng, progress=True, **options)
        return samples.center + samples.scale * made
    logs, own = np.asarray(model.log_weights), np.random.default_rng(0)
    kept = np.s_[:] if samples.log_weights is None else samples.log_weights > -np.inf
    x, blurred, discrete = samples.x[kept], samples.x.copy(), {}
    for k, column in enumerate(x.T):
        levels, which = np.unique(column, return_inverse=True)
        if 1 < len(levels) <= min(_MOST_LEVELS, len(x) / _FEWEST_REPEATS):
            discrete[k] = levels, np.bincount(which, np.exp(logs[kept]))
            width = np.diff(levels).min() * (_NARROW if len(levels) <= _MOST_CLASSES else _WIDE)
            blurred[:, k] += width * own.standard_normal(len(blurred))
    if discrete:
        # As a change of the file's weights, so that the ESS is still judged against theirs.
        logs = logs.copy()
        logs[kept] -= 0 if samples.log_weights is None else samples.log_weights[kept]
        model = build_estimator(replace(samples, x=blurred)).reweight(logs)
    fit = model.smooth(progress=True)
    made = np.array(fit.sample(n, rng=rng, progress=True, **options))
    if discrete:
        pool = _quietly_drawn(fit, min(_POOL, _POOL_NUMBERS // x.shape[1]), own)
        for k, (levels, shares) in discrete.items():
            cuts = np.quantile(pool[:, k], np.minimum(shares.cumsum()[:-1], 1))
            made[:, k] = levels[cuts.searchsorted(made[:, k])]
    new, old = (samples.center + samples.scale * each for each in (made, x))
    rounding = 1e-14 * (np.abs(samples.center) + samples.scale) * (samples.center != 0)
    return np.column_stack(list(map(_like, new.T, old.T, rounding)))


def _quietly_drawn(fit: Any, n: int, rng: np.random.Generator) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReliabilityWarning)  # sampling has given it
        return fit.draw(n, rng=rng)


def _like(new: Array, old: Array, rounding: float) -> Array:
    """Keep the old values' sign, their wholeness, and a bound of 1 on proportions.

    What the fit puts past a bound is reflected, as in a kernel density estimate.
    """
    whole = (np.abs(old - old.round()) <= rounding).all()
    sign = 1 if old.min() >= -rounding else -1 if old.max() <= rounding else 0
    if not sign:
        return new.round() + 0.0 if whole else new
    size = np.abs(new)
    if whole:
        size = np.maximum(size.round(), min(np.abs(old).min().round(), 1))
    elif np.abs(old).max() <= 1 + rounding:
        size = np.where(size > 1, np.abs(2 - size).clip(max=1), size)
    return sign * size + 0.0
