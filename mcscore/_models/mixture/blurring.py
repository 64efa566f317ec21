"""Keeps a component that rests on a few rows from giving those rows away."""

import numpy as np

from ..._runtime.types import Array
from .em import Fit

# A component on fewer rows than this would describe them, and not their distribution.
FEWEST_ROWS = 5
# The share of the other components' deviation that it gains, in every direction.
_WIDTH = 0.5
# The share of the way that it moves toward them: enough to change a far value's second digit.
_LEAST_MOVE, _MOST_MOVE = 0.02, 0.08
# A coordinate this many deviations out gains no width. That would turn the component's axes, and
# spread the coordinate's rounding error over the others.
_FURTHEST = 1e8


def blurred(fit: Fit, thin: Array, rng: np.random.Generator) -> Fit:
    """Widen the components marked ``thin``, and move them toward the rest. The mean is kept.

    Width alone cannot hide a far value. A Gaussian that wide would take all the weight under a
    tilt, even one that points away from it.
    """
    if not thin.any():
        return fit
    weights, means, roots = (array.copy() for array in fit)
    center, root = _one_gaussian(Fit(*(array[~thin] for array in fit)))
    others = weights[~thin].sum()
    kept = 1 - rng.uniform(_LEAST_MOVE, _MOST_MOVE, thin.sum()) * others / weights.sum()
    means[thin] = center + kept[:, None] * (means[thin] - center)
    weights[thin] /= kept
    weights[~thin] *= 1 - weights[thin] @ (1 - kept) / others
    near = abs(means[thin] - center) <= _FURTHEST * np.linalg.norm(root, axis=1)
    extra = _WIDTH * root * near[..., None]
    roots[thin] = _square(np.concatenate([roots[thin], extra], axis=2))
    return Fit(weights, means, roots)


def _one_gaussian(fit: Fit) -> tuple[Array, Array]:
    """Give a mixture's mean, and a square root of its covariance."""
    shares = fit.weights / fit.weights.sum()
    gaps = fit.means - fit.means[0]  # so that a constant column is exactly 0
    mean = shares @ gaps
    columns = np.dstack([fit.roots, gaps - mean]) * np.sqrt(shares)[:, None, None]
    return fit.means[0] + mean, _square(np.hstack(list(columns)))


def _square(roots: Array) -> Array:
    """Give roots (..., d, d) of the same covariances as the wider ``roots``."""
    return np.asarray(np.linalg.qr(roots.swapaxes(-1, -2), mode="r")).swapaxes(-1, -2)
