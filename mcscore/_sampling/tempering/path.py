"""The densities q^(1 − β)·p^β, from a wide, heavy-tailed q to the target p ∝ exp(−V)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.types import Array
from ..._validation.checks import as_real, finite_array

_FREEDOM = 4  # of the starting Student's t
_DEFAULT_SCALE = 10.0
# Rough points are often too close together, and starting too wide costs little.
_WIDENING = 2.0


class Particles(NamedTuple):
    """Points, and what is known at them."""

    x: Array  # (n, dim)
    start: Array  # (n,): −log q
    potential: Array  # (n,): V
    gradient: Array  # (n, dim): ∇V, or empty


class Path:
    """The densities from the start to the target."""

    def __init__(
        self,
        potential: Callable[[Array], Any],
        grad_potential: Callable[[Array], Any] | None,
        center: Array,
        scale: Array,
    ) -> None:
        self._potential, self._grad_potential = potential, grad_potential
        self.center, self.scale = center, scale
        self.has_gradient = grad_potential is not None

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((n, len(self.center)))
        return self.center + self.scale * z / np.sqrt(rng.chisquare(_FREEDOM, (n, 1)) / _FREEDOM)

    def evaluate(self, x: Array) -> Particles:
        n, dim = x.shape
        z = (x - self.center) / self.scale
        start = 0.5 * (_FREEDOM + dim) * np.log1p(np.einsum("ij,ij->i", z, z) / _FREEDOM)
        potential = _call("potential", self._potential, x, (n,))
        gradient = np.zeros((n, dim * self.has_gradient))
        if self._grad_potential is not None and (inside := potential < np.inf).any():
            found = _call("grad_potential", self._grad_potential, x[inside], (inside.sum(), dim))
            # Any drift is valid, since the acceptance test allows for it.
            gradient[inside] = np.where(np.isinf(found), 0, found)
        return Particles(x, start, potential, gradient)

    def energy(self, particles: Particles, beta: float) -> Array:
        return (1 - beta) * particles.start + beta * particles.potential

    def energy_gradient(self, particles: Particles, beta: float) -> Array:
        z = (particles.x - self.center) / self.scale
        pull = (_FREEDOM + z.shape[1]) / (_FREEDOM + np.einsum("ij,ij->i", z, z))
        return (1 - beta) * pull[:, None] * z / self.scale + beta * particles.gradient


def starting_point(initial: Any, dim: int) -> tuple[Array, Array]:
    if initial is None:
        return np.zeros(dim), np.full(dim, _DEFAULT_SCALE)
    points = finite_array("initial", initial)
    if points.ndim != 2 or points.shape[1] != dim or not len(points):
        raise ValueError(f"initial must have shape (m, {dim}); found {points.shape}")
    varies = np.ptp(points, axis=0) > 0
    return points.mean(axis=0), np.where(varies, _WIDENING * points.std(axis=0), _DEFAULT_SCALE)


def _call(name: str, function: Callable[[Array], Any], x: Array, shape: tuple[int, ...]) -> Array:
    with np.errstate(over="ignore", divide="ignore"):  # far out, +inf is a fair answer
        found = as_real(f"the result of {name}", function(x.copy())).astype(np.float64)
    if found.shape != shape:
        wanted = tuple(map(int, shape))
        raise ValueError(f"{name} must give shape {wanted} for {x.shape}; found {found.shape}")
    bad = np.isnan(found).any(axis=1) if found.ndim > 1 else ~(found > -np.inf)
    if bad.any():
        what = "NaN" if np.isnan(found[bad.argmax()]).any() else "-inf"
        raise ValueError(
            f"{name} gave {what} at x = {np.array2string(x[bad.argmax()], precision=4)}; "
            "a potential must be finite, or +inf outside the support"
        )
    return found
