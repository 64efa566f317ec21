"""Finds a target by tempering from a guide, where the guide's own draws do not reach it."""

import numpy as np

from ..._runtime.types import Array
from ..._sampling.tempering.path import FromDensity
from ..._sampling.tempering.smc import Run, Stage
from .guide import Guide
from .target import Target

# The particles of a run: at least so many, and so many for each dimension.
_PARTICLES, _PARTICLES_EACH = 4000, 20


class FromGuide(FromDensity):
    """Tempers from a guide to a target."""

    def __init__(self, guide: Guide, target: Target) -> None:
        super().__init__(target.as_potential(), guide.center, guide.spread)
        self._guide = guide

    def start_energy(self, x: Array) -> Array:
        return -self._guide.noiseless(x)["log_density"]

    def start_gradient(self, x: Array) -> Array:
        return -self._guide.noiseless(x)["score"]


def temper(guide: Guide, target: Target, rng: np.random.Generator) -> tuple[Run, Stage]:
    """Give a run, and its last stage."""
    path, count = FromGuide(guide, target), max(_PARTICLES, _PARTICLES_EACH * len(target.v))
    run = Run(path, 1, rng)
    for stage in run.stages(path.evaluate(guide.draw(count, rng))):
        last = stage
    return run, last


def refitted(guide: Guide, target: Target, rng: np.random.Generator) -> tuple[Guide, Array]:
    """Give a guide of the target, and particles from other islands than it was fitted to."""
    x = temper(guide, target, rng)[1].particles.x
    fitted, others = np.split(x, [len(x) * 7 // 8])
    return Guide.fitted(fitted, np.ones(len(fitted)), rng, guide.whole.threads), others
