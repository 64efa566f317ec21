"""The reader that Python programs call."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from .._validation.checks import whole_number
from ._columns import (
    chain_labels,
    checked_numbers,
    complete_rows,
    note_sums,
    numeric_columns,
    unused_weights,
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
) -> pd.DataFrame:
    """Read the columns of numbers from one file, or from several with the same columns.

    Whatever is left out, such as text columns or rows with a missing value, is reported to the
    ``mcscore.io`` logger as a warning.

    Parameters
    ----------
    paths : path or iterable of paths
        Text tables, which may be compressed, CmdStan's output, Parquet, NetCDF, ``.npy`` or
        ``.npz``.
    sep : str, optional
        The separator in text: a character, ``"tab"`` or ``"space"``. By default it is worked out.
    decimal : {".", ","}
    encoding : str
    skip : int
        Lines to pass over at the top.
    header : bool, optional
        Whether the first row names the columns. By default it is worked out.

    Returns
    -------
    pandas.DataFrame, shape (N, d)
        In float64. If the files have chains, its index has the levels ``chain`` and ``draw``.

    Raises
    ------
    ValueError
        If a file is faulty or ambiguous, with the row and the argument that would settle it.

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
    columns = numeric_columns(table)
    values, rows = complete_rows(table, columns, checked_numbers(table, columns))
    chains = chain_labels(table, None, rows)
    note_sums(table, values, rows)
    for name, is_log in unused_weights(table):
        table.notes.append(
            f"column {name!r} is read as data; if it weights the rows, pop it and pass it to the "
            f"estimator as {'log_weights' if is_log else 'weights'}="
        )
    for note in table.notes:
        _LOG.warning("%s", note)
    frame = pd.DataFrame(values, columns=[table.names[k] for k in columns])
    if chains is not None:
        draws = frame.groupby(chains).cumcount()
        frame.index = pd.MultiIndex.from_arrays([chains, draws], names=["chain", "draw"])
    return frame
