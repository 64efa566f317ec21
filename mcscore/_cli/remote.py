"""Lets a Dask cluster read the samples, so that this process never holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client

from .._runtime.types import Array
from ..io._columns import chain_column, note_dropped
from ..io._files import PARQUET_SUFFIXES, array_frame, frame_table, name_columns
from ..io._table import Table, join_tables
from .selection import Samples, Selection, choose_roles, make_samples, selected_numbers

# The most in one block: about 100 MB.
_BLOCK_NUMBERS = 12_000_000
_PREVIEW_ROWS = 1_000


@contextmanager
def remote_samples(address: str, paths: list[Path], selection: Selection) -> Iterator[Samples]:
    """Connect to a scheduler, and give samples whose blocks its workers read from ``paths``."""
    previews = [name_columns(_preview(path)) for path in paths]
    table = join_tables(previews)
    if selection.chain is not None:
        raise ValueError("--chain cannot be used with --scheduler, where rows count as independent")
    if not selection.independent and chain_column(table) is not None:
        table.notes.append("with --scheduler the chains are ignored, so errors may be too small")
    roles = choose_roles(table, selection)
    with Client(address) as client:
        workers = max(len(client.nthreads()), 1)
        blocks = []
        for path, preview in zip(paths, previews, strict=True):
            keys = [preview.frame.columns[preview.find(table.names[k])] for k in roles.all()]
            for part, first, count in _parts(path, len(preview.names), -(-workers // len(paths))):
                task = dask.delayed(_read)(path.resolve(), part, first, keys, selection)
                blocks.append(da.from_delayed(task, (count, len(keys)), float))
        values = da.concatenate(blocks)
        missing = da.isnan(values)
        absent = missing.any(axis=1)
        dropped, gaps = dask.compute(absent.sum(), missing.any(axis=0))
        note_dropped(table, roles.all(), gaps, len(values), len(values) - dropped)
        # A row with a missing value stays in place, with no weight.
        log_weights = None
        if roles.weight or dropped:
            log_weights = da.where(absent, -np.inf, values[:, -1] if roles.weight else 0.0)
        filled = da.where(missing, 0, values)
        yield make_samples(table, roles, filled, log_weights, selection.standardize)


def _preview(path: Path) -> Table:
    path.stat()
    if path.suffix.lower() == ".npy":
        return frame_table(
            str(path), array_frame(path, np.load(path, mmap_mode="r")[:_PREVIEW_ROWS])
        )
    if path.suffix.lower() not in PARQUET_SUFFIXES or path.is_dir():
        raise ValueError(f"--scheduler takes Parquet and .npy files, and {path} is neither")
    import pyarrow.parquet

    batch = next(pyarrow.parquet.ParquetFile(path).iter_batches(_PREVIEW_ROWS), None)
    if batch is None:
        raise ValueError(f"{path} has no rows")
    return frame_table(str(path), batch.to_pandas())


def _parts(path: Path, width: int, least: int) -> Iterator[tuple[range, int, int]]:
    """Cut a file into runs of rows or row groups. Also give each one's first row and row count."""
    if path.suffix.lower() == ".npy":
        count = len(np.load(path, mmap_mode="r"))
        starts: range | Array = range(count + 1)
    else:
        import pyarrow.parquet

        metadata = pyarrow.parquet.read_metadata(path)
        starts = np.cumsum(
            [0, *(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))]
        )
    units = len(starts) - 1
    parts = min(max(least, -(-starts[-1] * width // _BLOCK_NUMBERS)), units)
    for part in range(parts):
        run = range(part * units // parts, (part + 1) * units // parts)
        yield run, int(starts[run.start]), int(starts[run.stop] - starts[run.start])


def _read(path: Path, part: range, first: int, keys: list[str], selection: Selection) -> Array:
    """Read some columns on a worker. A weight, which comes last, is turned into its logarithm."""
    if path.suffix.lower() == ".npy":
        frame = array_frame(path, np.load(path, mmap_mode="r")[part.start : part.stop])
    else:
        import pyarrow.parquet

        stored = list(dict.fromkeys(map(str, keys)))
        frame = (
            pyarrow.parquet.ParquetFile(path)
            .read_row_groups(list(part), stored, use_threads=False)
            .to_pandas()
        )
    frame = frame.reset_index() if set(keys) - set(frame) else frame  # an index was asked for
    frame = frame[keys].set_axis(range(first + 1, first + 1 + len(frame)))
    table = Table(str(path), list(map(str, keys)), frame)
    return selected_numbers(table, list(range(len(keys))), selection)
