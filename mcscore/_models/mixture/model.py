"""Gaussian mixtures, for which everything has a closed form."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._runtime.memory import read_only
from ..._runtime.types import Array, Seed
from ..._validation.alignment import Labels
from ..._validation.checks import (
    as_log_weights,
    as_real,
    check_some_weight,
    finite_array,
    nonnegative_array,
)
from ..._validation.labels import check_names
from ..model import ScoreModel
from ..potential.model import PotentialModel
from ..potential.start import Start
from .distribution import TiltedMixture, components_of
from .queries import MixtureBackend
from .rotations import Rotations, check_size, principal_root

# How far a covariance may be from symmetric or from positive, as one in float32 is.
_ROUNDING = 1e-6


class GaussianMixture(ScoreModel):
    """A mixture of Gaussians, whose denoiser, score and tilts are exact.

    Parameters
    ----------
    means : array_like, shape (K,) + event
    covariances : array_like, shape (K, d, d)
        Over the flattened event: symmetric and positive semidefinite. If any is singular, queries
        need σ > 0. K·d² must be at most 2²⁸.
    weights : array_like, shape (K,), optional
        Equal by default.
    variances : array_like, shape (K,) or (K,) + event
        In place of ``covariances``, for independent coordinates. They have no limit on K·d².
    names : sequence of d str, optional
        The coordinates' names.

    See Also
    --------
    ScoreModel : the methods.
    ScoreEstimator.smooth : fits one to samples.

    Examples
    --------
    >>> p = mcscore.GaussianMixture([-1.0, 1.0], variances=[0.25, 0.25])
    >>> q = p.tilt(v=1)
    >>> q.means, q.weights.round(2)
    (array([-0.75,  1.25]), array([0.12, 0.88]))
    """

    _backend: MixtureBackend

    def __init__(
        self,
        means: ArrayLike,
        covariances: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        *,
        variances: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        means = finite_array("means", means)
        if not means.ndim or not means.size:
            raise ValueError(f"means must have shape (K,) + event; found {means.shape}")
        if (covariances is None) == (variances is None):
            raise ValueError("give covariances or variances, and not both")
        count, event, d = len(means), means.shape[1:], math.prod(means.shape[1:])
        logs = as_log_weights(weights, None, count)
        check_some_weight(logs.max())
        if covariances is None:
            along, rotations = nonnegative_array("variances", variances), Rotations(d)
            if along.shape not in ((count,), means.shape):
                raise ValueError(
                    f"variances must have shape ({count},) or {means.shape}; found {along.shape}"
                )
            along = np.broadcast_to(along.reshape(count, -1), (count, d))
        else:
            along, rotations = _diagonalize(as_real("covariances", covariances), count, d)
        base = components_of(logs, means.reshape(count, d), along, rotations)
        labels = Labels(event, check_names(names, event))
        self._backend = MixtureBackend(TiltedMixture(base, rotations, np.zeros(d)), labels)

    @property
    def means(self) -> Array:
        """The components' means, with the tilt included; read-only, shape (K,) + event."""
        return read_only(self._backend.distribution.means().reshape(-1, *self.event_shape))

    @property
    def covariances(self) -> Array:
        """Their covariances, with the tilt included; read-only, shape (K, d, d)."""
        return read_only(self._backend.distribution.covariances(np.s_[:]))

    @property
    def weights(self) -> Array:
        """Their weights, which add up to 1, with the tilt included; read-only, shape (K,)."""
        return read_only(np.exp(self._backend.distribution.components.log_weights))

    def with_potential(
        self,
        potential: Callable[[Array], Any],
        grad_potential: Callable[[Array], Any] | None = None,
        *,
        draws: int = 1024,
        rng: Seed = 0,
    ) -> PotentialModel:
        """Give the model of exp(−V) itself, with this mixture as the guide of its draws.

        The mixture must be untilted and roughly follow exp(−V), as a Laplace approximation may.
        The arguments and the result are as for `ScoreEstimator.with_potential`.

        Examples
        --------
        >>> g = mcscore.GaussianMixture([0.0], variances=[3.0])
        >>> t = g.with_potential(lambda x: 2 * np.logaddexp(x / 2, -x / 2))  # the logistic
        >>> abs(round(t.log_evidence, 1))
        0.0
        """
        start = Start(self._backend, potential, grad_potential, draws, rng)
        return start.from_mixture(self._backend.distribution)

    def _facts(self) -> list[str]:
        return [f"components={len(self._backend.distribution.base.means)}"]

    def _marginal(self, columns: list[int]) -> ScoreModel:
        mixture = self._backend.distribution
        means, covariances = mixture.means()[:, columns], mixture.covariances(columns)
        return GaussianMixture(means, covariances, self.weights)


def _diagonalize(covariances: Array, count: int, d: int) -> tuple[Array, Rotations]:
    if covariances.shape != (count, d, d):
        raise ValueError(f"covariances must have shape {count, d, d}; found {covariances.shape}")
    check_size(count, d)
    covariances = finite_array("covariances", covariances)
    variances, axes = np.linalg.eigh(covariances)
    bad = (
        np.abs(covariances - covariances.swapaxes(1, 2)).max(axis=(1, 2))
        > _ROUNDING * variances[:, -1]
    )
    # Only the correlations can tell a variance that is rounding from one in very small units.
    for k in np.flatnonzero(variances[:, 0] <= 1e-13 * variances[:, -1]):
        spread = np.sqrt(np.abs(covariances[k].diagonal()))
        root = principal_root(covariances[k], spread)[0]
        bad[k] |= (
            np.abs(root @ root.T - covariances[k]) > 100 * _ROUNDING * np.outer(spread, spread)
        ).any()
        rotation, variances[k : k + 1] = Rotations.of_roots(root[None])
        axes[k] = rotation.rows[0, :, :d].T
    if bad.any():
        raise ValueError(
            "covariances must be symmetric, and positive definite or semidefinite; "
            f"number {bad.argmax()} is not"
        )
    return variances, Rotations(d, axes)
