"""Paths of densities exp(−energy), as β goes from 0 to 1. The energy is linear in β."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.types import Array
from ..._validation.checks import finite_array
from .potential import Potential
from .proposal import student_log_peak

_FREEDOM = 4  # of the starting Student's t
_DEFAULT_SCALE = 10.0
# Rough points are often too close together, and starting too wide costs little.
_WIDENING = 2.0


class Particles(NamedTuple):
    """Points, and the potential at them."""

    x: Array  # (n, d)
    potential: Array  # (n,)


class Path(ABC):
    """The densities between a start and a target.

    Attributes
    ----------
    center, scale : ndarray, shape (d,)
        Roughly those of the start.
    advice : str
        For a user, if the target is not reached.
    """

    advice = "check that exp(-potential) has a finite integral, under the tilt if there is one"

    def __init__(self, potential: Potential, center: Array, scale: Array) -> None:
        self.potential, self.center, self.scale = potential, center, scale

    def evaluate(self, x: Array) -> Particles:
        return Particles(x, self.potential.value(x))

    @abstractmethod
    def gain(self, particles: Particles) -> Array:
        """Give the log of the target's density over the start's."""

    @abstractmethod
    def energy(self, particles: Particles, beta: float) -> Array:
        """Give −log density. At β = 0, the particles must be inside the support."""

    @abstractmethod
    def energy_gradient(self, x: Array, beta: float) -> Array:
        """Give its gradient, at points inside the support."""


class FromDensity(Path):
    """q^(1 − β)·exp(−βV), for a normalised q."""

    @abstractmethod
    def start_energy(self, x: Array) -> Array:
        """Give −log q."""

    @abstractmethod
    def start_gradient(self, x: Array) -> Array:
        """Give its gradient."""

    def gain(self, particles: Particles) -> Array:
        return self.start_energy(particles.x) - particles.potential

    def energy(self, particles: Particles, beta: float) -> Array:
        if beta == 1:
            return particles.potential.copy()
        return (1 - beta) * self.start_energy(particles.x) + beta * particles.potential

    def energy_gradient(self, x: Array, beta: float) -> Array:
        gradient = beta * self.potential.gradient(x)
        return gradient if beta == 1 else (1 - beta) * self.start_gradient(x) + gradient


class FromWide(FromDensity):
    """Starts from a wide, heavy-tailed Student's t."""

    advice = (
        "check that exp(-potential) has a finite integral, or pass initial= with points near its "
        "mass"
    )

    def __init__(self, potential: Potential, initial: Any) -> None:
        (d,) = potential.event_shape
        super().__init__(potential, *_center_and_scale(initial, d))
        self._log_peak = student_log_peak(_FREEDOM, d) - np.log(self.scale).sum()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((n, len(self.center)))
        return self.center + self.scale * z / np.sqrt(rng.chisquare(_FREEDOM, (n, 1)) / _FREEDOM)

    def start_energy(self, x: Array) -> Array:
        squares = np.square(gaps := x - self.center, out=gaps) @ self.scale**-2.0
        return 0.5 * (_FREEDOM + x.shape[1]) * np.log1p(squares / _FREEDOM) - self._log_peak

    def start_gradient(self, x: Array) -> Array:
        z = (x - self.center) / self.scale
        pull = (_FREEDOM + z.shape[1]) / (_FREEDOM + np.einsum("ij,ij->i", z, z))
        return pull[:, None] * z / self.scale


class BetweenTilts(Path):
    """exp(−V) under the tilts on a straight line, from (v[0], s[0]) to (v[1], s[1])."""

    def __init__(self, potential: Potential, v: Array, s: Array, x: Array) -> None:
        """``x`` are points from the start."""
        super().__init__(potential, x.mean(axis=0), x.std(axis=0) + 1e-100)
        self._v, self._s = v, s

    def tilt(self, beta: float) -> tuple[Array, float]:
        v, s = ((1 - beta) * ends[0] + beta * ends[1] for ends in (self._v, self._s))
        return v, s

    def gain(self, particles: Particles) -> Array:
        return self._log_ratio(particles.x, self._v[1] - self._v[0], self._s[1] - self._s[0])

    def energy(self, particles: Particles, beta: float) -> Array:
        return particles.potential - self._log_ratio(particles.x, *self.tilt(beta))

    def energy_gradient(self, x: Array, beta: float) -> Array:
        v, s = self.tilt(beta)
        return self.potential.gradient(x) - v + s * x

    def _log_ratio(self, x: Array, v: Array, s: float) -> Array:
        gaps = x - self.center  # so that data far from the origin do not cancel
        return gaps @ (v - s * self.center) - 0.5 * s * np.einsum("ij,ij->i", gaps, gaps)


def _center_and_scale(initial: Any, d: int) -> tuple[Array, Array]:
    if initial is None:
        return np.zeros(d), np.full(d, _DEFAULT_SCALE)
    points = finite_array("initial", initial)
    if points.ndim != 2 or points.shape[1] != d or not len(points):
        raise ValueError(f"initial must have shape (m, {d}); found {points.shape}")
    varies = np.ptp(points, axis=0) > 0
    return points.mean(axis=0), np.where(varies, _WIDENING * points.std(axis=0), _DEFAULT_SCALE)
