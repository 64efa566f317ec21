"""Takes the columns of numbers and the complete rows from a table, and notes what it leaves out."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE, listing
from ._messages import CHECK_LAYOUT, refusal
from ._table import Table, as_text, counted, left_out, name_key

_WEIGHT_NAME = re.compile(r"\.?((sample|importance|log)[ ._]?)?weights?|log[ ._]?wt?")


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
    asked, index = column is not None, table.frame.index
    column = column if asked else chain_column(table)
    files = pd.factorize(index.get_level_values(0))[0][rows] if index.nlevels > 1 else 0 * rows
    if column is None:
        return files if table.is_chain else None
    cells = table.frame.iloc[rows, column]
    labels = cells if cells.dtype.kind in "iuf" else as_text(cells)
    if (missing := labels.isna().to_numpy()).any():
        place = table.place(rows[missing.argmax()])
        fault = f"{place}: column {table.names[column]!r} does not say which chain it is in"
        if asked:
            raise ValueError(fault)
        table.notes.append(f"{fault}, so the rows count as independent")
        return None
    if not files.any():
        return labels.to_numpy()
    return pd.factorize(pd.MultiIndex.from_arrays([files, labels.to_numpy()]))[0]


def note_sums(table: Table, x: Array, rows: Array) -> None:
    """Point out a last row of totals that has no label. In a few rows, that could be chance."""
    if len(x) > 5 and x[-1].any() and np.allclose(x[-1], x[:-1].sum(axis=0), 1e-4, 0):
        table.notes.append(
            f"{table.place(rows[-1])} is the sum of the rows above; delete it if it is not a sample"
        )
