"""The reader that Python programs call."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from .._validation.checks import whole_number
from ._columns import chain_labels, checked_numbers, complete_rows, note_sums, numeric_columns
from ._files import read_tables
from ._table import make_dialect

_LOG = logging.getLogger("mcscore.io")
# Messages are written for the command line. These are their flags, as arguments.
_ARGUMENTS = {
    "--decimal ,": 'decimal=","',
    "--sep ,": 'sep=","',
    "--no-header": "header=False",
    "--header": "header=True",
    "--decimal": "decimal=",
    "--encoding": "encoding=",
    "--skip": "skip=",
    "--sep": "sep=",
    ", or for images pass --images": ", or load images with numpy.load",
}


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
        Text tables, CmdStan's output, Parquet, NetCDF, ``.npy`` or ``.npz``.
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
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise ValueError("paths is empty, so there is no file to read")
    try:
        dialect = make_dialect(sep, decimal, encoding, whole_number("skip", skip, 0), header)
        table = read_tables(files, dialect)
        columns = numeric_columns(table)
        values, rows = complete_rows(table, columns, checked_numbers(table, columns))
        chains = chain_labels(table, None, rows)
    except ValueError as error:
        raise ValueError(
            re.sub("|".join(_ARGUMENTS), lambda m: _ARGUMENTS[m[0]], str(error))
        ) from None
    note_sums(table, values, rows)
    for note in table.notes:
        _LOG.warning("%s", note)
    frame = pd.DataFrame(values, columns=[table.names[k] for k in columns])
    if chains is not None:
        draws = frame.groupby(chains).cumcount()
        frame.index = pd.MultiIndex.from_arrays([chains, draws], names=["chain", "draw"])
    return frame
