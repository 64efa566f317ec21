"""Lets a Dask cluster read the samples, so that this process never holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client

from .._runtime.threads import even_slices
from .._runtime.types import Array
from ..io._bookkeeping import name_columns
from ..io._columns import draw_order, warn_of_divergences
from ..io._numpy import array_frame
from ..io._parquet import PARQUET_SUFFIXES, arrow_frame
from ..io._table import Table, frame_table, join_tables
from .selection import (
    Roles,
    Samples,
    Selection,
    absent_rows,
    choose_roles,
    make_samples,
    selected_numbers,
)

# The most in one block: about 100 MB.
_BLOCK_NUMBERS = 12_000_000
_PREVIEW_ROWS = 1_000


@contextmanager
def remote_samples(address: str, paths: list[Path], selection: Selection) -> Iterator[Samples]:
    """Connect to a scheduler, and give samples whose blocks its workers read from ``paths``."""
    previews = [name_columns(_preview(path)) for path in paths]
    table = join_tables(previews)
    if selection.chain is not None:
        raise ValueError("--chain cannot be used with --scheduler, which goes by the rows' order")
    if not selection.independent and draw_order(table) is not None:
        raise ValueError(
            f"the draws in {table.source} are shuffled, and --scheduler goes by the rows' order; "
            "sort them by chain and draw, or pass --independent"
        )
    roles = choose_roles(table, selection, whole=False)
    names = [table.names[k] for k in roles.all()]
    with Client(address) as client:
        values = _columns(paths, previews, names, roles)
        if table.like("divergent__"):
            marks = _columns(paths, previews, ["divergent__"], Roles([0], [], [], [], False))
            warn_of_divergences(int((marks > 0).sum()), len(marks))
        least = max(len(client.nthreads()), -(-values.size // _BLOCK_NUMBERS))
        values = values.rechunk((-(-len(values) // least), -1))
        absent = client.persist(absent_rows(table, roles, selection, values))
        # Such a row stays in place, with no weight.
        log_weights = None
        if roles.weight or absent.any():
            log_weights = da.where(absent, -np.inf, values[:, -1] if roles.weight else 0.0)
        yield make_samples(
            table, roles, da.where(absent[:, None], 0, values), log_weights, selection
        )


def _columns(paths: list[Path], previews: list[Table], names: list[str], roles: Roles) -> Any:
    """Give some columns as a Dask array, with the rows in the files' order."""
    blocks = []
    for path, preview in zip(paths, previews, strict=True):
        places = [preview.frame.columns[preview.find(name)] for name in names]
        for part, rows in enumerate(_parts(path)):
            task = dask.delayed(_read)(path.resolve(), part, rows, places, names, roles)
            blocks.append(da.from_delayed(task, (len(rows), len(names)), float))
    return da.concatenate(blocks)


def _preview(path: Path) -> Table:
    path.stat()
    if path.suffix.lower() == ".npy":
        return frame_table(
            str(path), array_frame(path, np.load(path, mmap_mode="r")[:_PREVIEW_ROWS])
        )
    if path.suffix.lower() not in PARQUET_SUFFIXES or path.is_dir():
        raise ValueError(f"--scheduler takes Parquet and .npy files, and {path} is neither")
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    batch = next(file.iter_batches(_PREVIEW_ROWS), None)
    if batch is None:
        raise ValueError(f"{path} has no rows")
    frame = arrow_frame(batch)
    if isinstance(index := _parquet_fields(file)[-1], pd.RangeIndex):
        frame.index = index[: len(frame)]
    return frame_table(str(path), frame)


def _parquet_fields(file: Any) -> list[str | pd.RangeIndex]:
    """Give the stored name of each of a table's columns, the index's last. A range has none."""
    schema = file.schema_arrow
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = [name for name in schema.names if name not in levels]
    for level in levels:
        if isinstance(level, dict):
            index = pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
            if len(index) == file.metadata.num_rows:  # or it describes an earlier table
                fields.append(index)
        elif level in schema.names:
            fields.append(level)
    return fields


def _parts(path: Path) -> list[range]:
    """Give the rows of each part that can be read alone."""
    if path.suffix.lower() == ".npy":
        array = np.load(path, mmap_mode="r")
        runs = even_slices(len(array), _BLOCK_NUMBERS // array[0].size)
        return [range(len(array))[run] for run in runs]
    import pyarrow.parquet

    file = pyarrow.parquet.read_metadata(path)
    sizes = [file.row_group(part).num_rows for part in range(file.num_row_groups)]
    return list(starmap(range, pairwise(accumulate(sizes, initial=0))))


def _read(
    path: Path, part: int, rows: range, places: list[int], names: list[str], roles: Roles
) -> Array:
    """Read some columns on a worker. A weight, which comes last, is turned into its logarithm."""
    run = slice(rows.start, rows.stop)
    if path.suffix.lower() == ".npy":
        frame = array_frame(path, np.load(path, mmap_mode="r")[run]).iloc[:, places]
    else:
        import pyarrow.parquet

        # Dask's own reader fails on numbered columns and on pandas' list types.
        file = pyarrow.parquet.ParquetFile(path)
        fields = list(map(_parquet_fields(file).__getitem__, places))
        stored = file.read_row_group(part, list({f for f in fields if isinstance(f, str)}), False)
        columns = [stored[f].to_pandas() if isinstance(f, str) else f[run] for f in fields]
        frame = pd.DataFrame(dict(enumerate(columns)))
    table = Table(str(path), names, frame.set_axis(range(rows.start + 1, rows.stop + 1)))
    return selected_numbers(table, list(range(len(names))), roles)
