"""Turns ``--prior`` and ``--new-prior`` into log ratios at the samples."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._validation.checks import LARGEST_RESULT_BYTES, MOST_TILTS
from ..io._table import Table, counted
from .selection import Samples
from .specs import parse_spec

# Stan's names for the parameters, in its order. All but the locations must be positive.
_PARAMETERS = {
    "normal": ("mu", "sigma"),
    "student_t": ("nu", "mu", "sigma"),
    "cauchy": ("mu", "sigma"),
    "lognormal": ("mu", "sigma"),
    "exponential": ("beta",),
    "gamma": ("alpha", "beta"),
    "beta": ("alpha", "beta"),
    "flat": (),
    "halfnormal": ("sigma",),
    "halfcauchy": ("sigma",),
    "uniform": ("low", "high"),
}
_LOCATIONS = ("mu", "low", "high")
# A share of a prior, or an error in a log Bayes factor, that is too small to matter.
_NEGLIGIBLE = 1e-3
# Draws press on a bound if this share of them is within a quarter of their spread of it.
_PRESSING = 0.005
# Values that no draw has, except by rounding. More than this share of them means a wrong family.
_OPEN_EDGES, _MOST_ROUNDED = {"lognormal": (0,), "gamma": (0,), "beta": (0, 1)}, 0.05
_BATCH_NUMBERS = 2**20


class Prior(NamedTuple):
    """A family on one column, with the values that each parameter takes."""

    column: str
    family: str
    values: list[Array]


class PriorChanges(NamedTuple):
    """The priors that were used, and those to put in their places."""

    old: list[Prior]
    new: list[Prior]

    def total(self) -> int:
        """Count the combinations of new parameters."""
        return math.prod(len(values) for prior in self.new for values in prior.values)


class Doubt(NamedTuple):
    """Tilts whose answer depends on a bound that the file does not record."""

    rows: Array  # (T,) of bool
    reason: str
    about_means: bool  # or else only about the Bayes factor


def parse_priors(old_specs: list[str], new_specs: list[str]) -> PriorChanges:
    """Read both options."""
    old = [_parse("--prior", spec) for spec in old_specs]
    for prior in old:
        if any(len(values) > 1 for values in prior.values):
            raise ValueError(f"--prior takes one value for each parameter of {prior.column}")
    changes = PriorChanges(old, [_parse("--new-prior", spec) for spec in new_specs])
    if (count := changes.total()) > MOST_TILTS:
        raise ValueError(f"--new-prior has {count:,} combinations, and the limit is {MOST_TILTS:,}")
    return changes


def _paired(changes: PriorChanges, table: Table) -> PriorChanges:
    """Put the old priors in the new ones' order. The table says which names are the same."""
    old, new = (
        _by_column("--prior", changes.old, table),
        _by_column("--new-prior", changes.new, table),
    )
    for lacking, have, others in [("--prior", new, old), ("--new-prior", old, new)]:
        for column in (prior.column for key, prior in have.items() if key not in others):
            raise ValueError(
                f"{column} needs a {lacking} too, such as {lacking} '{column}=normal(0,5)'; "
                "--prior is the one that the draws were made with"
            )
    return PriorChanges([old[key] for key in new], changes.new)


def _by_column(option: str, priors: list[Prior], table: Table) -> dict[int, Prior]:
    found: dict[int, Prior] = {}
    for prior in priors:
        if found.setdefault(table.find(prior.column), prior) is not prior:
            raise ValueError(f"{option} names {prior.column!r} twice")
    return found


