"""A mixture that is near a target, with wide components that cover what it misses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._kernels.mixture.queries import Components
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..._validation.alignment import Labels
from ..backend import Fields, Queries
from ..mixture.distribution import TiltedMixture, components_of
from ..mixture.queries import MixtureBackend
from ..mixture.rotations import Rotations, check_size
from ..mixture.smoothing import fit_one_mixture
from .target import BATCH_NUMBERS, Target

# Each costs a matrix product for every draw.
MOST_COMPONENTS = 64
# A size with more than this many covariances for each point is not worth trying.
_COVARIANCES_EACH = 16
# The wide components' multiples of the covariance, and their weights.
_WIDTHS, WIDE_WEIGHTS = np.array([3.0, 16.0]), np.array([0.08, 0.02])
# Variances grow by this over √d, which costs about 4% of the ESS and makes the tails safer.
_MARGIN = 0.4
# A fit to more points would be little better as a guide.
_MOST_FITTED = 20_000


@dataclass(frozen=True, eq=False)
class Guide:
    """A fit, and the mixture that is drawn from: the fit's components and then the wide ones."""

    fit: TiltedMixture
    whole: TiltedMixture
    center: Array  # (d,)
    spread: Array  # (d,): the coordinates' deviations
    roots: Array  # (K, D, d), as the kernels read them
    inverses: Array

    @classmethod
    def around(cls, fit: TiltedMixture) -> "Guide":
        """Add the wide components. A component with no density is left to those."""
        (logs, _, variances), means, d = fit.components, fit.means(), len(fit.v)
        check_size(len(logs) + len(_WIDTHS), d)
        _, center, covariance = fit.moments(0, np.arange(d))
        axes, shares = fit.rotations.matrices(len(logs), np.s_[:]).swapaxes(1, 2), np.exp(logs)
        # From square roots, since a covariance would round away a very narrow direction.
        columns = np.dstack([axes * np.sqrt(variances)[:, None], means - center])
        root = np.linalg.qr(np.hstack(list(columns * np.sqrt(shares)[:, None, None])).T, mode="r")
        rotation, overall = Rotations.of_roots(np.asarray(root).T[None])
        if not overall.all():
            raise _flat()
        kept = variances.all(axis=1) & (shares > 0)
        wide_axes = np.repeat(rotation.matrices(1, np.s_[:]).swapaxes(1, 2), len(_WIDTHS), axis=0)
        axes = np.concatenate([axes[kept], wide_axes])
        rotations = Rotations(d, axes)
        base = components_of(
            np.append(logs[kept] + math.log1p(-WIDE_WEIGHTS.sum()), np.log(WIDE_WEIGHTS)),
            np.vstack([means[kept], *[center] * len(_WIDTHS)]),
            np.vstack([variances[kept] * (1 + _MARGIN / math.sqrt(d)), _WIDTHS[:, None] * overall]),
            rotations,
        )
        whole = TiltedMixture(base, rotations, np.zeros(d), threads=fit.threads)
        spread = np.sqrt(covariance.diagonal())
        return cls(fit, whole, center, spread, in_fours(axes), in_fours(axes.swapaxes(1, 2)))

    @classmethod
    def fitted(
        cls, x: Array, shares: Array, rng: np.random.Generator, threads: int | None
    ) -> "Guide":
        """Fit weighted points (n, d), in the order drawn."""
        check_size(1 + len(_WIDTHS), d := x.shape[1])
        if len(x) > _MOST_FITTED:
            marks = (np.arange(_MOST_FITTED) + rng.random()) / _MOST_FITTED * shares.sum()
            rows, shares = np.unique(np.cumsum(shares)[:-1].searchsorted(marks), return_counts=True)
            x = x[rows]
        most = min(max(_COVARIANCES_EACH * len(x) // d**2, 1), MOST_COMPONENTS)
        found = fit_one_mixture(x, shares, most, rng, threads)
        base = components_of(np.log(found.weights), found.means, found.variances, found.rotations)
        return cls.around(TiltedMixture(base, found.rotations, np.zeros(d), threads=threads))

    @property
    def components(self) -> Components:
        return self.whole.base

    @property
    def finest(self) -> float:
        """The least deviation of any component in any direction."""
        return math.sqrt(self.components.variances.min())

    def coarse(self) -> "Guide":
        """Give the guide of one Gaussian, with the fit's mean and covariance."""
        _, means, variances = self.components
        base = Components(np.zeros(1), means[-1:], variances[-1:] / _WIDTHS[-1])
        rotation = Rotations(len(self.center), self.roots[-1:, : len(self.center)])
        return self.around(replace(self.whole, base=base, rotations=rotation))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.whole.draw(n, rng)

    def answer(self, queries: Queries) -> Fields:
        """Give the log density and the score."""
        return MixtureBackend(self.whole, Labels(self.center.shape)).estimate(queries, {})

    def noiseless(self, x: Array) -> Fields:
        return self.answer(Queries(x, np.zeros(len(x)), np.ones(len(x))))

    def log_weights(self, target: Target, x: Array) -> Array:
        """Give the log of a target over this density, at points (m, d)."""
        parts = (x[part] for part in even_slices(len(x), BATCH_NUMBERS // x.shape[1]))
        return -np.concatenate([target.value(p) + self.noiseless(p)["log_density"] for p in parts])


def in_fours(array: Array, fill: float = 0, axis: int = 1) -> Array:
    """Fill an axis up to a multiple of four, as the kernels read it."""
    shape = list(array.shape)
    shape[axis] = -shape[axis] % 4
    return np.ascontiguousarray(np.concatenate([array, np.full(shape, fill, float)], axis))


def _flat() -> ValueError:
    return ValueError(
        "with_potential needs a model that spreads in every direction, as a density does; this "
        "one has a constant coordinate, an exact linear relation, or no more samples than "
        "dimensions"
    )
