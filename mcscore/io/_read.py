"""The reader that Python programs call."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from .._validation.checks import whole_number
from ._columns import (
    chain_labels,
    checked_numbers,
    complete_rows,
    defined_weights,
    draw_order,
    numeric_columns,
    unused_weights,
    without_gaps,
)
from ._files import read_tables
from ._table import make_dialect

_LOG = logging.getLogger("mcscore.io")


def read(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    sep: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    skip: int = 0,
    header: bool | None = None,
    columns: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """Read the columns of numbers from one file, or from several with the same columns.

    Whatever is left out, such as text columns or rows with a missing value, is reported to the
    ``mcscore.io`` logger as a warning.

    Parameters
    ----------
    paths : path or iterable of paths
        Text tables, which may be compressed, Stan's output, Parquet, NetCDF, ``.npy`` or
        ``.npz``.
    sep : str, optional
        The separator in text: a character, ``"tab"`` or ``"space"``. By default it is worked out.
    decimal : {".", ","}
    encoding : str
    skip : int
        Lines to pass over at the top.
    header : bool, optional
        Whether the first row names the columns. By default it is worked out.
    columns : str or iterable of str, optional
        The columns to read, in this order. Names match as on the command line, so ``"theta"``
        stands for all its elements. Only a gap in one of these costs a row. By default, all that
        hold numbers, but for those with gaps in a sampler's file.

    Returns
    -------
    pandas.DataFrame, shape (N, d)
        In float64. If the files have chains, its index has the levels ``chain`` and ``draw``.
        If their format defines weights, it has the level ``log_weight``, which estimators use.
        The rows are in the files' order. If they were shuffled, ``draw`` gives the order drawn.

    Raises
    ------
    ValueError
        If a file is faulty or ambiguous, with the row and the argument that would settle it.

    Warns
    -----
    ReliabilityWarning
        If the sampler marked some draws as divergent.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("draws.csv").write_text("mu;tau\\n4,5;1\\n3,5;2\\n")
    >>> mcscore.io.read("draws.csv", decimal=",")
        mu  tau
    0  4.5  1.0
    1  3.5  2.0
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise ValueError("paths is empty, so there is no file to read")
    dialect = make_dialect(sep, decimal, encoding, whole_number("skip", skip, 0), header)
    table = read_tables(files, dialect)
    if columns is None:
        chosen = without_gaps(table, numeric_columns(table), (), nan=True)
    elif not (
        chosen := table.find_all([columns] if isinstance(columns, str) else map(str, columns))
    ):
        raise ValueError("columns is empty, so there is nothing to read")
    numbers = checked_numbers(table, chosen)
    values, rows = complete_rows(table, chosen, numbers)
    chains = chain_labels(table, None, rows)
    frame = pd.DataFrame(values, columns=[table.names[k] for k in chosen])
    defined = defined_weights(table)
    for name, is_log in unused_weights(table):
        table.notes.append(
            f"column {name!r} weights the rows, so its logarithm is the index level log_weight"
            if (name, is_log) == defined
            else f"column {name!r} is not used as weights; if it weights the rows, "
            f"{'pop it' if name in frame else 'read it too,'} and pass it to the estimator as "
            f"{'log_weights' if is_log else 'weights'}="
        )
    for note in table.notes:
        _LOG.warning("%s", note)
    order = draw_order(table)
    if chains is not None or order is not None:
        chains = np.zeros(len(rows), int) if chains is None else chains
        places = pd.Series(rows if order is None else order.argsort()[rows])
        draws = places.groupby(chains).rank().astype(int) - 1
        frame.index = pd.MultiIndex.from_arrays([chains, draws], names=["chain", "draw"])
    if defined:
        weights = table.numbers(table.find(defined[0]))[rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = pd.Index(weights if defined[1] else np.log(weights), name="log_weight")
        frame = frame.set_index(logs, append=True)
    return frame