def _parse(option: str, text: str) -> Prior:
    match = re.fullmatch(r"(.+)=\s*(\w+)\s*(?:\((.*)\))?\s*", text, re.DOTALL)
    if not match or (family := match[2].lower()) not in _PARAMETERS:
        raise ValueError(
            f"{option} takes NAME=FAMILY(...), such as 'mu=normal(0,5)', with one of "
            f"{', '.join(map(_form, _PARAMETERS))}; found {text!r}"
        )
    names, parts = _PARAMETERS[family], (match[3] or "").strip()
    usage = f"{option} {text!r} must have the form {match[1].strip()}={_form(family)}"
    numbers = f"{usage}, where each is a number or low:high:count"
    values = [parse_spec(option, part, numbers) for part in parts.split(",") if parts]
    if len(values) != len(names):
        raise ValueError(usage)
    for name, each in zip(names, values, strict=True):
        if name not in _LOCATIONS and each.min() <= 0:
            raise ValueError(f"{usage}, where {name} is positive")
    if family == "uniform" and values[0].max() >= values[1].min():
        raise ValueError(f"{usage}, where low is under high")
    return Prior(match[1].strip(), family, values)


def _form(family: str) -> str:
    return f"{family}({','.join(_PARAMETERS[family])})" if _PARAMETERS[family] else family


def prior_ratios(
    changes: PriorChanges, samples: Samples, which: Array
) -> tuple[dict[str, Array], Any, list[Doubt]]:
    """Give the new parameters by their headers, the log ratios and any doubts, for T tilts.

    Tilt t takes combination ``which[t]``. The ratios are (T, N), or (1, N) if there is only one.
    """
    changes = _paired(changes, samples.table)
    ranges = {
        f"prior_{column}_{name}": values
        for column, prior in zip(samples.prior_names, changes.new, strict=True)
        for name, values in zip(_PARAMETERS[prior.family], prior.values, strict=True)
    }
    grid, x = np.array(list(itertools.product(*ranges.values()))), samples.prior_values
    rows = which if len(grid) > 1 else which[:1]
    if samples.log_weights is not None:  # rows of no weight may hold anything
        x = np.where(samples.log_weights[:, None] > -np.inf, x, np.nan)
    pairs = enumerate(zip(*changes, strict=True))
    x = np.stack([_off_the_edges(x[:, k], pair, samples.table) for k, pair in pairs], axis=1)
    ratios = partial(_log_ratios, changes, grid, rows)
    if not isinstance(x, np.ndarray):
        logs = x.rechunk({1: -1}).map_blocks(
            ratios, chunks=(x.chunks[0], (len(rows),)), dtype=float
        )
    elif (size := 8 * len(rows) * len(x)) > LARGEST_RESULT_BYTES:
        raise ValueError(
            f"{len(rows):,} tilts with new priors on {len(x):,} rows would take "
            f"{size / 2**30:,.1f} GiB, and the limit is {LARGEST_RESULT_BYTES // 2**30} GiB; "
            "ask for them in parts"
        )
    else:
        logs = ratios(x)
    doubts = [doubt._replace(rows=doubt.rows[which]) for doubt in _doubts(changes, grid, x)]
    return dict(zip(ranges, grid[which].T, strict=True)), logs.T, doubts


def _off_the_edges(x: Any, priors: tuple[Prior, Prior], table: Table) -> Any:
    """Move the few draws that a file has rounded to where a density is 0 or infinite."""
    for edge in {edge for prior in priors for edge in _OPEN_EDGES.get(prior.family, ())}:
        count = int((x == edge).sum())
        if not 0 < count <= max(1, _MOST_ROUNDED * len(x)):
            continue
        # Such a draw was nearer the edge than any that kept its digits.
        step = float(np.where(abs(x - edge) > 0, abs(x - edge), 1).min()) / 2
        inside = np.nextafter(1 - step, 0) if edge else max(step, np.finfo(float).tiny)
        x = np.where(x == edge, inside, x)
        table.notes.append(
            f"took {counted(count, 'draw')} of {priors[0].column} at exactly {edge} as rounded, "
            "and found the priors' densities just inside"
        )
    return x


