"""Reads any supported file as a `Table`."""

from pathlib import Path

from ._bookkeeping import ends_with_sums, name_columns
from ._netcdf import read_netcdf
from ._numpy import read_numpy
from ._parquet import PARQUET_SUFFIXES, read_parquet
from ._stan import is_stan, read_stan
from ._table import Dialect, Table, frame_table, join_tables
from ._text import decode, read_delimited

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")


def read_tables(paths: list[Path], dialect: Dialect) -> Table:
    """Read samples from one or more files with the same columns."""
    tables = [read_table(path, dialect) for path in paths]
    for table in tables:
        if table.not_samples:
            raise ValueError(f"{table.source} holds {table.not_samples}, and no draws")
    return join_tables(tables)


def read_table(path: Path, dialect: Dialect) -> Table:
    """Read a file, by its suffix."""
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if suffix in (".npy", ".npz"):
        table = read_numpy(path)
    elif suffix == ".nc":
        table = frame_table(str(path), read_netcdf(path))
    elif suffix in PARQUET_SUFFIXES:
        table = read_parquet(path)
    else:
        text = decode(path, dialect.encoding)
        table = (read_stan if is_stan(text) else read_delimited)(str(path), text, dialect)
    if not len(table.frame):
        raise ValueError(f"{path} has no rows")
    if not table.is_chain and ends_with_sums(table):
        table.skip("unlabelled totals row", table.frame.index[-1:])
    return name_columns(table)
