"""Checks that a gradient is its potential's, and that samples follow a potential."""

import math

import numpy as np

from ..._runtime.types import Array
from .memory import Memory
from .moves import Mover
from .path import Particles, Path
from .potential import Potential

# A gradient is tried at this many points, with each of these steps, in the points' spreads.
_POINTS, _STEPS = 64, 10.0 ** -np.arange(1, 8)
# Two slopes agree to within this share. Kinks and rounding may spoil this share of the points.
_AGREEMENT, _SPOILED = 0.01, 0.25
# A round of moves goes on until this correlation is left, or for this many evaluations of each.
_KEPT, _BUDGET = 0.15, 40
# Lines that are searched for a jump in V, the times that each is halved, and the least that counts.
_LINES, _HALVINGS, _LEAST_JUMP = 256, 30, 0.05
# A drift counts from this many of its errors.
_CLEARLY = 5


def check_gradient(potential: Potential, x: Array, rng: np.random.Generator) -> None:
    """Compare any gradient with differences of V, at the first few points x (m, d) of its support.

    A point counts against it only if two steps agree on another slope.
    """
    if potential.grad_function is None:
        return
    x = x[:_POINTS]
    directions = rng.standard_normal(x.shape) * x.std(axis=0)
    steps = _STEPS[:, None, None] * directions
    ahead, behind = (potential.value(np.concatenate(ends)) for ends in (x + steps, x - steps))
    with np.errstate(invalid="ignore", over="ignore"):  # a step may cross a wall
        slopes = (ahead - behind).reshape(len(_STEPS), -1) / (2 * _STEPS[:, None])
        terms = potential.gradient(x) * directions
        known = (np.abs(np.diff(slopes, axis=0)) < _AGREEMENT / 4 * np.abs(slopes[1:])).any(axis=0)
        slack = _AGREEMENT * np.linalg.norm(terms, axis=1)
        wrong, wrong_if_negated = (
            known & ~(np.abs(slopes - sign * terms.sum(axis=1)) <= slack).any(axis=0)
            for sign in (1, -1)
        )
    if wrong.mean() <= _SPOILED:
        return
    if wrong_if_negated.sum() < wrong.sum() / 2:
        raise ValueError(
            "grad_potential seems to have the wrong sign; it must be the gradient of the "
            "potential, which is minus that of the log density"
        )
    raise ValueError(
        "grad_potential is not the gradient of potential: it disagrees with finite differences at "
        f"x = {np.array2string(x[wrong.argmax()], precision=4, threshold=8)}, and at "
        f"{wrong.sum() - 1} more of {len(x)} points"
    )


def has_jump(potential: Potential, x: Array, rng: np.random.Generator) -> bool:
    """Say whether V has a finite jump near points x (m, d) of its support. It needs the gradient.

    Each line keeps the half in which the gradient explains less of V's rise, so it closes in on any
    jump. By a pole the gradient is as steep as the rise, and by a jump it is far less so.
    """
    points = np.empty((3, _LINES, x.shape[1]))  # each line's start, middle and end
    start, one, other = x[rng.integers(len(x), size=(3, _LINES))]
    points[0], points[2] = start, start + one - other
    for _ in range(_HALVINGS):
        points[1] = (points[0] + points[2]) / 2
        values = np.array([potential.value(each) for each in points])
        if not (inside := (values < np.inf).all(axis=0)).any():
            return False
        points, values = points[:, inside], values[:, inside]
        gradients, rises = [potential.gradient(each) for each in points], np.diff(values, axis=0)
        with np.errstate(invalid="ignore", over="ignore"):  # a gradient may be infinite
            slopes = (gradients * (points[1] - points[0])).sum(axis=2)
            first, second = np.abs(rises - (slopes[1:] + slopes[:-1]) / 2)
        points[np.where(first > second, 2, 0), np.arange(len(first))] = points[1]
    # Rounding makes steps too, and one far above the points has no mass on either side.
    least = _LEAST_JUMP + 1e-6 * np.abs(values).max(axis=0) + 100 * np.abs(slopes).max(axis=0)
    near = values.min(axis=0) < potential.value(x).max() + 10
    return bool((near & (np.abs(rises).max(axis=0) > least)).any())


def values_inside(potential: Potential, x: Array) -> Array:
    """Give V at samples (m, d), and refuse any that it rules out."""
    if (outside := (values := potential.value(x)) == np.inf).any():
        raise ValueError(
            f"potential is +inf at the sample {np.array2string(x[outside.argmax()], precision=4)}, "
            "so the samples do not follow exp(-potential)"
        )
    return values


def mismatch(path: Path, particles: Particles, size: float, rng: np.random.Generator) -> str:
    """Move draws, and say why they seem not to have followed the start of a path, or give "".

    Moves that keep that density would leave them where they are, to within their errors. ``size``
    is the number of independent samples that the draws' source is worth, and may be infinite.
    """
    x = particles.x.copy()
    # In many dimensions, one move of each coordinate would cost several times the budget.
    memory, mover = Memory(particles), Mover(path, rng, singly=x.shape[1] <= 2 * _BUDGET)
    # Moves that are shaped by few samples push those samples inward. A second round undoes that.
    for _ in range(2):
        mover.mix(particles, 0, _KEPT, _BUDGET)
    drifts = memory.drifts(particles)
    # What is left of that push is slight in each coordinate, but in many dimensions V adds it up.
    drifts[:, -1] -= 0.5 * x.shape[1] ** 1.5 / len(np.unique(x, axis=0))
    if drifts.max() <= _CLEARLY * math.sqrt(1 / size + 2 / len(x)):
        return ""
    before, after = (np.quantile(one, [0.1, 0.5, 0.9], axis=0) for one in (x, particles.x))
    low, middle, high = (after - before) / (before[2] - before[0] + 1e-100)
    if curves_down(path.potential, x, rng):
        return "it may be a log density, which is minus a potential"
    if np.abs(middle).max() > np.abs(high - low).max():
        return "their centre differs, so a tilt may be left in one of the two"
    return "their spread differs, so it may be in other units, or at another temperature"


def curves_down(potential: Potential, x: Array, rng: np.random.Generator) -> bool:
    """Say whether V is concave on average. Over its own density it is convex: E ΔV = E|∇V|².

    A wall is an infinite bend, which lets V be concave everywhere inside it.
    """
    steps = 0.1 * (x - rng.permutation(x))
    bends = potential.value(x + steps) + potential.value(x - steps) - 2 * potential.value(x)
    return bool(bends.sum() < -_CLEARLY * np.linalg.norm(bends))
