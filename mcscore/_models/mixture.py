"""Gaussian mixtures, for which everything has a closed form."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._validation.checks import as_log_weights, check_some_weight, finite_array
from .._validation.labels import check_names
from .mixture_backend import MixtureBackend
from .model import ScoreModel


class GaussianMixture(ScoreModel):
    """A mixture of Gaussians, whose denoiser, score and tilts are exact.

    Parameters
    ----------
    means : array_like, shape (K, d)
    covariances : array_like, shape (K, d, d)
        Symmetric and positive definite.
    weights : array_like, shape (K,), optional
        Equal by default.
    names : sequence of d str, optional
        The coordinates' names.

    See Also
    --------
    ScoreModel : the methods.
    """

    _backend: MixtureBackend

    def __init__(
        self,
        means: ArrayLike,
        covariances: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        names: Sequence[str] | None = None,
    ) -> None:
        means, covariances = finite_array("means", means), finite_array("covariances", covariances)
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means must have shape (K, d); found {means.shape}")
        count, d = means.shape
        if covariances.shape != (count, d, d):
            raise ValueError(
                f"covariances must have shape {count, d, d}; found {covariances.shape}"
            )
        logs = as_log_weights(weights, None, count)
        check_some_weight(logs.max())
        variances, axes = np.linalg.eigh(covariances)
        asymmetry = np.abs(covariances - covariances.swapaxes(1, 2)).max(axis=(1, 2))
        if (bad := (variances[:, 0] <= 0) | (asymmetry > 1e-6 * variances[:, -1])).any():
            raise ValueError(
                f"covariances must be symmetric and positive definite; number {bad.argmax()} is not"
            )
        super().__init__(MixtureBackend(logs, means, variances, axes), check_names(names, (d,)))

    def _marginal(self, columns: list[int]) -> ScoreModel:
        return GaussianMixture(*self._backend.parameters(columns))
