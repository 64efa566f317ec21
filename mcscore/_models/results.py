"""What models return."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime.types import Array
from .._tilts.verdicts import reasons
from . import tables

if TYPE_CHECKING:
    import pandas as pd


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
    log_normalizer_stderr : ndarray, shape (T,)
        The Monte-Carlo error of ``log_normalizer``.
    r_hat : ndarray, shaped like ``mean``, or None
        The split, rank-normalised R-hat of the unweighted draws, if they are in chains.
        It is ArviZ's, with the chains trimmed to the shortest, and thinned past 131,072 draws.
        ``trusted`` goes by the whole chains.
    change, change_stderr : ndarray, shaped like ``mean``, or None
        Each mean less that of the ``baseline`` row, and the error of that difference.
    log_normalizer_change_stderr : ndarray, shape (T,), or None
        The error of each log normaliser less that of the ``baseline`` row.
    quantile_levels : ndarray, shape (Q,), or None
        The probabilities of ``quantiles``.
    failed : ndarray of int, shaped like ``mean``
        A code for the checks that each mean failed, or 0. `table` spells it out.
    log_ratio_rows : ndarray of int, shape (T,), or None
        The entry of ``log_ratio`` that each tilt has, in flattened order.
    log_ratio_names : tuple, or None
        The keys of ``log_ratio``, if that was a dict.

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
    log_normalizer_stderr: Array | None = None
    r_hat: Array | None = None
    change: Array | None = None
    change_stderr: Array | None = None
    log_normalizer_change_stderr: Array | None = None
    quantile_levels: Array | None = None
    failed: Array | None = None
    log_ratio_rows: Array | None = None
    log_ratio_names: tuple[Any, ...] | None = None

    def __len__(self) -> int:
        return len(self.s)

    def __repr__(self) -> str:
        described = self.names if self.of_names is None else self._named_quantities()
        means = [self._wide(name, array, described) for name, array in self._figures().items()]
        tilts = self._wide("v", self.v, self.names)
        rest = self._given("s log_normalizer log_normalizer_stderr log_normalizer_change_stderr kl")
        rest |= self._given("ess pareto_k reliable") | self._all_trusted()
        spreads = {"std": self.std} | self._quantiles()
        spare = [self._wide(name, array, described) for name, array in spreads.items()]
        index = self._labels() if self.log_ratio_names else None
        return tables.printed(means, tilts, rest, spare, index)

    def table(self, tilts: "Sequence[Any] | None" = None) -> "pd.DataFrame":
        """Give a table with a row for each tilt and quantity, as a report needs.

        Parameters
        ----------
        tilts : sequence of T labels, optional
            By default, the keys of a dict that was given as ``log_ratio``, or else what varies
            between the tilts, as text.

        Returns
        -------
        pandas.DataFrame
            With the columns ``tilt``, ``quantity``, ``mean``, ``stderr`` and ``std``; any
            quantiles, such as ``q0.05``; any ``change`` and ``change_stderr``; and ``trusted``,
            ``ess``, ``pareto_k`` and ``why``, which names the checks that failed.

        Examples
        --------
        >>> p = mcscore.GaussianMixture([[1.0]], variances=[4.0], names=["x"])
        >>> p.summary(v={"x": [0, 2]}, baseline=0).table()[["tilt", "quantity", "mean", "change"]]
              tilt quantity  mean  change
        0  v_x = 0        x   1.0     0.0
        1  v_x = 2        x   9.0     8.0
        """
        import pandas as pd

        labels = self._labels() if tilts is None else tables.checked_labels(tilts, len(self))
        k = math.prod(self.mean.shape[1:])
        quantities = self.of_names or self.names or tables.unnamed(k)
        out = {"tilt": pd.Series(labels).repeat(k).array, "quantity": list(quantities) * len(self)}
        each = self._given("mean stderr std") | self._quantiles()
        each |= self._given("change change_stderr trusted")
        out |= {name: array.ravel() for name, array in each.items()}
        out |= {"ess": self.ess.repeat(k), "pareto_k": self.pareto_k.repeat(k)}
        return pd.DataFrame(out | {"why": "" if self.failed is None else reasons(self.failed)})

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
            The names of what ``mean`` and ``std`` describe. By default, those that ``of`` had,
            or else ``names``.

        Returns
        -------
        pandas.DataFrame
            The attributes up to ``reliable``, by coordinate. Then come the errors, any changes
            and quantiles, and ``trusted``, which is true if all the row's means are.

        Examples
        --------
        >>> found = mcscore.GaussianMixture([0.0], variances=[4.0]).summary(v=[1, 2])
        >>> found.to_frame(["x"])[["v_x", "mean_x", "std_x"]]
           v_x  mean_x  std_x
        0  1.0     4.0    2.0
        1  2.0     8.0    2.0
        """
        import pandas as pd

        if of_names is None:
            own = names is self.names is not None
            of_names = (self.of_names if own else self._named_quantities()) or names
        by_quantity = self._figures() | {"std": self.std} | self._quantiles()
        fields = self._given(
            "v s log_normalizer mean std kl ess pareto_k reliable stderr log_normalizer_stderr "
            "change change_stderr log_normalizer_change_stderr"
        )
        columns: dict[str, Array] = {}
        for name, array in (fields | self._quantiles()).items():
            labels = of_names if name in by_quantity else names if name == "v" else None
            columns |= self._wide(name, array, labels)
        return pd.DataFrame(columns | self._all_trusted())

    def _given(self, fields: str) -> dict[str, Array]:
        return {name: a for name in fields.split() if (a := getattr(self, name)) is not None}

    def _figures(self) -> dict[str, Array]:
        return self._given("mean stderr change change_stderr")

    def _quantiles(self) -> dict[str, Array]:
        if self.quantiles is None or self.quantile_levels is None:
            return {}
        return {f"q{q:.12g}": self.quantiles[:, j] for j, q in enumerate(self.quantile_levels)}

    def _all_trusted(self) -> dict[str, Array]:
        if self.trusted is None:
            return {}
        return {"trusted": np.asarray(self.trusted.all(axis=tuple(range(1, self.trusted.ndim))))}

    def _named_quantities(self) -> tuple[str, ...] | None:
        return None if not self.of_names or self.of_names[0] == "of[0]" else self.of_names

    def _wide(self, name: str, array: Array, labels: "Sequence[Any] | None") -> dict[str, Array]:
        """Give a field's columns by their headers."""
        if array.ndim == 1 and labels is None:
            return {name: array}
        columns = array.reshape(len(self), math.prod(array.shape[1:])).T
        if labels is not None and len(labels) != len(columns):
            raise ValueError(f"{name} has {len(columns)} columns, but got {len(labels)} names")
        return {f"{name}_{i if labels is None else labels[i]}": c for i, c in enumerate(columns)}

    def _labels(self) -> list[Any]:
        parts = self._wide("v", self.v, self.names) | {"s": self.s}
        if self.log_ratio_rows is None:
            return tables.tilt_labels(parts)
        rows, keys = self.log_ratio_rows.tolist(), self.log_ratio_names
        if keys is not None and len(keys) == len(self):
            return list(keys)
        return tables.tilt_labels(
            parts, [str(keys[k]) if keys else f"log_ratio[{k}]" for k in rows]
        )
