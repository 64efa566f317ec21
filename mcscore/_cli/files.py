"""Reads any supported file as a `Table`."""

import csv
import gzip
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from .._types import Array
from .table import Dialect, Table, join_tables, name_key
from .text import read_text

PARQUET_SUFFIXES = (".parquet", ".pq")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")
# What pandas, R and Arrow call a row index that they have saved, or read back.
_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__|row[._]?names")
# These are an index only if they hold whole numbers, and the second kind only if they count up.
_DRAW_NAME = re.compile(r"index|level_0|\.?(chain|draw|iteration)")
_COUNTER_NAME = re.compile(r"id|idx|row|row_?id|#")


def read_tables(paths: list[Path], dialect: Dialect) -> Table:
    """Read one or more files with the same columns."""
    return join_tables([read_table(path, dialect) for path in paths])


def read_table(path: Path, dialect: Dialect) -> Table:
    """Read a file, by its suffix."""
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    try:
        if suffix in (".npy", ".npz"):
            table = frame_table(str(path), _read_arrays(path))
        elif suffix in PARQUET_SUFFIXES:
            table = frame_table(str(path), _read_parquet(path))
        else:
            table = read_text(path, dialect)
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or is not what its suffix says: {error}") from None
    if not len(table):
        raise ValueError(f"{path} has no rows")
    return name_columns(table)


def frame_table(source: str, frame: pd.DataFrame) -> Table:
    """Make a table from a frame. Columns that are only numbered have no names."""
    names = [str(name).strip() for name in frame.columns]
    names = [] if names == [str(k) for k in range(len(names))] else names
    columns = [frame.iloc[:, k].reset_index(drop=True) for k in range(frame.shape[1])]
    return Table(source, names, columns, [(source, np.arange(1, len(frame) + 1))])


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    path.stat()
    try:
        return pyarrow.parquet.read_table(path.resolve()).to_pandas()
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _read_arrays(path: Path) -> pd.DataFrame:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from None
    if len({array.shape[:1] for array in arrays.values()}) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"{path} must hold arrays with a row for each sample; it has {shapes or 'none'}"
        )
    frames = {name: array_frame(path, array) for name, array in arrays.items()}
    if len(frames) == 1 and (
        isinstance(loaded, np.ndarray) or next(iter(arrays.values())).ndim > 1
    ):
        return next(iter(frames.values()))
    for name, frame in frames.items():
        frame.columns = [name] if frame.shape[1] == 1 else [f"{name}[{k}]" for k in frame.columns]
    return pd.concat(frames.values(), axis=1)


def array_frame(path: Path, array: Array) -> pd.DataFrame:
    """Make a frame from an array of one or two axes."""
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{path} has an array of shape {array.shape}, and needs (samples, columns); merge "
            "chain and draw axes, or flatten images, with reshape"
        )
    if array.dtype.kind == "c":
        raise ValueError(f"{path} has complex numbers; save their parts as separate columns")
    return pd.DataFrame(
        array.astype(float if array.dtype.kind in "iuf" else array.dtype.newbyteorder("="))
    )


def name_columns(table: Table) -> Table:
    """Name the columns that have no name, and mark those that are not data."""
    names = table.names or [""] * len(table.columns)
    filled = [k for k, name in enumerate(names) if name or table.kind(k) != "empty"]
    has_header, table.columns = bool(table.names), [table.columns[k] for k in filled]
    names = [names[k] for k in filled]
    for k, (name, cells) in enumerate(zip(names, table.columns, strict=True)):
        key, first_of_several = name_key(name), k == 0 and len(names) > 1
        whole = cells.dtype.kind in "iuf" and bool((cells % 1 == 0).all())
        if has_header:
            saved = (
                _INDEX_NAME.fullmatch(key) or key.endswith("__") or (first_of_several and not key)
            )
            counter = first_of_several and (name == "X" or _COUNTER_NAME.fullmatch(key))
        else:
            saved, counter = False, first_of_several and len(cells) >= 10
        if saved or (whole and (_DRAW_NAME.fullmatch(key) or (counter and _counts_up(cells)))):
            table.bookkeeping.add(k)
    data = [k for k in range(len(names)) if k not in table.bookkeeping]
    for number, k in enumerate(data):
        names[k] = names[k] or f"x{number}"
    table.names = names
    return table


def _counts_up(cells: pd.Series) -> bool:
    return cells.iloc[0] in (0, 1) and bool((cells.diff().iloc[1:] == 1).all())
