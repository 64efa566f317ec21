"""Chooses the columns and rows of a table that are samples, and says what it left out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE
from ..io._table import Table, counted, listing

# Columns whose spreads differ by this much cannot share one noise level.
_UNEQUAL_SCALES = 100


class Selection(NamedTuple):
    """The options that choose columns."""

    columns: list[str]
    weights: str | None
    log_weights: str | None
    standardize: bool
    report: list[str]


class Roles(NamedTuple):
    """The positions of the columns in use."""

    data: list[int]
    report: list[int]
    weight: list[int]  # one, or none

    def all(self) -> list[int]:
        """List them in that order."""
        return self.data + self.report + self.weight


@dataclass
class Samples:
    """Samples ready for an estimator. The arrays with a row for each may be Dask's."""

    table: Table
    names: list[str]
    x: Any  # (N, d), standardised if that was asked for
    log_weights: Any  # (N,), or None
    center: Array
    scale: Array
    report_names: list[str]
    report: Any  # (N, k)

    def position(self, name: str) -> int:
        """Find a coordinate by the name of its column."""
        own = self.table.names[self.table.find(name)]
        if own not in self.names:
            raise ValueError(
                f"column {own!r} is not among the samples' columns: {listing(self.names)}"
            )
        return self.names.index(own)

    def units(self) -> dict[str, Array]:
        """Give the arrays that relate saved results to the file's columns."""
        return {"columns": np.array(self.names), "center": self.center, "scale": self.scale}


def choose_roles(table: Table, selection: Selection) -> Roles:
    """Find the named columns. By default the samples are all other columns of numbers."""
    if selection.weights is not None and selection.log_weights is not None:
        raise ValueError("give --weights or --log-weights, not both")
    weight = [
        table.find(name) for name in (selection.weights, selection.log_weights) if name is not None
    ]
    report, data = table.find_all(selection.report), table.find_all(selection.columns)
    if not selection.columns:
        kinds = {
            k: "index or sampler" if k in table.bookkeeping else table.kind(k)
            for k in range(len(table.names))
            if k not in weight + report
        }
        data = [k for k, kind in kinds.items() if kind == "numeric"]
        for name, count in Counter(table.names[k] for k in data).items():
            if count > 1:
                raise ValueError(f"{table.source} has {count} columns named {name!r}; rename one")
        for kind in ("text", "empty", "index or sampler"):
            if names := [table.names[k] for k in kinds if kinds[k] == kind]:
                table.notes.append(
                    f"left out {counted(len(names), kind + ' column')}: {listing(names)}"
                )
    if not data:
        raise ValueError(
            f"{table.source} has no columns of numbers to use among {listing(table.names)}; "
            "check --sep, --decimal and --skip"
        )
    return Roles(data, report, weight)


def all_rows(table: Table, columns: list[int], selection: Selection | None = None) -> Array:
    """Give checked numbers, with NaN where one is missing.

    If ``selection`` has weights in either form, they are the last column, and come out as logs.
    """
    # Stored by column, which makes the checks and means here several times quicker.
    values = np.array([table.numbers(k) for k in columns]).T
    too_large = np.abs(values) > LARGEST_VALUE
    if selection and selection.log_weights is not None:
        too_large[:, -1] &= values[:, -1] > 0
    if too_large.any():
        row, at = np.argwhere(too_large)[0]
        raise ValueError(
            f"{table.place(row)}: column {table.names[columns[at]]!r} has {values[row, at]:g}, "
            f"and values must be finite and at most {LARGEST_VALUE:g} in size"
        )
    if selection and selection.weights is not None:
        check_weights(table, columns[-1], values[:, -1], np.arange(len(values)))
        with np.errstate(divide="ignore"):
            values[:, -1] = np.log(values[:, -1])
    return values


def complete_rows(
    table: Table, columns: list[int], selection: Selection | None = None
) -> tuple[Array, Array]:
    """Give those of `all_rows` that miss no value, and their positions."""
    values = all_rows(table, columns, selection)
    missing = np.isnan(values)
    rows = np.flatnonzero(~missing.any(axis=1))
    note_dropped(
        table, len(values), len(rows), [columns[k] for k in np.flatnonzero(missing.any(axis=0))]
    )
    return (values if len(rows) == len(values) else values[rows]), rows


def note_dropped(table: Table, count: int, kept: int, columns: list[int]) -> None:
    """Count the rows that had a missing value in any of the given columns."""
    names = listing([table.names[k] for k in columns])
    if not kept:
        raise ValueError(
            f"every row of {table.source} has a missing value, in {names}; use other columns"
        )
    if kept < count:
        table.notes.append(
            f"dropped {counted(count - kept, 'row')} of {count:,} for a missing value in {names}"
        )


def check_weights(table: Table, column: int, weights: Array, rows: Array) -> None:
    """Refuse a negative weight, by its row."""
    if (negative := weights < 0).any():
        raise ValueError(
            f"{table.place(rows[negative.argmax()])}: column {table.names[column]!r} has a "
            f"negative weight, {weights[negative.argmax()]:g}"
        )


def local_samples(table: Table, selection: Selection) -> Samples:
    """Take the samples from a table in memory."""
    roles = choose_roles(table, selection)
    values, rows = complete_rows(table, roles.all(), selection)
    if _ends_with_sums(values[:, : len(roles.data)]):
        table.notes.append(
            f"{table.place(rows[-1])} is the sum of the rows above; delete it if it is not a sample"
        )
    log_weights = values[:, -1] if roles.weight else None
    return make_samples(table, roles, values, log_weights, selection.standardize)


def _ends_with_sums(x: Array) -> bool:
    """Spot a row of totals that has no label. In a few rows, that could be chance."""
    return len(x) > 5 and x[-1].any() and np.allclose(x[-1], x[:-1].sum(axis=0), 1e-4, 0)


def make_samples(
    table: Table, roles: Roles, values: Any, log_weights: Any, standardize: bool
) -> Samples:
    """Split ``values``, whose columns are ``roles.all()``, and measure their spread."""
    d, names = len(roles.data), [table.names[k] for k in roles.data]
    x, report = values[:, :d], values[:, d : d + len(roles.report)]
    weights = None
    if log_weights is not None:
        if (top := float(log_weights.max())) == -np.inf:
            raise ValueError("the weights are all zero")
        weights = np.exp(log_weights - top)
    mean = np.asarray(np.average(x, axis=0, weights=weights))
    spread = np.sqrt(np.asarray(np.average((x - mean) ** 2, axis=0, weights=weights)))
    varies = spread > 1e-12 * np.abs(mean)

    center, scale = np.zeros(d), np.ones(d)
    if standardize:
        center, scale = mean, np.where(varies, spread, 1)
        x = (x - center) / scale
    elif varies.any() and spread.max() >= _UNEQUAL_SCALES * (least := spread[varies].min()):
        table.notes.append(
            f"{names[spread.argmax()]} has {spread.max() / least:,.0f} times the spread of "
            f"{names[list(spread).index(least)]}; consider --standardize"
        )
    report_names = [table.names[k] for k in roles.report]
    return Samples(table, names, x, log_weights, center, scale, report_names, report)
