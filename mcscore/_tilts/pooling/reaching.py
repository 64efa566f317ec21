"""Chooses tilts at which to draw more samples, and draws them."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from ..._sampling.tempering.path import BetweenTilts
from ..._sampling.tempering.potential import Potential
from ..._sampling.tempering.smc import Run
from ..._sums.exponents import tilt_at, value_at
from ..._sums.store import SampleStore
from ..tilts import Tilts
from .sets import Sets

# The distance between new sets, in standard deviations of their log ratio. Two normal sets then
# have 13% in common, and every tilt between them keeps a quarter of one's samples.
_SPACING = 3.0
# The samples of each set that measure its distance to a tilt.
_SCOUTS = 200


class NewSet(NamedTuple):
    """Samples of one tilt."""

    x: Array  # (n, d)
    v: Array  # (d,)
    s: float
    slow: tuple[int, ...]  # coordinates that did not mix


def farthest(store: SampleStore, sets: Sets, targets: Tilts) -> tuple[int, int]:
    """Give the target that is farthest from its nearest set, and that set."""
    distances = np.empty((len(targets.s), len(sets.s)))
    for k, span in enumerate(sets.spans):
        totals = np.cumsum(sets.draws[span])
        x = store.points(
            span.start + totals.searchsorted(np.arange(0.5, _SCOUTS) / _SCOUTS * totals[-1])
        )
        for t, (v, s) in enumerate(zip(targets.v - sets.v[k], targets.s - sets.s[k], strict=True)):
            distances[t, k] = value_at(tilt_at(x[:1], v, np.array([s])), x).std()
    target = int(distances.min(axis=1).argmax())
    return target, int(distances[target].argmin())


def bridge(potential: Potential, x: Array, ends: Tilts, rng: np.random.Generator) -> list[NewSet]:
    """Carry points from one tilt to another. Give a set there, and as few between as link them."""
    path = BetweenTilts(potential, ends.v, ends.s, x)
    particles, run = path.evaluate(x), Run(path, 1, rng)
    stages = list(run.stages(particles))
    spreads = [path.gain(stage.particles).std() for stage in stages]
    lengths = np.cumsum(np.diff([0, *(stage.beta for stage in stages)]) * spreads)
    count = max(math.ceil(lengths[-1] / _SPACING), 1)
    between = {np.abs(lengths - lengths[-1] * k / count).argmin() for k in range(1, count)}
    kept = [stages[k] for k in sorted(between | {len(stages) - 1})]
    return [NewSet(stage.particles.x, *path.tilt(stage.beta), run.settle(stage)) for stage in kept]
