"""What ``sensitivity`` does."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from .._models.model import ScoreModel
from .._models.sensitivity import sensitivity
from .._runtime.types import Array
from .._validation.densities import HOW_TO_RECORD, STAN_NAMES, stan_columns
from ..io._files import read_tables
from ..io._table import name_key
from .described import sharing_gaps
from .destination import PICTURE_SUFFIXES, check_destination
from .output import print_table, save, tell
from .priors import log_prior, parse_priors
from .selection import Samples, local_samples
from .source import Source, build_estimator


def run_sensitivity(
    source: Source,
    named: dict[str, list[str]],
    prior_specs: list[str],
    out: Path | None,
    picture: Path | None,
) -> None:
    """Print a row for each column. ``named`` has the columns that each density was said to have."""
    check_destination("--out", out, (".csv", ".npz"), source.paths)
    check_destination("--plot", picture, PICTURE_SUFFIXES, source.paths)
    samples, logs = _read(source, named, prior_specs)
    models = dict(_models(source.estimator(samples), samples))
    frame = pd.concat([sensitivity(model, **logs) for model in models.values()])
    frame = frame.loc[samples.names].reset_index()
    absent = [name.removeprefix("log_") for name in STAN_NAMES if name not in logs]
    for name in absent:
        tell("note", f"there is no log {name}, so there is no diagnosis; see --log-{name}")
    if out:
        save(out, {name: np.array(frame[name].tolist()) for name in frame}, [frame])
    if picture:
        from .figures import save_powers

        by_name = {name: model for names, model in models.items() for name in names}
        save_powers(picture, frame, by_name, logs)
    hidden = (*absent, "diagnosis") if absent else ()
    print_table(frame[[name for name in frame if not name.startswith(hidden)]])


def _read(
    source: Source, named: dict[str, list[str]], prior_specs: list[str]
) -> tuple[Samples, dict[str, Array]]:
    """Give the samples, and the log densities by the names of their arguments."""
    priors = parse_priors(prior_specs, []).old
    if priors and named["log_prior"]:
        raise ValueError("give --prior or --log-prior, not both")
    table = read_tables(source.paths, source.dialect, densities=True)
    keys = list(map(name_key, table.names))  # a match in the same case wins, as for any name
    recorded = {n: stan_columns(n, table.names) or stan_columns(n, keys) for n in STAN_NAMES}
    columns = {name: table.find_all(named[name]) or recorded[name] for name in STAN_NAMES}
    if priors:
        columns["log_prior"] = []
    elif not any(columns.values()):
        raise ValueError(
            f"{table.source} has no log prior or log likelihood. Name their columns with "
            "--log-prior and --log-likelihood, name the priors with --prior, or record them with "
            f"the draws. {HOW_TO_RECORD}"
        )
    used = {k for each in columns.values() for k in each}
    table.bookkeeping |= {k for each in recorded.values() for k in each} - used
    selection = source.selection._replace(
        priors=tuple(prior.column for prior in priors), densities=tuple(sorted(used)), joint=False
    )
    samples = local_samples(table, selection)
    values = dict(zip(samples.prior_names, samples.prior_values.T, strict=True))
    logs = {"log_prior": log_prior(priors, samples)} if priors else {}
    for name, each in columns.items():
        if each:
            logs[name] = np.sum([values[table.names[k]] for k in each], axis=0)
    return samples, logs


def _models(whole: ScoreModel, samples: Samples) -> Iterator[tuple[tuple[str, ...], ScoreModel]]:
    """Give a model for each group of columns that lack the same rows, with their names."""
    if not samples.gaps:
        yield tuple(samples.names), whole
        return
    complete = [k for k, name in enumerate(samples.names) if name not in samples.gaps]
    logs = np.zeros(len(samples.x)) if samples.log_weights is None else samples.log_weights
    for columns in filter(None, [complete, *sharing_gaps(samples, samples.names)]):
        names = [samples.names[k] for k in columns]
        own = np.where(samples.gaps.get(names[0], False), -np.inf, logs)
        some = replace(samples, x=samples.x[:, columns], names=names, log_weights=own)
        yield tuple(names), build_estimator(some)
