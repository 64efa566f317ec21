"""Turns a table into samples, as the options say: which columns, weights and units."""

import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._sums.bulk import center_and_spread, surveyed
from .._validation.checks import listing
from ..io._columns import (
    chain_labels,
    checked_numbers,
    defined_weights,
    draw_order,
    note_dropped,
    numeric_columns,
    unused_weights,
    without_gaps,
)
from ..io._table import Table, counted

_SWAMPED = 1000  # a spread, in those of the column's bulk
_BULK = 0.9  # with less of the weight than this, it is just one of several clusters
# Columns whose spreads differ by this much cannot share one noise level.
_UNEQUAL_SCALES = 100
# The name that tilts every pixel of an image alike.
EVERY_PIXEL = "all"


class Selection(NamedTuple):
    """The options that choose columns."""

    columns: list[str]
    weights: str | None
    log_weights: str | None
    standardize: bool | None  # None if the command has no use for it
    report: list[str]
    chain: str | None = None
    independent: bool | None = None  # None if the command reports no errors
    priors: tuple[str, ...] = ()  # the columns or arrays that have priors
    tilted: tuple[str, ...] = ()  # those that --v names
    joint: bool = True  # whether a row needs all the samples' columns, or only those above
    densities: tuple[int, ...] = ()  # the positions of log densities, which are not samples


class Roles(NamedTuple):
    """The positions of the columns in use."""

    data: list[int]
    report: list[int]
    priors: list[int]  # and then any log densities
    weight: list[int]  # one, or none
    is_log: bool  # whether that holds logarithms

    def all(self) -> list[int]:
        """List them in that order."""
        return self.data + self.report + self.priors + self.weight


@dataclass
class Samples:
    """Samples ready for an estimator. The arrays with a row for each may be Dask's."""

    table: Table
    names: list[str]
    x: Any  # (N, d), standardised if that was asked for, unless they are images
    log_weights: Any  # (N,), or None
    center: Array
    scale: Array
    report_names: list[str]
    report: Any  # (N, k)
    image_shape: tuple[int, ...] | None = None
    prior_names: tuple[str, ...] = ()
    prior_values: Any = None  # (N, p), in the file's units
    chains: Array | None = None  # (N,)
    independent: bool = False
    # The rows (N,) that a column lacks, by its name. They hold its mean.
    gaps: dict[str, Any] = field(default_factory=dict)

    def position(self, name: str) -> int:
        """Find a coordinate by the name of its column. For every pixel of an image, give d."""
        own = self.table.names[self.table.find(name)]
        if self.image_shape and own == EVERY_PIXEL:
            return len(self.names)
        if own not in self.names:
            raise ValueError(
                f"column {own!r} is not among the samples' columns: {listing(self.names)}"
            )
        return self.names.index(own)

    def shaped(self, points: Array) -> Array:
        """Give points, on the last axis, the shape that the file has them in."""
        return points.reshape(points.shape[:-1] + (self.image_shape or points.shape[-1:]))

    def pixel_units(self) -> dict[str, Any]:
        """Give the ``scale`` and ``shift`` that an estimator has yet to apply to ``x``."""
        center, scale = (self.center[0], self.scale[0]) if self.image_shape else (0, 1)
        return {"scale": 1 / scale, "shift": -center / scale}

    def units(self) -> dict[str, Array]:
        """Give the arrays that relate saved results to the file's columns."""
        return {"columns": np.array(self.names), "center": self.center, "scale": self.scale}


def choose_roles(table: Table, selection: Selection, whole: bool = True) -> Roles:
    """Find the named columns, in a ``whole`` table or a preview. The default is all the others."""
    if selection.weights is not None and selection.log_weights is not None:
        raise ValueError("give --weights or --log-weights, not both")
    if selection.chain is not None and selection.independent:
        raise ValueError("give --chain or --independent, not both")
    name, is_log = selection.weights, selection.log_weights is not None
    name = selection.log_weights if is_log else name
    if name is None and (defined := defined_weights(table)):
        name, is_log = defined
        table.notes.append(f"column {name!r} weights the rows, as its format defines")
    weight = [] if name is None else [table.find(name)]
    report, data = table.find_all(selection.report), table.find_all(selection.columns)
    chain = [] if selection.chain is None else [table.find(selection.chain)]
    priors = list(dict.fromkeys(k for name in selection.priors for k in table.elements(name)))
    priors += [k for k in selection.densities if k not in priors]
    if not weight:
        for name, like_log in unused_weights(table, data + report + chain + priors):
            table.notes.append(
                f"the rows count equally; if column {name!r} weights them, pass "
                f"{'--log-weights' if like_log else '--weights'} {shlex.quote(name)}"
            )
    if not data:
        data = numeric_columns(table, {*weight, *report, *chain, *selection.densities})
        if whole:
            spared = priors + list(map(table.find, selection.tilted))
            data = without_gaps(table, data, spared, nan=selection.joint)
    return Roles(data, report, priors, weight, is_log)


def selected_numbers(table: Table, columns: list[int], roles: Roles) -> Array:
    """Give checked numbers. Weights in either form are the last column, and come out as logs."""
    values = checked_numbers(table, columns, last_is_log=roles.is_log)
    if roles.weight and not roles.is_log:
        check_weights(table, columns[-1], values[:, -1], np.arange(len(values)))
        with np.errstate(divide="ignore"):
            values[:, -1] = np.log(values[:, -1])
    return values


def check_weights(table: Table, column: int, weights: Array, rows: Array) -> None:
    """Refuse a negative weight, by its row."""
    if (negative := weights < 0).any():
        raise ValueError(
            f"{table.place(rows[negative.argmax()])}: column {table.names[column]!r} has a "
            f"negative weight, {weights[negative.argmax()]:g}"
        )


