"""What models return."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._runtime.types import Array

if TYPE_CHECKING:
    import pandas as pd

# A printed summary leaves out the middle of anything longer or wider.
_MOST_ROWS, _MOST_COLUMNS = 60, 20


def _hide_absent(result: object, *names: str) -> None:
    """Leave None to the class, so that ``vars(result)`` holds only what was asked for."""
    for name in names:
        if getattr(result, name) is None:
            object.__delattr__(result, name)


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """The denoiser and score at a batch of queries, with diagnostics.

    ``ess`` and ``stderr`` describe the importance weights and assume independent samples.
    MCMC draws are correlated, so both flatter them.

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

    def __post_init__(self) -> None:
        _hide_absent(self, "top_rows", "top_log_weights", "entropy", "variance", "expected")

    @cached_property
    def noise(self) -> Array:
        """E[Z | u], which a noise-predicting network learns; shape batch + event."""
        event_axes = (1,) * (self.score.ndim - self.sigma.ndim)
        sigma = self.sigma.reshape(self.sigma.shape + event_axes)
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
        log E[exp(v·X − s|X|²/2)] under the model that was asked.
    mean, std : ndarray, shape (T,) + event, or (T, k) with ``of``
        The tilted mean and standard deviation.
    stderr : ndarray, shaped like ``mean``
        The Monte-Carlo error of ``mean`` for independent samples; ``inf`` where ``ess`` < 2.
    kl : ndarray, shape (T,)
        The KL divergence of the tilted model from the one that was asked.
    ess : ndarray, shape (T,)
        The effective sample size; ``inf`` for an exact model.
    pareto_k : ndarray, shape (T,)
        The shape of the weights' upper tail: ``-inf`` if it is flat or the model is exact,
        ``inf`` if it is too short to fit.
    reliable : ndarray of bool, shape (T,)
        Whether ``pareto_k`` ≤ 0.7 and ``ess`` ≥ min(100, half the untilted ESS).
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

    def __len__(self) -> int:
        return len(self.s)

    def __repr__(self) -> str:
        return self.to_frame().to_string(
            index=False, float_format="{:.5g}".format, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS
        )

    def to_frame(
        self, names: "list[str] | None" = None, of_names: "list[str] | None" = None
    ) -> "pd.DataFrame":
        """Give a table with a row for each tilt.

        Parameters
        ----------
        names : list of str, optional
            The names of the d coordinates, for headers such as ``v_tau``. Numbers by default.
        of_names : list of str, optional
            The names of what ``mean`` and ``std`` describe, if that is not the coordinates.

        Returns
        -------
        pandas.DataFrame
            Every attribute but ``stderr``, with a column for each coordinate.
        """
        import pandas as pd

        def spread(field: str, labels: "list[str] | None") -> dict[str, Array]:
            array = getattr(self, field)
            if array.ndim == 1 and labels is None:
                return {field: array}
            columns = array.reshape(len(self), int(np.prod(array.shape[1:]))).T
            if labels is not None and len(labels) != len(columns):
                raise ValueError(f"{field} has {len(columns)} columns, but got {len(labels)} names")
            return {f"{field}_{labels[i] if labels else i}": c for i, c in enumerate(columns)}

        described = names if of_names is None else of_names
        labels = {"v": names, "mean": described, "std": described}
        fields = ["v", "s", "log_normalizer", "mean", "std", "kl", "ess", "pareto_k", "reliable"]
        return pd.DataFrame(
            {name: c for field in fields for name, c in spread(field, labels.get(field)).items()}
        )
