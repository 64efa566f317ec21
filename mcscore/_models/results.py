"""What models return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime.types import Array

if TYPE_CHECKING:
    import pandas as pd

# A printed summary leaves out the middle of anything longer or wider.
_MOST_ROWS, _MOST_COLUMNS = 60, 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """The denoiser and score at a batch of queries, with diagnostics.

    ``ess`` describes the importance weights alone. ``stderr`` allows for chains too.

    Attributes
    ----------
    denoised : ndarray, shape batch + event
        E[X | u].
    score : ndarray, shape batch + event
        The gradient of ``log_density``.
    log_density : ndarray, shape batch
        The normalised log density of the noised distribution.
    ess : ndarray, shape batch
        The effective sample size behind each query; ``inf`` for an exact model.
    sigma : ndarray, shape batch
        Each query's noise level.
    covariance : ndarray, shape batch + (d, d), or None
        Cov[X | u] over the flattened event, if it was asked for.
    stderr : ndarray, shape batch + event, or None
        The standard error of ``denoised``, if it was asked for; ``inf`` where ``ess`` < 2.
    top_rows, top_log_weights : ndarray, shape batch + (top,), or None
        The rows of the heaviest samples and their normalised log weights, in descending order.
        Past the last sample they are −1 and ``-inf``.
    entropy : ndarray, shape batch, or None
        −Σ r·log r over each query's weights r.
    variance : ndarray, shape batch + event, or None
        The diagonal of Cov[X | u].
    expected : ndarray, shape batch + (k,), or None
        The means of the quantities ``of`` under each query's weights.
    score_stderr : ndarray, shape batch + event, or None
        The standard error of ``score``, which is ``stderr`` times α/σ².

    Examples
    --------
    >>> found = mcscore.ScoreEstimator([0.0, 2.0]).evaluate([1.0], 1.0, alpha=1, variance=True)
    >>> found.denoised.round(3), found.variance.round(3), found.covariance
    (array([1.]), array([1.]), None)
    """

    denoised: Array
    score: Array
    log_density: Array
    ess: Array
    sigma: Array
    covariance: Array | None = None
    stderr: Array | None = None
    top_rows: Array | None = None
    top_log_weights: Array | None = None
    entropy: Array | None = None
    variance: Array | None = None
    expected: Array | None = None
    score_stderr: Array | None = None

    @property
    def noise(self) -> Array:
        """E[Z | u], which a noise-predicting network learns; shape batch + event."""
        sigma = self.sigma.reshape(self.sigma.shape + (1,) * (self.score.ndim - self.sigma.ndim))
        # A σ that rounds to 0 in float32 can have an infinite score.
        return -np.where(np.isinf(self.score), np.ones_like(sigma), sigma) * self.score


@dataclass(frozen=True, kw_only=True, eq=False)
class TiltSummary:
    """What each of T tilts does to a distribution, and whether to trust the answer.

    Attributes
    ----------
    v : ndarray, shape (T,) + event
    s : ndarray, shape (T,)
        The tilts, as they were asked for.
    log_normalizer : ndarray, shape (T,)
        log E[exp(v·X − s|X|²/2)] under the model that was asked, with any log ratio too.
    mean, std : ndarray, shape (T,) + event, or (T, k) with ``of``
        The tilted mean and standard deviation.
    stderr : ndarray, shaped like ``mean``
        The Monte-Carlo error of ``mean``; ``inf`` where ``ess`` < 2.
    kl : ndarray, shape (T,)
        The KL divergence of the tilted model from the one that was asked.
    ess : ndarray, shape (T,)
        The effective sample size; ``inf`` for an exact model. With chains, it is divided by the
        longest autocorrelation time of any coordinate.
    pareto_k : ndarray, shape (T,)
        The shape of the weights' upper tail: ``-inf`` if it is flat or the model is exact,
        ``inf`` if it is too short to fit.
    reliable : ndarray of bool, shape (T,)
        Whether ``pareto_k`` ≤ 0.7 and ``ess`` ≥ min(100, half the untilted ESS).
    trusted : ndarray of bool, shaped like ``mean``
        Whether each mean and its ``stderr`` rest on enough independent draws to be believed.
    quantiles, quantile_stderr : ndarray, shape (T, Q) + the shape of one mean, or None
        The quantiles that were asked for, and their Monte-Carlo errors.
    names, of_names : tuple of str, or None
        The names of the model's coordinates, and of the quantities ``of``.

    Examples
    --------
    >>> found = mcscore.GaussianMixture([0.0], variances=[1.0]).summary(v=[1, 2])
    >>> found.mean.round(3), found.kl.round(3)
    (array([1., 2.]), array([0.5, 2. ]))
    """

    v: Array
    s: Array
    log_normalizer: Array
    mean: Array
    std: Array
    stderr: Array
    kl: Array
    ess: Array
    pareto_k: Array
    reliable: Array
    trusted: Array | None = None
    quantiles: Array | None = None
    quantile_stderr: Array | None = None
    names: tuple[str, ...] | None = None
    of_names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.s)

    def __repr__(self) -> str:
        unnamed = not self.of_names or self.of_names[0] == "of[0]"
        described = None if unnamed else self.of_names
        if self.names and self.of_names and unnamed:
            described = tuple(map(str, range(len(self.of_names))))
        frame = self.to_frame(self.names, described)
        if self.trusted is not None:
            frame["trusted"] = self.trusted.all(axis=tuple(range(1, self.trusted.ndim)))
        return frame.to_string(
            index=False, float_format="{:.5g}".format, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS
        )

    def to_frame(
        self, names: "Sequence[Any] | None" = None, of_names: "Sequence[Any] | None" = None
    ) -> "pd.DataFrame":
        """Give a table with a row for each tilt.

        Parameters
        ----------
        names : list of str, optional
            The names of the d coordinates, for headers such as ``v_tau``. Numbers by default;
            pass the attribute ``names`` for the model's.
        of_names : list of str, optional
            The names of what ``mean`` and ``std`` describe, if that is not the coordinates.

        Returns
        -------
        pandas.DataFrame
            The attributes up to ``reliable``, without ``stderr``, and by coordinate.

        Examples
        --------
        >>> found = mcscore.GaussianMixture([0.0], variances=[4.0]).summary(v=[1, 2])
        >>> found.to_frame(["x"])[["v_x", "mean_x", "std_x"]]
           v_x  mean_x  std_x
        0  1.0     4.0    2.0
        1  2.0     8.0    2.0
        """
        import pandas as pd

        def spread(field: str, labels: "Sequence[Any] | None") -> dict[str, Array]:
            array = getattr(self, field)
            if array.ndim == 1 and labels is None:
                return {field: array}
            columns = array.reshape(len(self), int(np.prod(array.shape[1:]))).T
            if labels is not None and len(labels) != len(columns):
                raise ValueError(f"{field} has {len(columns)} columns, but got {len(labels)} names")
            return {f"{field}_{labels[i] if labels else i}": c for i, c in enumerate(columns)}

        described = names if of_names is None else of_names
        if names is self.names is not None and of_names is None:
            described = self.of_names or names
        labels = {"v": names, "mean": described, "std": described}
        fields = ["v", "s", "log_normalizer", "mean", "std", "kl", "ess", "pareto_k", "reliable"]
        return pd.DataFrame(
            {name: c for field in fields for name, c in spread(field, labels.get(field)).items()}
        )
