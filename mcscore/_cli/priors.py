"""Turns ``--prior`` and ``--new-prior`` into log ratios at the samples."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._validation.checks import LARGEST_RESULT_BYTES, MOST_TILTS
from ..io._table import Table, array_name, name_key
from .bounds import Doubt, doubts, off_the_edges
from .families import Prior, parse_prior
from .selection import Samples

_BATCH_NUMBERS = 2**20
# In place of the number of a combination of new priors, this stands for the old ones.
OLD = -1


class PriorChanges(NamedTuple):
    """The priors that were used, and those to put in their places."""

    old: list[Prior]
    new: list[Prior]

    def alternatives(self) -> list[list[Prior]]:
        """Group the new priors that have the same name."""
        groups = defaultdict(list)
        for prior in self.new:
            groups[name_key(prior.column, cased=True)].append(prior)
        return list(groups.values())

    def sizes(self) -> list[int]:
        """Count each name's new priors."""
        groups = self.alternatives()
        return [sum(math.prod(map(len, prior.values)) for prior in group) for group in groups]

    def total(self) -> int:
        """Count the combinations of new priors."""
        return math.prod(self.sizes())


class NewPriors(NamedTuple):
    """Those of T tilts."""

    parameters: dict[str, Array]  # by their headers, each (T,). NaN where a family lacks one
    texts: list[str]
    log_ratio: Any  # (T, N), or (1, N) if all have the same
    doubts: list[Doubt]


class _Change(NamedTuple):
    """One name's priors. An array's elements change together, but may have had their own."""

    name: str
    old: list[tuple[Prior, list[int]]]  # each with its columns of the priors' values
    new: list[Prior]


def parse_priors(old_specs: list[str], new_specs: list[str]) -> PriorChanges:
    """Read both options."""
    old = [parse_prior("--prior", spec) for spec in old_specs]
    for prior in old:
        if any(len(values) > 1 for values in prior.values):
            raise ValueError(f"--prior takes one value for each parameter of {prior.column}")
    changes = PriorChanges(old, [parse_prior("--new-prior", spec) for spec in new_specs])
    if (count := changes.total()) > MOST_TILTS:
        raise ValueError(f"--new-prior has {count:,} combinations, and the limit is {MOST_TILTS:,}")
    return changes


def prior_ratios(priors: PriorChanges, samples: Samples, which: Array) -> NewPriors:
    """Give tilt t the combination ``which[t]``, or the old priors where that is `OLD`."""
    changes, x = _paired(priors, samples), _prior_values(samples)
    picks = np.where(which == OLD, OLD, np.unravel_index(np.maximum(which, 0), priors.sizes()))
    columns: dict[int, Any] = {}
    found = []
    for change, own in zip(changes, picks, strict=True):
        for old, some in change.old:
            draws = off_the_edges(x[:, some], [old, *change.new], samples.table)
            columns |= {k: draws[:, at] for at, k in enumerate(some)}
            found += [d._replace(rows=d.rows[own]) for d in _doubts(old, change.new, draws)]
    x = np.stack([columns.get(k, x[:, k]) for k in range(x.shape[1])], axis=1)
    distinct = picks if np.ptp(which) else picks[:, :1]
    ratios, count = partial(_log_ratios, changes, distinct), distinct.shape[1]
    if not isinstance(x, np.ndarray):
        logs = x.rechunk({1: -1}).map_blocks(ratios, chunks=(x.chunks[0], (count,)), dtype=float)
    elif (size := 8 * count * len(x)) > LARGEST_RESULT_BYTES:
        raise ValueError(
            f"{count:,} tilts with new priors on {len(x):,} rows would take "
            f"{size / 2**30:,.1f} GiB, and the limit is {LARGEST_RESULT_BYTES // 2**30} GiB; "
            "ask for them in parts"
        )
    else:
        logs = ratios(x)
    pairs = list(zip(changes, picks, strict=True))
    parameters = {
        key: row[own] for change, own in pairs for key, row in _parameters(change).items()
    }
    texts = [*map(", ".join, zip(*(_texts(change)[own] for change, own in pairs), strict=True))]
    if isinstance(logs, np.ndarray) and (empty := logs.max(axis=0) == -np.inf).any():
        raise ValueError(
            f"the new prior {texts[empty.argmax()]} rules out every draw; run the sampler under it"
        )
    return NewPriors(parameters, texts, logs.T, found)


def log_prior(priors: list[Prior], samples: Samples) -> Array:
    """Add up the priors' log densities at each row."""
    x, owners = _prior_values(samples), _owners("--prior", priors, samples.table)
    logs = np.zeros(len(x))
    for prior, some in _parts(owners, list(owners), samples):
        draws = off_the_edges(x[:, some], [prior], samples.table)
        logs += np.nansum(_log_density("--prior", prior, draws), axis=(1, 2))
    return logs


def _prior_values(samples: Samples) -> Any:
    if samples.log_weights is None:
        return samples.prior_values
    # Rows of no weight may hold anything.
    return np.where(samples.log_weights[:, None] > -np.inf, samples.prior_values, np.nan)


