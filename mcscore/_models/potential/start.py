"""Checks a potential against the model that is to guide its draws, and makes a model of it."""

import math
from typing import Any

import numpy as np

from ..._kernels.potential.moments import STRANDS
from ..._runtime.types import Array, Seed
from ..._sampling.tempering.checks import check_gradient, curves_down, has_jump, mismatch
from ..._sampling.tempering.path import BetweenTilts
from ..._sampling.tempering.potential import Function, Potential
from ..._tilts.summary import warn
from ..._validation.checks import check_result_size, whole_number
from ..backend import Backend
from ..mixture.distribution import TiltedMixture
from ..model import model_on
from .distribution import TiltedPotential, divergence
from .guide import MOST_COMPONENTS, Guide
from .model import PotentialModel
from .normals import Normals
from .queries import PotentialBackend
from .target import Target
from .tempering import refitted
from .witnesses import Witnesses

# The points that are checked, and drawn for a fit to a large mixture.
_CHECKED, _DRAWN = 4000, 20_000
# A guide need only be near, so it is held to the errors of at most this many samples.
_NEAR = 200
# Under this many samples, or past this divergence for a mixture, tempering gives a better guide.
_FEW, _ROUGH = 1000, 0.5


class Start:
    """The arguments of ``with_potential``, checked against the model that guides the draws."""

    def __init__(
        self,
        backend: Backend,
        potential: Function,
        grad_potential: Function | None,
        draws: Any,
        rng: Seed,
    ) -> None:
        if backend.distribution.s or backend.distribution.v.any():
            raise ValueError(
                "with_potential needs an untilted model; call it first, and then tilt its result"
            )
        if not callable(potential) or not (grad_potential is None or callable(grad_potential)):
            name = "grad_potential" if callable(potential) else "potential"
            raise ValueError(f"{name} must be a function of points with shape (m,) + event")
        self._draws = STRANDS * math.ceil(whole_number("draws", draws, least=2) / STRANDS)
        check_result_size((self._draws,), backend.d)
        self._backend, self.rng = backend, np.random.default_rng(rng)
        self._potential = Potential(potential, grad_potential, backend.labels.event)

    def from_samples(self, x: Array, shares: Array, threads: int | None) -> PotentialModel:
        """Take weighted points (n, d), in the order drawn."""
        guide, size = (
            Guide.fitted(x, shares, self.rng, threads),
            shares.sum() ** 2 / (shares @ shares),
        )
        # In order, so that the copies of a row are neighbours, as the moves' fits need.
        chosen = np.sort(self.rng.choice(len(x), self._checked_count(), p=shares / shares.sum()))
        cause, moved = self._check(x[chosen], size)
        return self._model(guide, None if cause or size < _FEW else moved)

    def from_mixture(self, mixture: TiltedMixture) -> PotentialModel:
        """Take a mixture, which is fitted again if it has too many components."""
        logs, _, variances = mixture.base
        if len(logs) <= MOST_COMPONENTS and variances.all():
            guide = Guide.around(TiltedMixture(mixture.base, mixture.rotations, mixture.v))
        else:
            x = mixture.draw(_DRAWN, self.rng)
            guide = Guide.fitted(x, np.ones(len(x)), self.rng, mixture.threads)
        cause, moved = self._check(mixture.draw(self._checked_count(), self.rng), math.inf)
        rough = cause or divergence(self._target(guide), guide, self.rng) > _ROUGH
        return self._model(guide, None if rough else moved)

    def _checked_count(self) -> int:
        return max(_CHECKED, 8 * (self._backend.d + 1))

    def _check(self, x: Array, size: float) -> tuple[str, Array]:
        """Refuse a wrong gradient or sign, and warn if the points are far from exp(−V).

        Give the cause of that, and the points after moves that keep exp(−V).
        """
        potential, rng = self._potential, self.rng
        inside = x[potential.value(x) < np.inf]
        if len(inside) < max(len(x) / 20, 4 * (x.shape[1] + 1)):
            raise ValueError(
                f"potential is +inf at {1 - len(inside) / len(x):.0%} of the model's draws, so "
                "the model does not follow exp(-potential)"
            )
        if curves_down(potential, inside, rng):
            raise ValueError(
                "potential seems to be a log density, since it is highest among the model's "
                "draws; it must be minus the log density"
            )
        check_gradient(potential, rng.permutation(inside), rng)
        path = BetweenTilts(potential, np.zeros((2, x.shape[1])), np.zeros(2), inside)
        particles = path.evaluate(inside)
        if cause := mismatch(path, particles, min(size, _NEAR), rng):
            text = "the model's draws do not follow exp(-potential), which the result describes"
            warn([f"{text}; {cause}"], depth=5)
        return cause, particles.x

    def _target(self, guide: Guide) -> Target:
        return Target(self._potential, guide.center, np.zeros(self._backend.d))

    def _model(self, guide: Guide, points: Array | None) -> PotentialModel:
        """Take a guide and points of exp(−V). Without those, tempering finds both anew."""
        if points is None:
            guide, points = refitted(guide, self._target(guide), self.rng)
        target, old = self._target(guide), self._backend
        if target.has_gradient:
            target = target._replace(regressed=not has_jump(self._potential, points, self.rng))
        witnesses = Witnesses.of(target, guide, points, self.rng)
        source = TiltedPotential(target, witnesses, int(self.rng.integers(2**63)))
        normals = Normals(self._draws, old.d, int(self.rng.integers(2**63)))
        labels = old.labels._replace(rows=None)
        backend = PotentialBackend(source, labels, None, old.dtype, old.rescaled, normals=normals)
        return model_on(PotentialModel, backend)
