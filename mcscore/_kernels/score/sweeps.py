"""Steps that sweeps share. A block of points has one or two parts, of `LANES` each.

Exponents are in base 2 and in float64, whatever the type of the products. A sweep averages the
k values y, or for errors those and then their squares.
"""

import numpy as np

from ..._runtime.exp import LOG2_E
from ..._runtime.jit import step
from ..._runtime.types import Array
from ..._runtime.vector import LANES, Vector, fma, load
from .products import VALUES, write_totals
from .records import Averages, Exponents
from .samples import Samples


@step
def begin(queries: Exponents, first: int, terms: Array, peak: Array) -> None:
    """Put some exponents in the lanes of ``terms``, (2d + 1, LANES). Spare lanes repeat one."""
    count, d = queries.anchor.shape
    for lane in range(LANES):
        query = min(first + lane, count - 1)
        for k in range(d):
            terms[2 * k, lane] = queries.anchor[query, k]
            terms[2 * k + 1, lane] = queries.slope[query, k] * LOG2_E
        terms[2 * d, lane] = -0.5 * queries.curvature[query] * LOG2_E
        peak[lane] = -np.inf


@step
def add_exponents(x: Array, terms: Array, exponent: Vector) -> Vector:
    """Add each lane's ℓ(x)."""
    d = len(terms) // 2
    bend = load(terms, (2 * d, 0))
    for k in range(d):
        gap = x[k] - load(terms, (2 * k, 0))
        exponent = fma(gap, fma(gap, bend, load(terms, (2 * k + 1, 0))), exponent)
    return exponent


@step
def center_values(samples: Samples, x: Array, out: Array) -> None:
    """Fill ``out`` with a sample's y, and if there is room their squares."""
    k = len(x)
    for j in range(k):
        out[j] = (x[j] - samples.center[j]) / samples.unit[j]
    for j in range(k if len(out) == 2 * k else 0):
        out[k + j] = out[j] * out[j]


@step
def write_averages(
    samples: Samples, sums: Array, lane: int, peak: float, least: float, out: Averages, at: int
) -> None:
    """Finish a lane, as `write_totals` does. Means that come with squares are left as y."""
    share, means = 1 / write_totals(out, at, sums, lane, peak, least), out.mean[at]
    for k in range(len(means)):
        means[k] = sums[VALUES + k, lane] * share
    for k in range(len(means) if len(means) == len(samples.center) else 0):
        means[k] = samples.center[k] + means[k] * samples.unit[k]
