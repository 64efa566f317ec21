"""The obvious estimator in plain NumPy, which reweights the samples for each tilt.

It is slow, and is here to be read and to check the fast ones against.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ._models.arguments import check_sample_shape
from ._runtime.types import Array
from ._validation import checks, shapes

__all__ = ["denoise", "score"]


def denoise(
    samples: ArrayLike,
    u: ArrayLike,
    sigma: ArrayLike,
    *,
    v: ArrayLike = 0,
    s: float = 0,
    weights: ArrayLike | None = None,
    alpha: ArrayLike | None = None,
) -> Array:
    """Estimate E[X | αX + σZ = u] under the tilt exp(v·x − s|x|²/2).

    Parameters
    ----------
    samples : array_like, shape (N,) + event
    u : array_like, shape batch + event
    sigma : array_like, broadcastable to batch
    v : array_like, scalar or shape event
    s : float
    weights : array_like, shape (N,), optional
    alpha : array_like, broadcastable to batch, optional
        √(1 − σ²) by default.

    Returns
    -------
    ndarray, shape batch + event

    Examples
    --------
    >>> mcscore.naive.denoise([-1.0, 1.0], [0.0, 1.0], 1.0, v=0.5, alpha=1).round(3)  # tanh(u + v)
    array([0.462, 0.905])
    """
    samples, u, sigma, alpha = _line_up(samples, u, sigma, alpha)
    v, s = shapes.one_tilt(v, s, samples.shape[1:])
    log_weights = checks.as_log_weights(weights, None, len(samples))
    checks.check_some_weight(log_weights.max())
    present = log_weights > -np.inf
    x = samples.reshape(len(samples), -1)[present]
    log_weights = log_weights[present] + x @ v - 0.5 * s * (x**2).sum(axis=1)

    denoised = np.empty((sigma.size, x.shape[1]))
    for m, point in enumerate(u.reshape(denoised.shape)):
        squares = ((point - alpha.flat[m] * x) ** 2).sum(axis=1)
        if sigma.flat[m] ** 2 == 0:
            denoised[m] = x[squares.argmin()]
            continue
        with np.errstate(over="ignore"):
            exponents = log_weights - 0.5 * (squares - squares.min()) / sigma.flat[m] ** 2
        r = np.exp(exponents - exponents.max())
        denoised[m] = r @ x / r.sum()
    return denoised.reshape(u.shape)[()]


def score(
    samples: ArrayLike,
    u: ArrayLike,
    sigma: ArrayLike,
    *,
    v: ArrayLike = 0,
    s: float = 0,
    weights: ArrayLike | None = None,
    alpha: ArrayLike | None = None,
) -> Array:
    """Estimate the score (α·E[X | u] − u)/σ² under the tilt exp(v·x − s|x|²/2).

    Parameters
    ----------
    samples, u, sigma, v, s, weights, alpha
        As for `denoise`, with σ > 0.

    Returns
    -------
    ndarray, shape batch + event

    Examples
    --------
    >>> mcscore.naive.score([0.0], [1.0, -2.0], 0.5)  # -u/σ²
    array([-4.,  8.])
    """
    samples, u, sigma, alpha = _line_up(samples, u, sigma, alpha)
    if not sigma.all():
        raise ValueError("sigma must be positive, because samples have no score without noise")
    denoised = denoise(samples, u, sigma, v=v, s=s, weights=weights, alpha=alpha)
    by_query = sigma.shape + (1,) * (samples.ndim - 1)
    return (alpha.reshape(by_query) * denoised - u) / sigma.reshape(by_query) ** 2


def _line_up(
    samples: ArrayLike, u: ArrayLike, sigma: ArrayLike, alpha: ArrayLike | None
) -> tuple[Array, Array, Array, Array]:
    samples, u = checks.finite_array("samples", samples), checks.finite_array("u", u)
    check_sample_shape(samples.shape, None)
    event = samples.shape[1:]
    batch = shapes.batch_shape("u", u.shape, event, len(samples))
    sigma, alpha = shapes.noise_levels(sigma, alpha, u.shape, len(event))
    batch = shapes.broadcast_shapes(u=batch, sigma=sigma.shape, alpha=alpha.shape)
    checks.check_result_size(batch, math.prod(event))
    sigma, alpha = np.broadcast_to(sigma, batch), np.broadcast_to(alpha, batch)
    return samples, np.broadcast_to(u, batch + event), sigma, alpha
