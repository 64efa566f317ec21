"""Reads a Parquet file, or a folder of them."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from ._table import Table, frame_table

PARQUET_SUFFIXES = (".parquet", ".pq")


def read_parquet(path: Path) -> Table:
    """Read every column that any of the files has."""
    import pyarrow.dataset

    path.stat()  # for the usual message if there is no such file
    root = path.resolve()
    try:
        files = pyarrow.dataset.dataset(root, partitioning="hive")
        # Left to itself, Arrow takes the columns and their types from the first file.
        schemas = [file.physical_schema for file in files.get_fragments()]
        schema = pyarrow.unify_schemas(schemas or [files.schema], promote_options="permissive")
        if "chain" in set(files.schema.names) - set(schema.names):  # from folders such as chain=1
            schema = schema.append(files.schema.field("chain"))
        parts = sorted(files.get_fragments(), key=lambda part: _by_number(part.path))
        files = pyarrow.dataset.FileSystemDataset(parts, schema, files.format, files.filesystem)
        table = frame_table(str(path), arrow_frame(files.to_table()))
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    if partition := next((p for p in root.glob("*=*") if not p.match("chain=*")), None):
        table.notes.append(f"{path}: folder names such as {partition.name} are not read as columns")
    return table


def arrow_frame(rows: Any) -> pd.DataFrame:
    """Convert a table or a batch. pandas cannot read back its own names for nested Arrow types."""
    saved = rows.schema.pandas_metadata
    for column in (saved or {}).get("columns", []):
        if str(column["numpy_type"]).endswith("[pyarrow]"):
            column["numpy_type"] = "object"
    return rows.replace_schema_metadata(saved and {"pandas": json.dumps(saved)}).to_pandas()


def _by_number(name: str) -> list[str | int]:
    """Give a key that puts part.2 before part.10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]
