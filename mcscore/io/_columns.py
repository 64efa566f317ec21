"""Takes the columns of numbers and the complete rows from a table, and notes what it leaves out."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE, listing
from .._validation.reliability import ReliabilityWarning
from ._messages import CHECK_LAYOUT, refusal
from ._table import Table, as_text, counted, left_out, name_key

_WEIGHT_NAME = re.compile(r"\.?((sample|importance|log)[ ._]?)?weights?|log[ ._]?wt?")
_DRAW_NAME = re.compile(r"\.?(draw|iteration)")


def numeric_columns(table: Table, taken: Collection[int] = ()) -> list[int]:
    """Give the positions of the columns that hold samples, apart from those ``taken``."""
    kinds = {
        k: "index or sampler" if k in table.bookkeeping else table.kind(k)
        for k in range(len(table.names))
        if k not in taken
    }
    columns = [k for k, kind in kinds.items() if kind == "numeric"]
    if not columns:
        fault = f"{table.source} has no columns of numbers to use among {listing(table.names)}; "
        raise refusal(fault, CHECK_LAYOUT)
    for name, count in Counter(table.names[k] for k in columns).items():
        if count > 1:
            raise ValueError(f"{table.source} has {count} columns named {name!r}; rename one")
    for kind in dict.fromkeys(kinds.values()):
        if kind != "numeric":
            names = [table.names[k] for k in kinds if kinds[k] == kind]
            table.notes.append(left_out(f"{kind} column", names))
    return columns


def without_gaps(table: Table, columns: list[int], spared: Collection[int], nan: bool) -> list[int]:
    """Leave out a sampler's columns that have an infinity, or with ``nan`` a missing value.

    There a gap depends on the draw, so dropping its row would bias every other column.
    """
    if not (table.is_chain or table.like("lp__") or chain_column(table) is not None):
        return columns
    values = np.array([table.numbers(k) for k in columns])
    values = values[:, ~np.isnan(values).all(axis=0)]
    gaps = (~np.isfinite(values) if nan else np.isinf(values)).any(axis=1)
    gaps &= ~np.isin(columns, list(spared))
    if gaps.all() or not gaps.any():
        return columns
    names = [table.names[k] for k in compress(columns, gaps)]
    table.notes.append(f"{left_out('column', names)}, where some draws have no finite value")
    return list(compress(columns, ~gaps))


def warn_of_divergences(count: int, total: int) -> None:
    """Count the draws that ended a divergent trajectory."""
    if count:
        warnings.warn(
            f"{count:,} of {total:,} draws are divergent, so the sampler may have missed part of "
            "the posterior, which no error here can show; raise its target acceptance rate, or "
            "reparameterise the model",
            ReliabilityWarning,
            stacklevel=4,
        )


def is_cobaya(table: Table) -> bool:
    """Know Cobaya's chains by their first two columns."""
    return table.names[:2] == ["weight", "minuslogpost"]


def defined_weights(table: Table) -> tuple[str, bool] | None:
    """Give the column that Cobaya or R's posterior defines as weights, and whether as logs."""
    if is_cobaya(table):
        return "weight", False
    return (".log_weight", True) if ".log_weight" in table.names else None


def unused_weights(table: Table, taken: Collection[int] = ()) -> Iterator[tuple[str, bool]]:
    """Give the columns that are named like weights, and whether like their logarithms."""
    for k, name in enumerate(table.names):
        match = _WEIGHT_NAME.fullmatch(name_key(name))
        if match and k not in taken and table.kind(k) == "numeric":
            yield name, match[0].lstrip(".").startswith("log")


def checked_numbers(table: Table, columns: list[int], last_is_log: bool = False) -> Array:
    """Give finite numbers, with NaN where one is missing. A logarithm may also be −inf."""
    # Stored by column, which makes checks and means several times quicker.
    values = np.array([table.numbers(k) for k in columns]).T
    too_large = np.abs(values) > LARGEST_VALUE
    if last_is_log:
        too_large[:, -1] &= values[:, -1] > 0
    if too_large.any():
        row, at = np.argwhere(too_large)[0]
        raise ValueError(
            f"{table.place(row)}: column {table.names[columns[at]]!r} has {values[row, at]:g}, "
            f"and values must be finite and at most {LARGEST_VALUE:g} in size"
        )
    return values


def complete_rows(table: Table, columns: list[int], values: Array) -> tuple[Array, Array]:
    """Give the rows of those columns' ``values`` that miss nothing, and their positions."""
    missing = np.isnan(values)
    rows = np.flatnonzero(~missing.any(axis=1))
    note_dropped(table, columns, missing.any(axis=0), len(values), len(rows))
    return (values if len(rows) == len(values) else values[rows]), rows


def note_dropped(table: Table, columns: list[int], gaps: ArrayLike, count: int, kept: int) -> None:
    """Count the rows that had a missing value. ``gaps`` marks the columns that had any."""
    names = listing([table.names[columns[k]] for k in np.flatnonzero(gaps)])
    if not kept:
        raise ValueError(
            f"every row of {table.source} has a missing value, in {names}; use other columns"
        )
    if kept < count:
        table.notes.append(
            f"dropped {counted(count - kept, 'row')} of {count:,} for a missing value in {names}"
        )


def chain_column(table: Table) -> int | None:
    """Find a column that is called chain, and holds labels and not data."""
    named = (k for k, name in enumerate(table.names) if name_key(name).strip("._") == "chain")
    return next((k for k in named if k in table.bookkeeping or table.kind(k) == "text"), None)


def chain_labels(table: Table, column: int | None, rows: Array) -> Array | None:
    """Give the chain of each of some rows, by a column or by its file. No chain spans files."""
    column = chain_column(table) if column is None else column
    files = _files(table)[rows]
    if column is None:
        return files if table.is_chain else None
    labels = _labels(table, column).iloc[rows]
    if (missing := labels.isna().to_numpy()).any():
        raise ValueError(
            f"{table.place(rows[missing.argmax()])}: column {table.names[column]!r} does not say "
            "which chain it is in; fill in the cell, or delete the row"
        )
    if not files.any():
        return labels.to_numpy()
    return pd.factorize(pd.MultiIndex.from_arrays([files, labels.to_numpy()]))[0]


def draw_order(table: Table, column: int | None = None) -> Array | None:
    """Give the rows in the order drawn, if a column numbers the draws and they are shuffled."""
    column = chain_column(table) if column is None else column
    for k in sorted(table.bookkeeping):
        if not _DRAW_NAME.fullmatch(name_key(table.names[k])):
            continue
        chains = 0 if column is None else pd.factorize(_labels(table, column), sort=True)[0]
        rows = pd.DataFrame({"file": _files(table), "chain": chains, "draw": table.readable(k)})
        # A number that comes twice belongs to chains that have no label.
        if not rows.dropna().duplicated().any():
            shuffled = (rows.groupby(["file", "chain"])["draw"].diff() < 0).any()
            return rows.sort_values(list(rows)).index.to_numpy() if shuffled else None
    return None


def _files(table: Table) -> Array:
    index = table.frame.index
    return (
        pd.factorize(index.get_level_values(0))[0]
        if index.nlevels > 1
        else np.zeros(len(index), int)
    )


def _labels(table: Table, column: int) -> pd.Series:
    cells = table.frame.iloc[:, column]
    return cells if cells.dtype.kind in "iuf" else as_text(cells)
