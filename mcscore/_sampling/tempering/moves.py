"""Moves that leave a tempered density unchanged."""

import math
from typing import Any

import numpy as np

from ..._runtime.types import Array
from .path import Particles, Path
from .proposal import StudentMixture

# A stage ends when particles have, on average, moved as far as this many fresh draws would.
_RENEWALS = 1.5
_MOST_SWEEPS = 40


class Mover:
    """Metropolis moves, shaped by the particles' own clusters.

    Fresh proposals from the clusters carry particles between modes. Local steps handle whatever
    the clusters fit badly.
    """

    def __init__(self, path: Path, rng: np.random.Generator) -> None:
        self._path, self._rng = path, rng
        dim = len(path.center)
        # The optimal step sizes and acceptance rates for Langevin and random-walk moves.
        self._size = 1.6 / dim ** (1 / 6) if path.has_gradient else 2.4 / math.sqrt(dim)
        self._rate = 0.57 if path.has_gradient else 0.3

    def move(self, particles: Particles, beta: float) -> Particles:
        """Move the particles until they have mostly forgotten where they were."""
        n, dim = particles.x.shape
        clusters, renewed = StudentMixture(particles.x, self._rng), 0.0
        for _ in range(_MOST_SWEEPS):
            fresh = self._path.evaluate(clusters.draw(n, self._rng))
            ratio = clusters.log_density(particles.x) - clusters.log_density(fresh.x)
            renewed += self._accept(particles, fresh, ratio, beta).mean()
            proposal, ratio, jump = self._local(particles, clusters.shape, beta)
            accepted = self._accept(particles, proposal, ratio, beta)
            renewed += (jump[accepted] ** 2).sum() / (2 * dim * n)
            self._size *= math.exp(accepted.mean() - self._rate)
            if renewed >= _RENEWALS:
                break
        return particles

    def _local(
        self, particles: Particles, shape: Array, beta: float
    ) -> tuple[Particles, Any, Array]:
        """Propose a step. Also give the log ratio of proposal densities, and the whitened step."""
        # A range of sizes suits targets whose width varies from place to place.
        size = self._size * np.exp(self._rng.uniform(-2.5, 1, (len(particles.x), 1)))
        noise = self._rng.standard_normal(particles.x.shape)
        if not self._path.has_gradient:
            return self._path.evaluate(particles.x + size * noise @ shape.T), 0.0, size * noise

        def drift(at: Particles) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                push = -0.5 * size * (self._path.energy_gradient(at, beta) @ shape)
            return np.clip(np.nan_to_num(push), -10, 10)  # a steep wall must not fling particles

        step = noise + drift(particles)
        proposal = self._path.evaluate(particles.x + size * step @ shape.T)
        back = step + drift(proposal)
        return proposal, 0.5 * (noise**2 - back**2).sum(axis=1), size * step

    def _accept(self, particles: Particles, proposal: Particles, ratio: Any, beta: float) -> Array:
        """Replace the particles whose proposals pass the Metropolis test, and say which."""
        gain = self._path.energy(particles, beta) - self._path.energy(proposal, beta) + ratio
        accepted = gain > -self._rng.standard_exponential(len(gain))
        for field, new in zip(particles, proposal, strict=True):
            field[accepted] = new[accepted]
        return accepted
