"""Potentials whose evidence is known, for the tests and the benchmarks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad
from scipy.special import gammaln, ndtr

LOG_ROOT_TAU = np.log(2 * np.pi) / 2


class Target(NamedTuple):
    potential: Callable
    dim: int
    log_evidence: float


class Counted:
    """A potential that counts the points at which it is asked."""

    def __init__(self, potential):
        self.potential, self.evaluations = potential, 0

    def __call__(self, x):
        self.evaluations += len(x)
        return self.potential(x)


def double_well(a):
    return a * a * (a * a - 6) - a / 2


def well_mass(low, high):
    return quad(lambda a: np.exp(-double_well(a)), low, high)[0]


DEEPER_WELL = well_mass(0, 6) / well_mass(-6, 6)


def gaussian(dim):
    return Target(lambda x: (x * x).sum(axis=1) / 2, dim, dim * LOG_ROOT_TAU)


def many_well(dim):
    def potential(x):
        return (double_well(x[:, ::2]) + x[:, 1::2] ** 2 / 2).sum(axis=1)

    return Target(potential, dim, dim / 2 * (np.log(well_mass(-6, 6)) + LOG_ROOT_TAU))


def funnel(dim, axes=None):
    """Neal's funnel, perhaps along other ``axes``."""

    def potential(x):
        x = x if axes is None else x @ axes
        rest = np.exp(-x[:, 0]) * (x[:, 1:] ** 2).sum(axis=1) + (dim - 1) * x[:, 0]
        return x[:, 0] ** 2 / 18 + rest / 2

    return Target(potential, dim, dim * LOG_ROOT_TAU + np.log(3))


RING = Target(lambda x: 2 * ((x * x).sum(axis=1) - 4) ** 2, 2, np.log(np.pi**3 / 2) / 2)
CAUCHY = Target(lambda x: np.log1p(x * x).sum(axis=1), 2, 2 * np.log(np.pi))
BOX = Target(lambda x: np.where((np.abs(x) < 3).all(axis=1), 7, np.inf), 2, np.log(36) - 7)


def on_positives(of_log):
    """Give the potential that is ``of_log(log x)`` for x > 0, with a wall at 0."""
    return lambda x: np.where(x[:, 0] > 0, of_log(np.log(np.abs(x[:, 0]) + 1e-300)), np.inf)


GAMMA = Target(on_positives(lambda t: 0.8 * t + np.exp(t)), 1, gammaln(0.2))
LOGNORMAL = Target(on_positives(lambda t: t + t * t / 18), 1, LOG_ROOT_TAU + np.log(3))

EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def eight_schools(v=0.0):
    """Give the posterior of (μ, log τ, z₁…z₈) with the tilt v on μ, and the mean of τ."""

    def prior(log_tau):
        return np.logaddexp(0, 2 * log_tau - np.log(25)) - log_tau

    def potential(x):
        mu, log_tau, z = x[:, 0], x[:, 1], x[:, 2:]
        misfit = (EFFECTS - mu[:, None] - np.exp(log_tau)[:, None] * z) / ERRORS
        return (misfit**2 + z**2).sum(axis=1) / 2 + mu**2 / 50 - v * mu + prior(log_tau)

    def density(log_tau):  # given τ the rest is Gaussian
        variances = ERRORS**2 + np.exp(2 * log_tau)
        precision, pull = 1 / 25 + (1 / variances).sum(), v + (EFFECTS / variances).sum()
        logs = np.log(variances / ERRORS**2).sum() + np.log(precision)
        misfit = (EFFECTS**2 / variances).sum() - pull**2 / precision
        return np.exp(-(logs + misfit) / 2 - prior(log_tau))

    mass, total = (quad(lambda t, k=k: np.exp(k * t) * density(t), -25, 10)[0] for k in (0, 1))
    return Target(potential, 10, np.log(mass) + 9 * LOG_ROOT_TAU), total / mass


TILTED_SCHOOLS, TILTED_TAU = eight_schools(1.6)
# Each target with a quantity that is hard to get right, and its true mean.
FIGURES = {
    "Gaussian": (gaussian(10), lambda x: x[:, 0], 0),
    "Gamma(0.2)": (GAMMA, lambda x: x[:, 0], 0.2),
    "lognormal": (LOGNORMAL, lambda x: x[:, 0] > 100, ndtr(-np.log(100) / 3)),
    "tilted eight schools": (TILTED_SCHOOLS, lambda x: np.exp(x[:, 1]), TILTED_TAU),
}
