"""Assembles a `TiltSummary`, and the causes of its warning."""

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._runtime.types import Array
from .._tilts.summary import (
    Distribution,
    chain_faults,
    misfit_faults,
    origin_faults,
    summarize,
    tilt_faults,
)
from .._tilts.tilts import Tilts, linear
from .._tilts.verdicts import FAILED
from .._validation.checks import listing, quantile_levels
from .._validation.labels import Names, is_dict
from . import inputs
from .backend import Backend
from .results import TiltSummary


def summary_of(
    backend: Backend, v: Any, s: Any, of: Any, log_ratio: Any, quantiles: Any, baseline: Any
) -> tuple[TiltSummary, list[str]]:
    """Take the arguments of `ScoreModel.summary`."""
    levels, of_names = quantile_levels(quantiles), None
    if of is not None:
        backend, of_names = inputs.with_quantities(backend, of)
    backend, tilts, _ = inputs.with_tilts(backend, v, s, log_ratio, scores=False)
    keys = tuple(log_ratio) if is_dict(log_ratio) else None
    last = None if of_names is None else len(of_names)
    row = _baseline_row(baseline, tilts, keys or ())
    fields = summarize(backend.distribution, backend.labels.event, tilts, last, levels, row)
    faults = _faults(backend, fields, fields.pop("misfit"), of_names)
    found = {n: a.astype(backend.dtype) if a.dtype.kind == "f" else a for n, a in fields.items()}
    return TiltSummary(
        **found,
        names=backend.labels.names,
        of_names=of_names,
        quantile_levels=levels.copy() if len(levels) else None,
        log_ratio_rows=None if tilts.ratios is None else tilts.ratios.copy(),
        log_ratio_names=keys,
    ), faults


def own_faults(source: Distribution, names: Names | None) -> list[str]:
    """Say why a distribution is not ``reliable`` under its own tilt."""
    if (samples := source.samples) is None:
        return []
    untilted = linear(samples.d)
    faults = tilt_faults(samples, names, *samples.diagnose(untilted))
    return faults + misfit_faults(source.misfits(untilted))


def _baseline_row(baseline: Any, tilts: Tilts, keys: tuple[Any, ...]) -> int | None:
    if baseline is None:
        return None
    count = len(tilts.s)
    whole = isinstance(baseline, int | np.integer) and not isinstance(baseline, bool)
    if not whole and isinstance(baseline, Hashable) and baseline in keys:
        if len(rows := np.flatnonzero(tilts.ratios == keys.index(baseline))) != 1:
            raise ValueError(
                f"baseline {baseline!r} is the log_ratio of {len(rows)} rows; give a row's number"
            )
        return int(rows[0])
    if not (whole and -count <= baseline < count):
        others = [repr(key) for key in keys if not isinstance(key, int | np.integer)]
        named = f", or one of {listing(others)}" if others else ""
        raise ValueError(
            f"baseline must be the number of a row, from 0 to {count - 1}{named}; "
            f"found {baseline!r}"
        )
    return operator.index(baseline) % count


def _faults(
    backend: Backend, fields: dict[str, Array], misfit: Array, of_names: Names | None
) -> list[str]:
    samples, names = backend.distribution.samples, backend.labels.names
    disagree = np.ravel((fields["failed"] & FAILED["r_hat"]).any(axis=0))
    faults = tilt_faults(samples, names, fields["ess"], fields["pareto_k"])
    faults += origin_faults(samples, last := None if of_names is None else len(of_names))
    if samples is not None and disagree.any():
        faults += chain_faults(samples, samples.agreement(last).failing, of_names or names)
    faults += misfit_faults(misfit)
    own = fields["failed"][fields["reliable"]] & ~FAILED["baseline"]
    believed = np.ravel(~own.any(axis=0)) | disagree
    if doubtful := [name for k, name in enumerate(of_names or ()) if not believed[k]]:
        faults.append(
            f"too few samples are behind the mean and error of {listing(doubtful)}, "
            "where trusted is False, although the tilt is reliable"
        )
    return faults
