"""Carries particles along a path of densities, by sequential Monte Carlo.

Each stage raises β, reweights, resamples and then moves them by Metropolis steps. The islands
share the stages and the shapes of the moves, but never a particle.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.progress import progress_bar
from ..._runtime.types import Array, Seed
from ..._validation.checks import check_result_size, whole_number
from .checks import check_gradient
from .evidence import Evidence, along_path, by_bridge
from .islands import island_bounds, island_means, resample
from .memory import Memory
from .moves import Mover
from .path import FromWide, Particles, Path
from .potential import Potential

# Each stage keeps this share of the effective sample size.
_KEPT_ESS = 0.75
_MOST_STAGES = 300
# The correlation with their past that particles may keep: in a stage, and where they are used.
_KEPT_IN_STAGE, _KEPT_AT_END = 0.15, 0.05
# A stage may evaluate V this often for each particle, and more for each coordinate.
_BUDGET, _BUDGET_EACH = 80, 8
# Settling may take as long as this many stages.
_SETTLING_STAGES = 10
# Particles this many starting scales away are following a density with no finite integral.
_RUNAWAY = 1e15
# Particles that end this many starting scales away got there by moves, which no weight counts.
_ASTRAY = 10


class Stage(NamedTuple):
    """Particles of equal weight, at one β."""

    particles: Particles
    beta: float
    log_evidences: Array  # each island's log of this density's integral over the start's


class Run:
    """One run along a path. ``effort`` multiplies its moves."""

    def __init__(self, path: Path, effort: float, rng: np.random.Generator) -> None:
        self._path, self._rng, self._mover = path, rng, Mover(path, rng)
        # Mixing again from scratch makes effort count even where no correlation shows.
        self._repeats = math.ceil(effort)
        self._budget = effort * (_BUDGET + _BUDGET_EACH * len(path.center))

    def stages(self, particles: Particles) -> Iterator[Stage]:
        """Yield each stage up to β = 1, given particles from the start."""
        beta, log_evidences = 0.0, np.zeros(len(island_bounds(len(particles.x))) - 1)
        for _ in range(_MOST_STAGES):
            gain = self._path.gain(particles)
            rise = _next_rise(gain, 1 - beta)
            beta = 1.0 if rise == 1 - beta else beta + rise
            weights = np.exp(rise * (gain - gain.max()))
            with np.errstate(divide="ignore"):
                log_evidences = log_evidences + rise * gain.max() + np.log(island_means(weights))
            chosen = resample(weights, self._rng)
            particles = Particles(*(field[chosen] for field in particles))
            for _ in range(self._repeats):
                self._mix(particles, beta, _KEPT_IN_STAGE, self._budget / self._repeats)
            yield Stage(particles, beta, log_evidences)
            if beta == 1:
                return
        raise self._not_reached(f"it stopped at β = {beta:.3g}")

    def settle(self, stage: Stage) -> tuple[int, ...]:
        """Move a stage's particles until they forget it, and stop drifting, in the tails too.

        Give the coordinates that did not, the slowest first.
        """
        stop, owed = self._mover.evaluations + _SETTLING_STAGES * self._budget, 1
        while True:
            memory, budget = Memory(stage.particles, tails=True), stop - self._mover.evaluations
            left = self._mix(stage.particles, stage.beta, _KEPT_AT_END, budget, tails=True)
            left = left + memory.drifted(stage.particles)
            # A drift dies away slowly, and goes on for a round after it is too small to see.
            owed = 2 if left.any() else owed - 1
            if not owed or (self._mover.evaluations >= stop and not left.any()):
                return ()
            if self._mover.evaluations >= stop:
                # If only V is slow, every coordinate may be to blame.
                left = left[:-1] if left[:-1].any() else np.ones(len(left) - 1)
                return tuple(np.argsort(-left, kind="stable")[: np.count_nonzero(left)].tolist())

    def _mix(
        self, particles: Particles, beta: float, kept: float, budget: float, tails: bool = False
    ) -> Array:
        left = self._mover.mix(particles, beta, kept, budget, tails)
        if np.abs((particles.x - self._path.center) / self._path.scale).max() > _RUNAWAY:
            raise self._not_reached("the particles keep drifting")
        return left

    def _not_reached(self, cause: str) -> ValueError:
        return ValueError(f"tempering did not reach the target ({cause}); {self._path.advice}")


def particle_count(n: Any, d: int) -> int:
    """Refuse too few particles to shape moves by, or too many to hold."""
    n = whole_number("n", n, least=4 * (d + 1))
    check_result_size((n,), d)
    return n


def temper(
    potential: Potential, n: int, initial: Any, effort: float, rng: Seed, progress: bool
) -> tuple[Array, Evidence, tuple[int, ...]]:
    """Give samples of exp(−V), its evidence, and the coordinates that did not mix."""
    path, rng = FromWide(potential, initial), np.random.default_rng(rng)
    last, slow = _temper(path, n, effort, rng, progress)
    if np.median(np.abs(last.particles.x - path.center) / path.scale, axis=0).max() > _ASTRAY:
        last, slow = _temper(FromWide(potential, last.particles.x), n, effort, rng, progress)
    evidence = by_bridge(potential, last.particles, rng) or along_path(last.log_evidences)
    return last.particles.x, evidence, slow


def _temper(
    path: FromWide, n: int, effort: float, rng: np.random.Generator, progress: bool
) -> tuple[Stage, tuple[int, ...]]:
    particles, run, beta = path.evaluate(path.draw(n, rng)), Run(path, effort, rng), 0.0
    if (inside := np.count_nonzero(particles.potential < np.inf)) <= len(path.center) + 1:
        raise ValueError(
            f"potential is finite at only {inside} of {n} starting points; pass initial= with "
            "some points inside the support"
        )
    check_gradient(path.potential, particles.x[particles.potential.argsort()[:inside]], rng)
    with progress_bar(progress, "Tempering", 1) as advance:
        for stage in run.stages(particles):
            advance(stage.beta - beta)
            beta = stage.beta
        return stage, run.settle(stage)


def _next_rise(gain: Array, room: float) -> float:
    """Find how far β can rise while the weights exp(rise·gain) keep enough of their ESS."""
    gain = gain[gain > -np.inf] - gain.max()

    def keeps(rise: float) -> bool:
        weights = np.exp(rise * gain)
        return bool(weights.sum() ** 2 >= _KEPT_ESS * len(gain) * (weights * weights).sum())

    if keeps(room):
        return room
    low, high = -700.0, math.log(room)
    for _ in range(18):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(math.exp(middle)) else (low, middle)
    return math.exp(low)
