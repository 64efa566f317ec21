"""Checks a potential against the samples that are said to follow it."""

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sampling.tempering.checks import check_gradient, mismatch, values_inside
from .._sampling.tempering.path import BetweenTilts
from .._sampling.tempering.potential import Potential
from .._tilts.tilts import linear
from .importance import ImportanceBackend

# The points that are moved, and the most that V is given at once.
_MOVED = 10_000
# A row under this log weight is never drawn, so V need not be finite there.
_NO_WEIGHT = -30


def disagreement(
    backend: ImportanceBackend, x: Array, logs: Array, target: Potential, rng: np.random.Generator
) -> str:
    """Say why a backend seems not to be exp(−V) under its tilt, or give "". Refuse a wrong ∇V.

    ``x`` (N, d) and ``logs`` (N,) are its rows and their normalised log weights.
    """
    values, samples = np.zeros(len(x)), backend.distribution
    rows = np.flatnonzero(logs > _NO_WEIGHT)
    for part in even_slices(len(rows), _MOVED):
        values[rows[part]] = values_inside(target, x[rows[part]])
    # In order, so that the copies of a row are neighbours, as the moves' fits need.
    chosen = np.sort(rng.choice(len(x), max(_MOVED, 4 * (backend.d + 1)), p=np.exp(logs)))
    check_gradient(target, x[rng.permutation(chosen)], rng)
    # A chain may be slow in its place, in its distance from the middle, or only in V.
    marks = np.column_stack([x, np.abs(x - np.median(x[chosen], axis=0)), values])
    path = BetweenTilts(target, np.array([samples.v] * 2), np.full(2, samples.s), x[chosen])
    cause = mismatch(path, path.evaluate(x[chosen]), _independent_size(backend, marks), rng)
    return cause and f"the samples do not follow exp(-potential), so nothing is trusted; {cause}"


def _independent_size(backend: ImportanceBackend, marks: Array) -> float:
    """Count the independent draws that would give the worst known of the marks (N, k) its error."""
    samples = backend.with_quantities(marks).distribution
    found = samples.describe(linear(backend.d), marks.shape[1], np.empty(0))
    varies = found["std"] > 1e-12 * np.abs(found["mean"])
    variances = np.square(found["stderr"][varies] / found["std"][varies])
    return max(1 / variances.max(initial=1 / found["ess"][0]), 1)
