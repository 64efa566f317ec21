"""Turns noised points into exponents, in one pass over them."""

from ..._runtime.jit import kernel
from ..._runtime.types import Array
from .records import Exponents


@kernel
def anchor_noise(
    u: Array, sigma: Array, alpha: Array, box: Array, out: Exponents, start: int, stop: int
) -> None:
    """Write −|u − αx|²/2σ² for points ``start`` to ``stop``, anchored at its peak in ``box``."""
    low, high = box[0], box[1]
    size = 0.0
    for k in range(len(low)):
        size = max(size, abs(low[k]), abs(high[k]))
    for query in range(start, stop):
        point, anchor, slope = u[query], out.anchor[query], out.slope[query]
        factor, far = alpha[query], False
        # A smaller σ would overflow, and selects the same nearest sample.
        level = max(sigma[query], 1e-140 * factor * (1 + size))
        for k in range(len(low)):
            peak = point[k] / factor
            peak = peak if peak > low[k] else low[k]  # also for 0/0
            anchor[k] = peak if peak < high[k] else high[k]
            slope[k] = point[k] - factor * anchor[k]
            far |= 1e-140 * abs(point[k]) > level
        for k in range(len(low) if far else 0):
            level = max(level, 1e-140 * abs(point[k]))
        inverse = 1 / level
        gain = factor * inverse
        for k in range(len(low)):
            slope[k] = slope[k] * inverse * gain
        out.curvature[query] = gain * gain
