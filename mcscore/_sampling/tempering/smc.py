"""Samples p ∝ exp(−V) by sequential Monte Carlo.

Particles start from a wide, heavy-tailed q and pass through q^(1 − β)·p^β as β rises to 1. Each
stage reweights, resamples and then moves them by Metropolis steps.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime.progress import progress_bar
from ..._runtime.types import Array, Seed
from ..._validation.checks import check_result_size, whole_number
from .moves import Mover
from .path import Particles, Path, starting_point

# Each stage keeps this share of the effective sample size.
_KEPT_ESS = 0.6
_MOST_STAGES = 300
# At the target, particles must stay within this many standard errors for a few rounds of moves.
_DRIFT = 3.5
_QUIET_ROUNDS, _MOST_ROUNDS = 3, 20
# Particles this many starting scales away are following a density with no finite integral.
_RUNAWAY = 1e15


def temper(
    potential: Callable[[Array], Any],
    dim: int,
    n: int,
    grad_potential: Callable[[Array], Any] | None,
    initial: Any,
    rng: Seed,
    progress: bool,
) -> Array:
    """Give n samples of equal weight. `ScoreEstimator.from_potential` describes the arguments."""
    dim = whole_number("dim", dim, least=1)
    n = whole_number("n", n, least=4 * (dim + 1))
    check_result_size((n,), dim)
    rng = np.random.default_rng(rng)
    path = Path(potential, grad_potential, *starting_point(initial, dim))
    particles, beta, mover = path.evaluate(path.draw(n, rng)), 0.0, Mover(path, rng)
    if (inside := np.count_nonzero(particles.potential < np.inf)) <= dim + 1:
        raise ValueError(
            f"potential is finite at only {inside} of {n} starting points; pass initial= with "
            "some points inside the support"
        )
    with progress_bar(progress, "Tempering", 1) as advance:
        for _ in range(_MOST_STAGES):
            gain = particles.start - particles.potential
            rise = _next_rise(gain, 1 - beta)
            beta = 1.0 if rise == 1 - beta else beta + rise
            chosen = _resample(np.exp(rise * (gain - gain.max())), rng)
            particles = mover.move(Particles(*(field[chosen] for field in particles)), beta)
            advance(rise)
            if beta == 1 or np.abs((particles.x - path.center) / path.scale).max() > _RUNAWAY:
                break
        if beta == 1 and _equilibrate(particles, mover):
            return particles.x
    cause = f"it stopped at β = {beta:.3g}" if beta < 1 else "the particles keep drifting"
    raise ValueError(
        f"tempering did not reach the target ({cause}); check that exp(-potential) has a finite "
        "integral, or pass initial= with points near its mass"
    )


def _equilibrate(particles: Particles, mover: Mover) -> bool:
    """Move the particles at the target until they stop changing, and say whether they did."""
    x, potential = particles.x, particles.potential
    middle, floor, usual = np.median(x, axis=0), 1e-9 * x.std(axis=0) + 1e-300, np.median(potential)
    history = []
    for _ in range(_MOST_ROUNDS):
        # Measures of place, size and height that even a Cauchy target keeps steady.
        marks = np.column_stack([x > middle, np.log(np.abs(x - middle) + floor), potential > usual])
        history.append(marks.mean(axis=0))
        noise = marks.std(axis=0) * math.sqrt(2 / len(x))
        if (
            len(history) > _QUIET_ROUNDS
            and (np.abs(history[-1] - history[-1 - _QUIET_ROUNDS]) <= _DRIFT * noise).all()
        ):
            return True
        mover.move(particles, 1.0)
    return False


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


def _resample(weights: Array, rng: np.random.Generator) -> Array:
    """Choose rows systematically, which adds the least noise."""
    totals = np.cumsum(weights)
    marks = (np.arange(len(weights)) + 1 - rng.random()) / len(weights) * totals[-1]
    return np.searchsorted(totals, marks)