def absent_rows(table: Table, roles: Roles, selection: Selection, values: Any) -> Any:
    """Mark and count the rows that lack what every figure needs."""
    tilted = roles.data if selection.joint else list(map(table.find, selection.tilted))
    needed = np.isin(roles.all(), tilted + roles.priors + roles.weight)
    missing = np.isnan(values)
    absent = (missing & needed).any(axis=1) | missing[:, : len(roles.data + roles.report)].all(
        axis=1
    )
    gaps, kept = np.asarray(missing.any(axis=0)), len(values) - int(absent.sum())
    blamed = gaps & needed if (gaps & needed).any() else gaps
    note_dropped(table, roles.all(), blamed, len(values), kept)
    return absent


def local_samples(table: Table, selection: Selection) -> Samples:
    """Take the samples from a table in memory."""
    roles = choose_roles(table, selection)
    column = None if selection.chain is None else table.find(selection.chain)
    if (order := draw_order(table, column)) is not None:  # a shuffle hides autocorrelation
        table.frame = table.frame.iloc[order]
        table.notes.append("put the rows in the order of their draws")
    values = selected_numbers(table, roles.all(), roles)
    rows = np.flatnonzero(~absent_rows(table, roles, selection, values))
    values = values if len(rows) == len(values) else values[rows]
    samples = make_samples(table, roles, values, values[:, -1] if roles.weight else None, selection)
    if selection.independent is False:
        samples.chains = chain_labels(table, column, rows)
    return samples


def _filled(
    table: Table, columns: list[int], values: Any, weights: Any
) -> tuple[Any, dict[str, Any]]:
    """Put a column's mean in its gaps, and give the gaps by name."""
    missing = np.isnan(values)
    counts = np.asarray(missing.sum(axis=0))
    if not counts.any():
        return values, {}
    present = np.asarray(np.average(~missing, axis=0, weights=weights))
    if not present.all():
        raise ValueError(
            f"column {table.names[columns[present.argmin()]]!r} has no value in any row that counts"
        )
    means = np.asarray(np.average(np.where(missing, 0, values), axis=0, weights=weights)) / present
    gaps = {table.names[columns[at]]: missing[:, at] for at in np.flatnonzero(counts)}
    lost = f"{'up to ' * (len(gaps) > 1)}{counted(counts.max(), 'row')} of {len(values):,}"
    table.notes.append(
        f"dropped {lost} for a missing value in {listing(list(gaps))}, "
        "but only from that column's own figures"
    )
    return np.where(missing, means, values), gaps


def _moments(x: Any, weights: Any) -> tuple[Array, Array]:
    mean = np.asarray(np.average(x, axis=0, weights=weights))
    return mean, np.sqrt(np.asarray(np.average((x - mean) ** 2, axis=0, weights=weights)))


def bulk_moments(table: Table, names: list[str], x: Any, weights: Any) -> tuple[Array, Array]:
    """Give each column's mean and spread, without any far-off values that swamp the rest."""
    center, bulk = center_and_spread(np.asarray(x[surveyed(len(x))]))
    (mean, spread), swamped = _moments(x, weights), []
    for k in np.flatnonzero(spread > _SWAMPED * bulk):
        # Where the bulk is one value, the next ones may still be ordinary, as 1 is beside 0.
        ordinary = bulk[k] if bulk[k] > 1e-12 * abs(center[k]) else max(abs(center[k]), _SWAMPED)
        near = abs(x[:, k] - center[k]) <= _SWAMPED * ordinary
        share, ratio = float(np.average(near, weights=weights)), spread[k] / ordinary
        if share and ratio > (_SWAMPED if share > _BULK else _SWAMPED**2):
            mean[k], spread[k] = _moments(x[:, k], near if weights is None else near * weights)
            swamped.append(names[k])
    if swamped:
        table.notes.append(
            f"--standardize measures {listing(swamped)} without its far-off values, which are "
            "still samples; if they stand for missing values, leave their cells empty"
        )
    return mean, spread


def make_samples(
    table: Table, roles: Roles, values: Any, log_weights: Any, selection: Selection
) -> Samples:
    """Split ``values``, whose columns are ``roles.all()``, and measure their spread."""
    d, names = len(roles.data), [table.names[k] for k in roles.data]
    weights = None
    if log_weights is not None:
        if (top := float(log_weights.max())) == -np.inf:
            raise ValueError("the weights are all zero")
        weights = np.exp(log_weights - top)
    columns = roles.data + roles.report
    described, gaps = _filled(table, columns, values[:, : len(columns)], weights)
    x, report = described[:, :d], described[:, d:]
    mean, spread = (
        bulk_moments(table, names, x, weights) if selection.standardize else _moments(x, weights)
    )
    present = [float(np.average(~gaps[n], weights=weights)) if n in gaps else 1 for n in names]
    spread = spread / np.sqrt(present)
    varies = spread > 1e-12 * np.abs(mean)

    center, scale, least = np.zeros(d), np.ones(d), spread[varies].min(initial=np.inf)
    if selection.standardize:
        center, scale = mean, np.where(varies, spread, 1)
        x = (x - center) / scale
    elif selection.standardize is False and spread.max() >= _UNEQUAL_SCALES * least:
        table.notes.append(
            f"{names[spread.argmax()]} has {spread.max() / least:,.0f} times the spread of "
            f"{names[list(spread).index(least)]}; consider --standardize"
        )
    report_names = [table.names[k] for k in roles.report]
    samples = Samples(table, names, x, log_weights, center, scale, report_names, report)
    samples.prior_names = tuple(table.names[k] for k in roles.priors)
    samples.prior_values = values[:, len(columns) :][:, : len(roles.priors)]
    samples.gaps, samples.independent = gaps, bool(selection.independent)
    return samples
