"""Moves that leave one density of a path unchanged."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from ..._runtime.types import Array
from .coordinate import CoordinateProposal
from .memory import Memory
from .path import Particles, Path
from .proposal import CrossFitted


class Mover:
    """Metropolis moves, shaped by the particles themselves.

    Fresh proposals from their clusters carry particles between modes, and local steps handle
    whatever the clusters fit badly. Where those are slow, coordinates move one at a time.

    Attributes
    ----------
    evaluations : int
        Of the potential so far, for each particle.
    """

    def __init__(self, path: Path, rng: np.random.Generator, singly: bool = True) -> None:
        self._singly = singly
        self._path, self._rng, self.evaluations = path, rng, 0
        d, self._langevin = len(path.center), path.potential.grad_function is not None
        # The optimal step sizes and acceptance rates for Langevin and random-walk moves.
        self._size = 1.6 / d ** (1 / 6) if self._langevin else 2.4 / math.sqrt(d)
        self._rate = 0.57 if self._langevin else 0.3

    def mix(
        self, particles: Particles, beta: float, kept: float, budget: float, tails: bool = False
    ) -> Array:
        """Move the particles until their correlations with where they were fall to ``kept``.

        Stop short after ``budget`` evaluations. Give the correlations that are too high, or 0.
        With ``tails``, look for mass beyond the particles, and mix the outermost ones too.
        """
        memory, clusters = Memory(particles, tails), CrossFitted(particles.x, self._rng)
        proposal_for = cache(partial(CoordinateProposal, particles.x.copy(), rng=self._rng))
        self._particles, self._beta = particles, beta
        self._energy = self._path.energy(particles, beta)
        stop, left = self.evaluations + budget, np.ones(len(self._path.center) + 1)
        kept, first = max(kept, memory.noise), True
        while True:
            # At first, and while only V is slow, as it is in a spike that no coordinate shows.
            if tails and (first or left[:-1].max() <= kept):
                self._move_singly(proposal_for(j).scale for j in range(len(left) - 1))
            first = False
            self._move_jointly(clusters)
            worst, left = left.max(), memory.correlations(particles)
            slow = np.flatnonzero(left[:-1] > kept)
            # For the cost of moving each slow coordinate, joint moves would do less than that.
            if self._singly and len(slow) and (left.max() / worst) ** len(slow) > 1 / math.e:
                for one in map(proposal_for, slow):
                    self._move_singly([one.fresh, one.step] + [one.scale] * tails)
                left = memory.correlations(particles)
            if left.max() <= kept or self.evaluations >= stop:
                return np.where(left > kept, left, 0)

    def _move_singly(self, proposals: Iterable[Callable[..., tuple[Array, Array]]]) -> None:
        for propose in proposals:
            moved, ratio = propose(self._particles.x, self._rng)
            self._accept(self._path.evaluate(moved), ratio)

    def _move_jointly(self, clusters: CrossFitted) -> None:
        fresh = clusters.draw(self._rng)
        ratio = clusters.log_density(self._particles.x) - clusters.log_density(fresh)
        self._accept(self._path.evaluate(fresh), ratio)
        self._size *= math.exp(self._accept(*self._local(clusters.shape)) - self._rate)

    def _local(self, shape: Array) -> tuple[Particles, Any]:
        """Propose a step. Also give the log ratio of proposal densities."""
        x = self._particles.x
        # A range of sizes suits targets whose width varies from place to place.
        size = self._size * np.exp(self._rng.uniform(-2.5, 1, (len(x), 1)))
        noise = self._rng.standard_normal(x.shape)
        if not self._langevin:
            return self._path.evaluate(x + size * noise @ shape.T), 0.0

        def drift(at: Particles) -> Array:
            gradient = np.zeros(x.shape)
            with np.errstate(over="ignore", invalid="ignore"):
                if (inside := at.potential < np.inf).any():
                    gradient[inside] = self._path.energy_gradient(at.x[inside], self._beta)
                push = -0.5 * size * (gradient @ shape)
            # Any drift is valid, since the test allows for it, and a wall must not fling particles.
            return np.clip(np.nan_to_num(push), -10, 10)

        step = noise + drift(self._particles)
        proposal = self._path.evaluate(x + size * step @ shape.T)
        back = step + drift(proposal)
        return proposal, 0.5 * (noise**2 - back**2).sum(axis=1)

    def _accept(self, proposal: Particles, ratio: Any) -> float:
        """Replace the particles whose proposals pass the Metropolis test, and give their share."""
        energy = self._path.energy(proposal, self._beta)
        accepted = self._energy - energy + ratio > -self._rng.standard_exponential(len(energy))
        for field, new in zip([*self._particles, self._energy], [*proposal, energy], strict=True):
            field[accepted] = new[accepted]
        self.evaluations += 1
        return float(accepted.mean())
