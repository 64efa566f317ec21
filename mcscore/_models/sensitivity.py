"""How much each quantity depends on the prior and on the likelihood."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime.types import Array
from .._tilts.sensitivity import sensitivities
from .._tilts.summary import warn, weights_suffice
from .._tilts.verdicts import reasons, verdict
from .._validation.checks import LARGEST_VALUE, as_real, first_offender
from .._validation.densities import HOW_TO_RECORD, STAN_NAMES, stan_columns, summed
from .._validation.labels import divergences, group_of, own_log_weights, unlabel
from . import inputs, tables
from .backend import Backend
from .estimator import ScoreEstimator
from .model import ScoreModel, backend_of
from .summaries import summary_of

if TYPE_CHECKING:
    import pandas as pd

# From here on, a quantity counts as sensitive, as in priorsense and ArviZ.
_SENSITIVE = 0.05


def sensitivity(
    draws: Any,
    log_prior: Any = None,
    log_likelihood: Any = None,
    *,
    of: Any = None,
    chains: Any = None,
) -> "pd.DataFrame":
    """Say which quantities depend on the prior or the likelihood, by raising each to a power.

    Parameters
    ----------
    draws : array_like, shape (N,) + event, or ScoreEstimator
        Posterior draws, in any form that `ScoreEstimator` takes. An estimator brings its weights.
    log_prior, log_likelihood : array_like, shape (N, ...), optional
        The log densities at the draws, which are summed over any other axes. One is enough. By
        default they are ArviZ's groups of those names, or else Stan's ``lprior`` and ``log_lik``,
        which do not count as parameters.
    of : array_like, shape (N, k), or dict, optional
        Other quantities at the draws, to describe in place of the parameters.
    chains : array_like, shape (N,), or False, optional
        As for `ScoreEstimator`.

    Returns
    -------
    pandas.DataFrame
        With a row for each quantity. ``prior`` and ``likelihood`` say how far its distribution
        moves with that power. ``diagnosis`` is ``"conflict"`` if both are at least 0.05,
        ``"weak likelihood"`` if only the prior's is, and otherwise ``""``. ``prior_slope`` and
        ``likelihood_slope``, each with a ``_stderr``, are the mean's derivatives in the powers.
        ``trusted`` and ``why`` are as in `TiltSummary.table`. With only one density, the other's
        columns are NaN and there is no diagnosis.

    Warns
    -----
    ReliabilityWarning
        As `ScoreModel.summary` does, or if even a power of 1.01 leaves too few draws.

    Raises
    ------
    ValueError
        If there is neither density, or one is not finite at a draw.

    Examples
    --------
    A prior of N(0, 1), and one reading of 6 with an error of 1:

    >>> mu = np.random.default_rng(0).normal(3, 0.5**0.5, 20_000)
    >>> found = mcscore.sensitivity(mu, -(mu**2) / 2, -((6 - mu) ** 2) / 2)
    >>> found.loc["x0", "diagnosis"], found[["prior_slope", "likelihood_slope"]].round(1).values
    ('conflict', array([[-1.5,  1.5]]))
    """
    import pandas as pd

    backend, log_weights, recorded = _posterior(draws, chains)
    given = {"log_prior": log_prior, "log_likelihood": log_likelihood}
    logs = _densities(recorded | {k: v for k, v in given.items() if v is not None}, backend)
    for name, values in logs.items():
        _check_density(name, values, log_weights)
    plain, faults = summary_of(backend, 0, 0, of, None, None, None)
    assert plain.failed is not None
    names = plain.of_names or plain.names or tables.unnamed(backend.d)
    if of is not None:
        backend = inputs.with_quantities(backend, of)[0]
    samples = backend.distribution
    found = sensitivities(samples, np.array([*logs.values()]), None if of is None else len(names))

    # The plain summary has judged the draws themselves.
    ess = plain.ess * np.minimum(found.ess / samples.own_weighing().found.ess, 1)
    too_few = ~weights_suffice(samples, ess) & (ess < plain.ess / 2)
    faults += [
        f"{name} varies so much that a power of 0.99 or 1.01 puts the weight on too few draws, so "
        "nothing is trusted; check it for far-off values"
        for name, few in zip(logs, too_few, strict=True)
        if few
    ]
    warn(faults)
    failed = plain.failed.ravel() | verdict(ess=bool(too_few.any()))

    def column(field: Array, name: str) -> Array:
        return dict(zip(logs, field, strict=True)).get(f"log_{name}", np.full(len(names), np.nan))

    out = {name: column(found.distance, name) for name in ("prior", "likelihood")}
    strong, data = out["prior"] >= _SENSITIVE, out["likelihood"]
    cases = [strong & (data >= _SENSITIVE), strong & (data < _SENSITIVE)]
    out["diagnosis"] = np.select(cases, ["conflict", "weak likelihood"], "")
    for name in ("prior", "likelihood"):
        out[f"{name}_slope"] = column(found.slope, name)
        out[f"{name}_slope_stderr"] = column(found.stderr, name)
    verdicts = {"trusted": failed == 0, "why": reasons(failed)}
    return pd.DataFrame(out | verdicts, pd.Index(names, name="quantity"))


def _posterior(draws: Any, chains: Any) -> tuple[Backend, Array, dict[str, Any]]:
    """Give the parameters' backend, its log weights, and the densities that came with them."""
    if isinstance(draws, ScoreEstimator):
        if chains is not None:
            raise ValueError("an estimator has its chains already; give chains= when you make it")
        return backend_of(draws), draws.log_weights, {}
    if isinstance(draws, ScoreModel):
        raise ValueError(
            f"sensitivity sorts draws in one process, and a {type(draws).__name__} has none "
            "there; pass the draws themselves, or give summary the log ratio "
            "(power - 1) * log density and a baseline"
        )
    if isinstance(draws, str | os.PathLike):
        raise ValueError(
            "draws must be the draws themselves; open Stan's files with mcscore.io.read, or "
            "NetCDF with xarray.open_datatree"
        )
    found = unlabel("draws", draws)
    values, names, recorded = as_real("draws", found.values), found.names or (), {}
    kept = np.ones(len(names), bool)
    for name in STAN_NAMES:
        if columns := stan_columns(name, names):
            recorded[name], kept[columns] = values.reshape(len(values), -1)[:, columns], False
        if (group := group_of(draws, name)) is not None:
            recorded[name] = group
    if not kept.all():
        if not kept.any():
            raise ValueError("draws has only log densities, and no parameters")
        values, names = values[:, kept], tuple(names[k] for k in np.flatnonzero(kept))
    model = ScoreEstimator(
        found._replace(values=values, names=names or None),
        log_weights=own_log_weights(draws),
        chains=chains,
        method="dense",
        copy=False,
    )
    backend = backend_of(model)
    origin = backend.distribution.origin._replace(diverged=divergences(draws))
    backend = replace(backend, distribution=replace(backend.distribution, origin=origin))
    return backend, model.log_weights, recorded


def _densities(given: dict[str, Any], backend: Backend) -> dict[str, Array]:
    if not given:
        raise ValueError(
            "sensitivity needs the log prior or the log likelihood at each draw. Pass log_prior= "
            f"or log_likelihood=, or record them with the draws. {HOW_TO_RECORD}"
        )
    return {k: summed(k, v, backend.labels, backend.count or 0) for k, v in given.items()}


def _check_density(name: str, values: Array, log_weights: Array) -> None:
    if (bad := ~(np.abs(values) <= LARGEST_VALUE) & (log_weights > -np.inf)).any():
        raise ValueError(
            f"{name} must be finite at every draw of the posterior; {first_offender(values, bad)}"
        )
