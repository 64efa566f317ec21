"""Reads any supported file as a `Table`."""

import re
from pathlib import Path

from ._bookkeeping import ends_with_sums, name_columns
from ._columns import warn_of_divergences
from ._gromacs import is_xvg, read_xvg
from ._netcdf import is_netcdf, read_netcdf
from ._numpy import read_numpy
from ._parquet import PARQUET_SUFFIXES, read_parquet
from ._stan import is_stan, read_stan
from ._table import Dialect, Table, join_tables
from ._text import decode, read_delimited

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")
# The headers of PLUMED and Cobaya.
_SIMULATION = re.compile(r"#! FIELDS|# +weight +minuslogpost")
_COMPARED_ROWS = 20


def read_tables(paths: list[Path], dialect: Dialect, densities: bool = False) -> Table:
    """Read samples from one or more files with the same columns.

    With ``densities``, ArviZ's log prior and log likelihood are columns too, as in Stan's files.
    """
    tables = [read_table(path, dialect, densities) for path in paths]
    for table in tables:
        if table.not_samples:
            raise ValueError(f"{table.source} holds {table.not_samples}, and no draws")
    table = join_tables(tables)
    marked = sum((table.readable(k) > 0).sum() for k in table.like("divergent__"))
    warn_of_divergences(table.divergent + marked, len(table.frame))
    return table


def read_table(path: Path, dialect: Dialect, densities: bool = False) -> Table:
    """Read a file, by its suffix or its signature."""
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if suffix in (".npy", ".npz"):
        table = read_numpy(path)
    elif suffix == ".nc" or is_netcdf(path):
        table = read_netcdf(path, densities)
    elif suffix in PARQUET_SUFFIXES:
        table = read_parquet(path)
    else:
        table = _read_text(str(path), decode(path, dialect.encoding), dialect)
    if not len(table.frame):
        raise ValueError(f"{path} has no rows")
    if not table.is_chain and ends_with_sums(table):
        table.skip("unlabelled totals row", table.frame.index[-1:])
    return name_columns(table)


def _read_text(source: str, text: str, dialect: Dialect) -> Table:
    reader = read_stan if is_stan(text) else read_xvg if is_xvg(text) else read_delimited
    whole, _, last = text.rpartition("\n")
    # These programs end every row. One that is still being written may stop within a number.
    cut = bool(last.strip()) and last.lstrip()[0] not in "#@&"
    if cut and reader is not read_stan:
        cut = bool(reader is read_xvg or _SIMULATION.match(text)) and _is_short(last, whole)
    table = reader(source, whole if cut else text, dialect)
    table.skip("unfinished last row", [text.count("\n") + 1] if cut else [])
    return table


def _is_short(last: str, above: str) -> bool:
    """Say whether a row has fewer fields than those above it, or less than their fixed format."""
    rows = [line.split() for line in above.rsplit("\n", _COMPARED_ROWS)[1:] if line.strip()]
    shapes = {(len(row), len(row[-1].partition(".")[2])) for row in rows if row[0][0] not in "#@"}
    own = len(last.split()), len(last.split()[-1].partition(".")[2])
    return bool(shapes) and (own[0] < min(shapes)[0] or (len(shapes) == 1 and own < min(shapes)))
