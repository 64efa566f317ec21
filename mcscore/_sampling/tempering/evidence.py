"""Estimates log ∫exp(−V), and its standard error."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from .islands import island_means
from .path import Particles
from .potential import Potential
from .proposal import CrossFitted

# The particles that a fit must have in common with the target, for a bridge between them.
_LEAST_OVERLAP = 100
# The fit is to particles cut off at these quantiles, so that heavy tails do not spread it thin.
_BULK = 0.02, 0.98


class Evidence(NamedTuple):
    """The log of an integral, and the error of that log."""

    log: float
    stderr: float


def along_path(log_evidences: Array) -> Evidence:
    """Average the islands' products of mean weights, each of which is unbiased."""
    each = np.exp(log_evidences - log_evidences.max())
    return Evidence(float(log_evidences.max() + math.log(each.mean())), _relative_error(each))


def by_bridge(
    potential: Potential, particles: Particles, rng: np.random.Generator
) -> Evidence | None:
    """Compare settled particles with draws from a fit to them, if the two overlap.

    This is Bennett's acceptance ratio. Unlike the weights along a path, it counts the mass that
    only the last moves found.
    """
    fit = CrossFitted(np.clip(particles.x, *np.quantile(particles.x, _BULK, axis=0)), rng)
    fresh = fit.draw(rng)
    own = -particles.potential - fit.log_density(particles.x)
    return bridged(own, -potential.value(fresh) - fit.log_density(fresh))


def bridged(own: Array, drawn: Array) -> Evidence | None:
    """Take the log of exp(−V) over a density, at settled particles and at draws from that."""
    from scipy.optimize import brentq
    from scipy.special import expit

    shift = math.log(len(drawn) / len(own))
    own, drawn = own - shift, drawn - shift

    def imbalance(log_z: float) -> float:
        return expit(log_z - own).sum() - expit(drawn - log_z).sum()

    if imbalance(low := own.min() - 50) >= 0:
        return None
    log_z = brentq(imbalance, low, max(own.max(), drawn.max()) + 50, disp=False)
    sides = expit(log_z - own), expit(drawn - log_z)
    if sides[0].sum() < _LEAST_OVERLAP:
        return None
    errors = (max(_relative_error(side), _relative_error(island_means(side))) for side in sides)
    return Evidence(log_z, math.hypot(*errors))


def _relative_error(terms: Array) -> float:
    return float(terms.std(ddof=1) / terms.mean() / math.sqrt(len(terms)))
