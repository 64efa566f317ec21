"""Names a table's unnamed columns, and tells the data from what only labels or sums its rows."""

import re

import numpy as np
import pandas as pd

from .._runtime.types import Array
from .._validation.checks import LARGEST_VALUE
from ._table import UNNAMED_INDEX, Table, counted, name_key

# What pandas, R and Arrow call a row index that they have saved, or read back.
_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__|row[._]?names")
# These label rows if they hold whole numbers.
_LABEL_NAME = re.compile(r"level_0|chain|\.(chain|draw|iteration)")
# Data has these names too, so their values decide.
_DRAW_NAME = re.compile(r"index|draw|iteration")
_COUNTER_NAME = re.compile(r"id|idx|row|row_?id|#")
# Data seldom keeps rising for this many rows.
_SHORTEST_COUNT = 10
# Under this many rows, one could be the sum of the others by chance.
_FEWEST_SUMMED = 6


def name_columns(table: Table) -> Table:
    """Name the columns that have no name, and mark those that are not data."""
    has_header, width = any(table.names), len(table.names)
    kept = [k for k, name in enumerate(table.names) if name or table.kind(k) != "empty"]
    if blank := set(range(width - 1)) - set(kept):  # the last is only a separator
        table.notes.append(f"{table.source}: skipped {counted(len(blank), 'blank column')}")
    table.bookkeeping = {at for at, k in enumerate(kept) if k in table.bookkeeping}
    table.names, table.frame = [table.names[k] for k in kept], table.frame.iloc[:, kept]

    named = table.like("chain")
    chains = table.frame.iloc[:, named[0]] if named else None
    number = 0
    for k, name in enumerate(table.names):
        leading = k == 0 and len(kept) > 1
        if has_header:
            is_index = _is_bookkeeping(table, k, leading, chains)
        else:
            is_index = leading and len(table.frame) >= _SHORTEST_COUNT
            is_index = is_index and _counts_up(table.readable(k))
        if is_index:
            table.bookkeeping.add(k)
        table.names[k] = name or (UNNAMED_INDEX if is_index else f"x{number}")
        number += not is_index
    return table


def _is_bookkeeping(table: Table, k: int, leading: bool, chains: pd.Series | None) -> bool:
    """An empty cell or a stray word does not turn a column of labels into data."""
    name, key = table.names[k], name_key(table.names[k])
    if _LABEL_NAME.fullmatch(key):
        return _is_whole(table.readable(k))
    if _DRAW_NAME.fullmatch(key):
        values = table.readable(k)
        # pandas keeps an index through sorting and sampling, so it may be in any order.
        return _is_whole(values) and (
            (key == "index" and pd.Series(values).dropna().is_unique)
            or _counts_draws(values, chains)
        )
    if leading and (name == "X" or _COUNTER_NAME.fullmatch(key)):  # R reads no name back as X
        return _counts_up(table.readable(k))
    return bool(_INDEX_NAME.fullmatch(key)) or key.endswith("__") or (leading and not key)


def _is_whole(values: Array) -> bool:
    present = values[~np.isnan(values)]
    return bool(len(present) and np.isfinite(present).all() and not (present % 1).any())


def _counts_draws(values: Array, chains: pd.Series | None) -> bool:
    """Allow for thinning, for rows that were removed, and for chains in any order."""
    cells = pd.Series(values)
    if chains is not None and cells.groupby(chains.to_numpy(str)).nunique().sum() == cells.count():
        return True
    rising_runs = 1 + (np.diff(cells.dropna()) <= 0).sum()
    if _counts_up(values) or cells.count() >= _SHORTEST_COUNT * rising_runs:
        return True
    times = cells.value_counts().sort_index()
    even = times.nunique() == 1 and _counts_up(times.index.to_numpy())
    return len(times) >= _SHORTEST_COUNT and even


def _counts_up(values: Array) -> bool:
    starts = (values - np.arange(len(values)))[~np.isnan(values)]
    return 2 * len(starts) > len(values) and starts[0] in (0, 1) and not np.ptp(starts)


def ends_with_sums(table: Table) -> bool:
    """Say whether the last row holds the totals of the others, beyond any chance."""
    if len(table.frame) < _FEWEST_SUMMED:
        return False
    columns = map(table.readable, range(len(table.names)))
    filled = [_as_total(x[-1], x[:-1]) for x in columns if abs(x[-1]) <= LARGEST_VALUE]
    close, outside, exact = np.reshape(filled, (-1, 3)).sum(axis=0)
    return bool((outside or exact > 1) and 2 * close >= len(filled))


def _as_total(last: float, above: Array) -> tuple[bool, bool, bool]:
    """Say whether a value is near the sum, is also far beyond the terms, or has its decimals."""
    above = above[np.abs(above) <= LARGEST_VALUE]
    error = abs(last - above.sum())
    exact = error <= 1e-4 * abs(last)
    # A spreadsheet adds up the values before it rounds them.
    close = exact or error <= 0.01 * np.linalg.norm(above)
    outside = close and abs(last) > 2 * np.abs(above).max(initial=0) > 0
    return bool(close), bool(outside), bool(exact and last % 1)
