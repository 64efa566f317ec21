"""Samples p ∝ exp(−V) by sequential Monte Carlo.

Particles start from a wide, heavy-tailed q and pass through q^(1 − β)·p^β as β rises to 1. Each
stage reweights, resamples and then moves them by Metropolis steps.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._checks import as_real, check_result_size, finite_array, whole_number
from ._clusters import Clusters
from ._progress import progress_bar
from ._types import Array, Seed

_FREEDOM = 4  # of the starting Student's t
_DEFAULT_SCALE = 10.0
# Rough points are often too close together, and starting too wide costs little.
_WIDENING = 2.0
# Each stage keeps this share of the effective sample size.
_KEPT_ESS = 0.6
_MOST_STAGES = 300
# A stage ends when particles have, on average, moved as far as this many fresh draws would.
_RENEWALS = 1.5
_MOST_SWEEPS = 40
# At the target, particles must keep their spread for a few such rounds of moves.
_QUIET_ROUNDS, _MOST_ROUNDS = 3, 20
# Particles this many starting scales away are following a density with no finite integral.
_RUNAWAY = 1e15


class _Particles(NamedTuple):
    x: Array  # (n, dim)
    start: Array  # (n,): −log q
    potential: Array  # (n,): V
    gradient: Array  # (n, dim): ∇V, or empty


class _Path:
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

    def evaluate(self, x: Array) -> _Particles:
        n, dim = x.shape
        z = (x - self.center) / self.scale
        start = 0.5 * (_FREEDOM + dim) * np.log1p(np.einsum("ij,ij->i", z, z) / _FREEDOM)
        potential = _call("potential", self._potential, x, (n,))
        gradient = np.zeros((n, dim * self.has_gradient))
        if self._grad_potential is not None and (inside := potential < np.inf).any():
            found = _call("grad_potential", self._grad_potential, x[inside], (inside.sum(), dim))
            # Any drift is valid, since the acceptance test allows for it.
            gradient[inside] = np.where(np.isinf(found), 0, found)
        return _Particles(x, start, potential, gradient)

    def energy(self, particles: _Particles, beta: float) -> Array:
        return (1 - beta) * particles.start + beta * particles.potential

    def energy_gradient(self, particles: _Particles, beta: float) -> Array:
        z = (particles.x - self.center) / self.scale
        pull = (_FREEDOM + z.shape[1]) / (_FREEDOM + np.einsum("ij,ij->i", z, z))
        return (1 - beta) * pull[:, None] * z / self.scale + beta * particles.gradient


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
    path = _Path(potential, grad_potential, *_starting_point(initial, dim))
    particles, beta, mover = path.evaluate(path.draw(n, rng)), 0.0, _Mover(path, rng)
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
            particles = mover.move(_Particles(*(field[chosen] for field in particles)), beta)
            advance(rise)
            if beta == 1 or np.abs((particles.x - path.center) / path.scale).max() > _RUNAWAY:
                break
        if beta == 1 and _settle(particles, mover):
            return particles.x
    cause = f"it stopped at β = {beta:.3g}" if beta < 1 else "the particles keep spreading"
    raise ValueError(
        f"tempering did not reach the target ({cause}); check that exp(-potential) has a finite "
        "integral, or pass initial= with points near its mass"
    )


def _settle(particles: _Particles, mover: "_Mover") -> bool:
    """Move the particles at the target until they stop spreading, and say whether they did."""
    middle, sizes = np.median(particles.x, axis=0), []
    noise = 0.03 + 5 / math.sqrt(len(particles.x))
    for _ in range(_MOST_ROUNDS):
        sizes.append(
            np.log(np.abs(particles.x - middle) + 1e-9 * particles.x.std(axis=0) + 1e-300).mean(
                axis=0
            )
        )
        if len(sizes) > _QUIET_ROUNDS and (sizes[-1] - sizes[-1 - _QUIET_ROUNDS]).max() < noise:
            return True
        mover.move(particles, 1.0)
    return False


def _starting_point(initial: Any, dim: int) -> tuple[Array, Array]:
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


class _Mover:
    """Metropolis moves, shaped by the particles' own clusters.

    Fresh proposals from the clusters carry particles between modes. Local steps handle whatever
    the clusters fit badly.
    """

    def __init__(self, path: _Path, rng: np.random.Generator) -> None:
        self._path, self._rng = path, rng
        dim = len(path.center)
        # The optimal step sizes and acceptance rates for Langevin and random-walk moves.
        self._size = 1.6 / dim ** (1 / 6) if path.has_gradient else 2.4 / math.sqrt(dim)
        self._rate = 0.57 if path.has_gradient else 0.3

    def move(self, particles: _Particles, beta: float) -> _Particles:
        """Move the particles until they have mostly forgotten where they were."""
        n, dim = particles.x.shape
        clusters, renewed = Clusters(particles.x, self._rng), 0.0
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
        self, particles: _Particles, shape: Array, beta: float
    ) -> tuple[_Particles, Any, Array]:
        """Propose a step. Also give the log ratio of proposal densities, and the whitened step."""
        # A range of sizes suits targets whose width varies from place to place.
        size = self._size * np.exp(self._rng.uniform(-1, 0.5, (len(particles.x), 1)))
        noise = self._rng.standard_normal(particles.x.shape)
        if not self._path.has_gradient:
            return self._path.evaluate(particles.x + size * noise @ shape.T), 0.0, size * noise

        def drift(at: _Particles) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                push = -0.5 * size * (self._path.energy_gradient(at, beta) @ shape)
            return np.clip(np.nan_to_num(push), -10, 10)  # a steep wall must not fling particles

        step = noise + drift(particles)
        proposal = self._path.evaluate(particles.x + size * step @ shape.T)
        back = step + drift(proposal)
        return proposal, 0.5 * (noise**2 - back**2).sum(axis=1), size * step

    def _accept(
        self, particles: _Particles, proposal: _Particles, ratio: Any, beta: float
    ) -> Array:
        """Replace the particles whose proposals pass the Metropolis test, and say which."""
        gain = self._path.energy(particles, beta) - self._path.energy(proposal, beta) + ratio
        accepted = gain > -self._rng.standard_exponential(len(gain))
        for field, new in zip(particles, proposal, strict=True):
            field[accepted] = new[accepted]
        return accepted
