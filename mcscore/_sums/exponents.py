"""Noise and tilts as exponents, and their algebra.

X given u is a tilt of p with θ = αu/σ² and λ = α²/σ², so tilting first just adds (v, s) to
(θ, λ). That addition is the map (u, σ) → (u′, σ′), and it has no singular point at α = 0.
"""

from functools import partial
from typing import Any

import numpy as np

from .._kernels.score.anchors import anchor_noise
from .._kernels.score.records import Exponents
from .._runtime.threads import run
from .._runtime.types import Array


def _peak(numerator: Array, denominator: Array, box: Any, origin: Array | None = None) -> Array:
    """Give the point of the box nearest to origin + numerator/denominator, or any for 0/0."""
    with np.errstate(all="ignore"):
        peak = np.divide(numerator, denominator[:, None], order="C")
    if origin is not None:
        peak += origin
    return np.fmin(np.fmax(peak, box[0], out=peak), box[1], out=peak)


def noise_exponents(
    u: Array, sigma: Array, alpha: Array, box: Array, threads: int | None = None
) -> Exponents:
    """Give −|u − αx|²/2σ², less its value at the anchor, for u of shape (M, d)."""
    out = Exponents(np.empty(u.shape), np.empty(u.shape), np.empty(len(u)))
    inputs = (np.require(array, np.float64, ["C", "A", "W"]) for array in (u, sigma, alpha, box))
    run(partial(anchor_noise, *inputs, out), len(u), 10 + 2 * u.shape[1], threads)
    return out


def tilt_exponents(v: Array, s: Array, box: Array) -> Exponents:
    """Give v·x − s|x|²/2, less its value at the anchor, for v of shape (T, d)."""
    return tilt_at(_peak(v, s, box), v, s)


def tilt_at(anchor: Array, v: Array, s: Array) -> Exponents:
    """Give the same, measured from the given anchors (T, d)."""
    return Exponents(anchor, np.subtract(v, s[:, None] * anchor, order="C"), s.copy())


def value_at(exponents: Exponents, x: Array) -> Array:
    """Give ℓ(x)."""
    gap = x - exponents.anchor
    middle_slope = exponents.slope - 0.5 * exponents.curvature[..., None] * gap
    return np.einsum("...k,...k->...", gap, middle_slope)


def slope_at(exponents: Exponents, x: Array) -> Array:
    """Give ∇ℓ(x)."""
    return exponents.slope - exponents.curvature[..., None] * (x - exponents.anchor)


def add(noise: Exponents, tilt: Exponents, bulk: Array) -> Exponents:
    """Give the sum, less its value at the new anchor. ``tilt`` may hold just one.

    A far-off value must not draw the anchor away, so it stays in the bulk, or as far out as that
    of either term.
    """
    curvature = noise.curvature + tilt.curvature
    start = (
        noise.anchor
        if noise.curvature.all()
        else np.where(noise.curvature[:, None] > 0, noise.anchor, tilt.anchor)
    )
    low = np.minimum(np.minimum(bulk[0], tilt.anchor), start)
    high = np.maximum(np.maximum(bulk[1], tilt.anchor), start)
    slope = noise.slope + slope_at(tilt, start)
    return add_at(noise, tilt, _peak(slope, curvature, (low, high), start))


def add_at(first: Exponents, second: Exponents, anchor: Array) -> Exponents:
    """Give the same, measured from the given anchors."""
    slope = slope_at(first, anchor) + slope_at(second, anchor)
    return Exponents(anchor, slope, first.curvature + second.curvature)


def select(exponents: Exponents, rows: Any) -> Exponents:
    """Give some of the exponents."""
    return Exponents(*(field[rows] for field in exponents))
