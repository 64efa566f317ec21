"""A potential under observations and a tilt."""

from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from ..._sampling.tempering.potential import Potential
from ..._tilts.observation import Observation

# The potential is given about this many numbers at once.
BATCH_NUMBERS = 2**17


class Support(NamedTuple):
    """What is known of where a target is finite."""

    points: Array  # (m, d), inside it
    walled: bool  # whether it ends near the target's mass


class Target(NamedTuple):
    """exp(−V(x) + v·x − s|x|²/2), times the observations' likelihoods."""

    potential: Potential
    center: Array  # (d,): the tilt is measured from here, so that it does not cancel far from 0
    v: Array
    s: float = 0.0
    observations: tuple[Observation, ...] = ()
    regressed: bool = False  # which needs a gradient, and no finite jump in V

    @property
    def has_gradient(self) -> bool:
        return self.potential.grad_function is not None

    def log_tilt(self, x: Array) -> Array:
        """Give v·x − s|x|²/2 for points (m, d), less that at the centre."""
        gaps = x - self.center
        return np.einsum("ij,ij->i", gaps, self.v - self.s * (self.center + gaps / 2))

    def untilted_value(self, x: Array) -> Array:
        """Give V with the observations' quadratics."""
        values = self.potential.value(x)
        for observation in self.observations:
            values -= observation.log_likelihood(x)
        return values

    def untilted_gradient(self, x: Array) -> Array:
        """Give its gradient, at points inside the support."""
        gradients = self.potential.gradient(x)
        for seen in self.observations:
            pulls = (seen.read(x) - seen.y / seen.noise) / seen.noise
            if seen.matrix is None:
                gradients[:, seen.columns] += pulls
            else:
                gradients += pulls @ seen.matrix
        return gradients

    def value(self, x: Array) -> Array:
        """Give minus the log of the whole density, up to a constant."""
        return self.untilted_value(x) - self.log_tilt(x)

    def gradient(self, x: Array) -> Array:
        return self.untilted_gradient(x) - self.v + self.s * x

    def as_potential(self) -> Potential:
        """Give the whole as one potential of flattened points."""
        return Potential(self.value, self.gradient if self.has_gradient else None, self.v.shape)
