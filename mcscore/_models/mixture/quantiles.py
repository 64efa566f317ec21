"""The quantiles of a mixture of normal distributions."""

import numpy as np

from ..._runtime.types import Array

# Halving the floats between two ends, and not the distance, reaches one float from any range.
_HALVINGS = 64


def mixture_quantiles(shares: Array, centers: Array, deviations: Array, levels: Array) -> Array:
    """Give each coordinate's quantiles (Q, d), by bisection between those of the components."""
    if not len(levels):
        return np.empty((0, centers.shape[1]))
    from scipy.special import ndtr, ndtri

    # Upper quantiles are lower ones of the mirror image, where the tail does not round to 1.
    signs, tails = np.where(levels > 0.5, -1, 1)[:, None], np.minimum(levels, 1 - levels)[:, None]
    centers = signs[..., None] * centers
    each = centers + ndtri(np.maximum(tails, 1e-300))[:, None] * deviations
    low, high = each.min(axis=1), each.max(axis=1)
    for _ in range(_HALVINGS):
        middle = _ranks((_ranks(low) >> 1) + (_ranks(high) + 1 >> 1)).view(float)
        with np.errstate(over="ignore"):
            z = (middle[:, None] - centers) / deviations.clip(1e-200)
        reached = shares @ ndtr(np.where((deviations == 0) & (z >= 0), np.inf, z)) >= tails
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return signs * np.where((tails > 0) | ~deviations.any(axis=0), high, -np.inf)


def _ranks(values: Array) -> Array:
    """Turn floats into integers in the same order, or such integers back into floats' bits."""
    bits = values.view(np.int64)
    return bits ^ (bits >> 63 & (2**63 - 1))
