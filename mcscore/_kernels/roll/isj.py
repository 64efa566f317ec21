"""The Improved Sheather–Jones equation (Botev, Grotowski and Kroese, 2010)."""

import math

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel, step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, fma, full, lane_sum, load

GRID = 1024
# Frequencies 1 … GRID − 1, padded to whole vectors.
FREQUENCIES = 1056
_DEEPEST = 7  # the derivative at which the plug-in chain starts

_SQUARES = (np.pi * np.arange(1, FREQUENCIES + 1)) ** 2
_POWERS = 0.5 * _SQUARES ** np.arange(_DEEPEST + 1)[:, None]
# For each derivative s: (2s − 1)!!·2(1 + 2^−(s + 1/2))/(3√2π).
_CONSTANTS = np.array(
    [
        math.prod(range(1, 2 * s, 2)) * 2 * (1 + 0.5 ** (s + 0.5)) / (3 * math.sqrt(2 * math.pi))
        for s in range(_DEEPEST)
    ]
)


@kernel
def bin_linearly(
    values: Array, weights: Array, low: float, pad: float, width: float, out: Array
) -> None:
    """Share each weight between the two nearest grid points. The grid starts at low − pad."""
    for i in range(len(values)):
        place = (values[i] - low + pad) / width
        cell = int(place)
        upper = (place - cell) * weights[i]
        out[cell] += weights[i] - upper
        out[cell + 1] += upper


@kernel
def isj_residual(t: float, count: float, spectrum: Array) -> float:
    """Give t less the optimal squared bandwidth that t implies, for squared cosine coefficients."""
    time, norm = t, 0.0
    for s in range(_DEEPEST, 1, -1):
        norm = _derivative_norm(s, time, spectrum)
        if s == _DEEPEST and norm <= 0:
            return -1.0
        time = (_CONSTANTS[s - 1] / (count * norm)) ** (2 / (1 + 2 * s))
    return t - (2 * count * math.sqrt(math.pi) * norm) ** -0.4


@step
def _derivative_norm(s: int, time: float, spectrum: Array) -> float:
    """Give ∫(f⁽ˢ⁾)² for the density smoothed for the given time."""
    total = full(spectrum, 0)
    for k in range(0, FREQUENCIES, LANES):
        if k and _SQUARES[k] * time > 130:  # the rest is under rounding
            break
        damping = exp2_above(load(_SQUARES, k) * (-time * LOG2_E), -1020)
        total = fma(load(_POWERS, (s, k)) * load(spectrum, k), damping, total)
    return lane_sum(total)