def _log_ratios(changes: PriorChanges, grid: Array, rows: Array, x: Array) -> Array:
    """Give (n, len(rows)) in batches, since a density makes several arrays of its result's size."""
    logs = np.empty((len(rows), len(x)))
    for part in even_slices(len(x), max(_BATCH_NUMBERS // len(rows), 1)):
        logs[:, part] = _batch_ratios(changes, grid, x[part]).T[rows]
    return logs.T


def _batch_ratios(changes: PriorChanges, grid: Array, x: Array) -> Array:
    """Give (n, P), from each prior's column of ``x``."""
    logs, parameters = np.zeros((len(x), len(grid))), iter(grid.T)
    for old, new, values in zip(*changes, x.T[:, :, None], strict=True):
        before = _log_density(old.family, values, *old.values)
        after = _log_density(new.family, values, *itertools.islice(parameters, len(new.values)))
        if (bad := np.isinf(before) | (after == np.inf).any(axis=1, keepdims=True)).any():
            option, prior = ("--prior", old) if np.isinf(before).any() else ("--new-prior", new)
            raise ValueError(
                f"{prior.column} has a draw of {values[bad][0]:g}, where the density of "
                f"{option} {prior.family} is 0 or infinite; check the family"
            )
        logs += np.where(np.isnan(values), 0, after - before)
    return logs


def _doubts(changes: PriorChanges, grid: Array, x: Any) -> Iterator[Doubt]:
    """Find where a bound on a parameter would cut different shares from its two priors."""
    parameters = iter(grid.T)
    for k, (old, new) in enumerate(zip(*changes, strict=True)):
        values, draws = list(itertools.islice(parameters, len(new.values))), x[:, k]
        if "flat" in (old.family, new.family):  # there is no Bayes factor to get wrong
            continue
        before, after = _distribution(old.family, *old.values), _distribution(new.family, *values)
        low, high, spread = (float(f(draws)) for f in (np.nanmin, np.nanmax, np.nanstd))
        unclear = np.zeros(len(grid), bool)
        for start, stop in [(0, np.inf), (-np.inf, 0), (0, 1)]:
            if low < start or high > stop:
                continue
            shares = [each.cdf(stop) - each.cdf(start) for each in (before, after)]
            # The bound shows in a family that keeps to it, or in draws that stop at it.
            ends = [each.support() for each in (before, after)]
            shown = np.logical_or(*((first >= start) & (last <= stop) for first, last in ends))
            shown = shown | (min(low - start, stop - high) < spread and stop != 1)
            unclear |= shown & ~np.isclose(shares[0], shares[1], _NEGLIGIBLE, 0)
        if unclear.any():
            reason = (
                f"log_normalizer is left empty: the draws of {old.column} look bounded, and a "
                "bound would cut different shares from its two priors; name families that keep to "
                "the bound, such as halfnormal, halfcauchy or uniform"
            )
            yield Doubt(unclear, reason, False)
        if old.family != "uniform" or np.array_equal(old.values, [[0], [1]]):
            continue
        for [end], beyond in zip(old.values, (after.cdf, after.sf), strict=True):
            rows = beyond(end) > _NEGLIGIBLE
            if end and rows.any() and float((abs(draws - end) < spread / 4).mean()) > _PRESSING:
                reason = (
                    f"the draws of {old.column} stop at {end:g}, with their prior, and cannot "
                    "speak for a new prior that goes past that; run the sampler again under it"
                )
                yield Doubt(rows, reason, True)


def _log_density(family: str, x: Array, *values: Array) -> Array:
    return np.zeros_like(x) if family == "flat" else _distribution(family, *values).logpdf(x)


def _distribution(family: str, *values: Array) -> Any:
    from scipy import stats

    families: dict[str, Any] = {
        "normal": stats.norm,
        "student_t": stats.t,
        "cauchy": stats.cauchy,
        "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        "exponential": lambda beta: stats.expon(scale=1 / beta),
        "gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
        "beta": stats.beta,
        "halfnormal": lambda sigma: stats.halfnorm(scale=sigma),
        "halfcauchy": lambda sigma: stats.halfcauchy(scale=sigma),
        "uniform": lambda low, high: stats.uniform(low, high - low),
    }
    return families[family](*values)