def _paired(priors: PriorChanges, samples: Samples) -> list[_Change]:
    """Find each new prior's old ones. The table says which names are the same."""
    table, groups = samples.table, priors.alternatives()
    old = _owners("--prior", priors.old, table)
    new = _owners("--new-prior", [group[0] for group in groups], table)
    used = {id(old[k]) for k in new if k in old}
    lacking = [("--prior", table.names[k]) for k in new if k not in old]
    lacking += [("--new-prior", prior.column) for prior in priors.old if id(prior) not in used]
    for option, column in lacking:
        raise ValueError(
            f"{column} needs a {option} too, such as {option} '{column}=normal(0,5)'; "
            "--prior is the one that the draws were made with"
        )
    changes = []
    for group in groups:
        columns = table.elements(group[0].column)
        name = table.names[columns[0]]
        name = name if columns == table.like(group[0].column) else array_name(name)
        changes.append(_Change(name, _parts(old, columns, samples), group))
    return changes


def _owners(option: str, priors: list[Prior], table: Table) -> dict[int, Prior]:
    """Give the prior of each of the table's columns that has one."""
    found: dict[int, Prior] = {}
    for prior in priors:
        for k in table.elements(prior.column):
            if found.setdefault(k, prior) is not prior:
                advice = "; for alternatives, write the same name in each" * (option != "--prior")
                raise ValueError(f"{option} names {table.names[k]!r} twice{advice}")
    return found


def _parts(
    owners: dict[int, Prior], columns: list[int], samples: Samples
) -> list[tuple[Prior, list[int]]]:
    """Group some of the table's columns by their prior, as places among the priors' values."""
    places = {name: at for at, name in enumerate(samples.prior_names)}
    parts: dict[int, tuple[Prior, list[int]]] = {}
    for k in columns:
        parts.setdefault(id(owners[k]), (owners[k], []))[1].append(places[samples.table.names[k]])
    return list(parts.values())


# The next three have an entry for each of a name's new priors, and a last one for `OLD`.


def _parameters(change: _Change) -> dict[str, Array]:
    (old, _), *others = change.old
    each = [(prior, prior.combinations()) for prior in [*change.new, old]]
    ends, out = np.cumsum([len(rows) for _, rows in each]), {}
    for name in dict.fromkeys(name for prior in change.new for name in prior.parameters):
        out[name] = values = np.full(ends[-1], np.nan)
        for (prior, rows), end in zip(each[:-1] if others else each, ends, strict=False):
            if name in prior.parameters:
                values[end - len(rows) : end] = rows[:, prior.parameters.index(name)]
    if len(change.new) > 1:
        out["alternative"] = np.append(np.arange(len(change.new)), np.nan).repeat(
            np.diff([0, *ends])
        )
    return {f"prior_{change.name}_{name}": values for name, values in out.items()}


def _texts(change: _Change) -> Array:
    new = [f"{change.name} ~ {text}" for prior in change.new for text in prior.texts()]
    names = [change.name] if len(change.old) == 1 else [old.column for old, _ in change.old]
    old = (f"{n} ~ {prior.texts()[0]}" for n, (prior, _) in zip(names, change.old, strict=True))
    return np.array([*new, ", ".join(old)], object)


def _doubts(old: Prior, alternatives: list[Prior], draws: Any) -> Iterator[Doubt]:
    starts = np.cumsum([0, *(len(new.combinations()) for new in alternatives)])
    found: dict[tuple[Any, ...], Array] = {}
    for new, start in zip(alternatives, starts, strict=False):
        for rows, *cause in doubts(old, new, draws):
            every = found.setdefault(tuple(cause), np.zeros(starts[-1] + 1, bool))
            every[start : start + len(rows)] |= rows
    return (Doubt(rows, *cause) for cause, rows in found.items())


def _log_ratios(changes: list[_Change], picks: Array, x: Array) -> Array:
    """Give (n, T) in batches, since a density makes several arrays of its result's size."""
    logs = np.zeros((picks.shape[1], len(x)))
    for change, own in zip(changes, picks, strict=True):
        for old, columns in change.old:
            for part in even_slices(len(x), _BATCH_NUMBERS // (len(logs) * len(columns))):
                logs[:, part] += _batch_ratios(old, change.new, x[part, columns]).T[own]
    return logs.T


def _batch_ratios(old: Prior, alternatives: list[Prior], x: Array) -> Array:
    """Give (n, new priors + 1), summed over the columns of ``x``."""
    before = _log_density("--prior", old, x)
    after = [*(_log_density("--new-prior", new, x) for new in alternatives), before]
    return np.hstack([np.nansum(logs - before, axis=1) for logs in after])


def _log_density(option: str, prior: Prior, x: Array) -> Array:
    """Only a new prior may rule a draw out."""
    logs = prior.log_density(x)
    if (bad := (np.isinf(logs) if option == "--prior" else logs == np.inf).any(axis=-1)).any():
        raise ValueError(
            f"{prior.column} has a draw of {x[bad][0]:g}, where the density of "
            f"{option} {prior.family} is 0 or infinite; check the family"
        )
    return logs
