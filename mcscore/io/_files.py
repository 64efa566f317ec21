"""Reads any supported file as a `Table`."""

import gzip
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from .._runtime.types import Array
from ._netcdf import read_netcdf
from ._stan import is_stan, read_stan
from ._table import Dialect, Table, counted, join_tables, name_key
from ._text import decode, read_delimited

PARQUET_SUFFIXES = (".parquet", ".pq")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")
# What pandas, R and Arrow call a row index that they have saved, or read back.
_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__|row[._]?names")
# These are an index only if they hold whole numbers, and the second kind only if they count up.
_DRAW_NAME = re.compile(r"index|level_0|\.?(chain|draw|iteration)")
_COUNTER_NAME = re.compile(r"id|idx|row|row_?id|#")
_UNNAMED_INDEX = "index"
# Without a header, a first column must count this far to be taken for an index.
_SHORTEST_COUNT = 10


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
        elif suffix == ".nc":
            table = frame_table(str(path), read_netcdf(path))
        elif suffix in PARQUET_SUFFIXES:
            table = frame_table(str(path), _read_parquet(path))
        else:
            text = decode(path, dialect.encoding)
            table = (read_stan if is_stan(text) else read_delimited)(str(path), text, dialect)
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is not what its suffix says: {error}") from None
    if not len(table.frame):
        raise ValueError(f"{path} has no rows")
    return name_columns(table)


def frame_table(source: str, frame: pd.DataFrame) -> Table:
    """Make a table of a frame and any saved index. Numbered columns become x0, x1 and so on."""
    names = [str(name).strip() for name in frame.columns]
    if names == [str(k) for k in range(len(names))]:
        names = [f"x{name}" for name in names]
    width, index = len(names), frame.index
    if index.name or not isinstance(index, pd.RangeIndex):
        names += [str(name or _UNNAMED_INDEX) for name in index.names]
        frame = pd.concat([frame, index.to_frame().set_axis(index.names, axis=1)], axis=1)
    frame = frame.set_axis(range(1, len(frame) + 1))
    return Table(source, names, frame, bookkeeping=set(range(width, len(names))))


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    path.stat()  # for the usual message if there is no such file
    try:
        return pyarrow.parquet.read_table(path.resolve(), partitioning=None).to_pandas()
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _read_arrays(path: Path) -> pd.DataFrame:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from None
    if arrays.keys() == {"samples", "columns"}:  # as `mcscore sample` writes it
        frame, names = array_frame(path, arrays["samples"]), arrays["columns"]
        if names.shape == frame.shape[1:]:
            return frame.set_axis(names, axis=1)
    if len({array.shape[:1] for array in arrays.values()}) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"{path} must hold arrays with a row for each sample; it has {shapes or 'none'}"
        )
    frames = {name: array_frame(path, array) for name, array in arrays.items()}
    # A lone array's name says nothing about its columns, unless it is a column itself.
    if len(arrays) == 1:
        [(name, array)] = arrays.items()
        if array is loaded or array.ndim > 1 or array.dtype.names:
            return frames[name]
    for name, frame in frames.items():
        frame.columns = [name] if frame.shape[1] == 1 else [f"{name}[{k}]" for k in frame.columns]
    return pd.concat(frames.values(), axis=1)


def array_frame(path: Path, array: Array) -> pd.DataFrame:
    """Make a frame from an array of one or two axes."""
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{path} has an array of shape {array.shape}, and needs (samples, columns); merge "
            "chain and draw axes with reshape, or for images pass --images"
        )
    if array.dtype.kind == "c":
        raise ValueError(f"{path} has complex numbers; save their parts as separate columns")
    return pd.DataFrame(
        array.astype(float if array.dtype.kind in "biuf" else array.dtype.newbyteorder("="))
    )


def name_columns(table: Table) -> Table:
    """Name the columns that have no name, and mark those that are not data."""
    has_header, width = any(table.names), len(table.names)
    kept = [k for k, name in enumerate(table.names) if name or table.kind(k) != "empty"]
    if blank := set(range(width - 1)) - set(kept):  # the last is only a separator
        table.notes.append(f"{table.source}: skipped {counted(len(blank), 'blank column')}")
    table.names, table.frame = [table.names[k] for k in kept], table.frame.iloc[:, kept]

    number = 0
    for k, (name, (_, cells)) in enumerate(zip(table.names, table.frame.items(), strict=True)):
        leading = k == 0 and len(kept) > 1
        if has_header:
            is_index = _is_bookkeeping(name, cells, leading)
        else:
            is_index = leading and len(cells) >= _SHORTEST_COUNT and _counts_up(cells)
        if is_index:
            table.bookkeeping.add(k)
        table.names[k] = name or (_UNNAMED_INDEX if is_index else f"x{number}")
        number += not is_index
    return table


def _is_bookkeeping(name: str, cells: pd.Series, leading: bool) -> bool:
    key = name_key(name)
    if _DRAW_NAME.fullmatch(key):
        return cells.dtype.kind in "iuf" and bool((cells % 1 == 0).all())
    if leading and (name == "X" or _COUNTER_NAME.fullmatch(key)):  # R reads no name back as X
        return _counts_up(cells)
    return bool(_INDEX_NAME.fullmatch(key)) or key.endswith("__") or (leading and not key)


def _counts_up(cells: pd.Series) -> bool:
    if cells.dtype.kind not in "iuf":
        return False
    values = cells.to_numpy(np.float64, na_value=np.nan)
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())
