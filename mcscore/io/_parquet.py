"""Reads a Parquet file, or a folder of them."""

from pathlib import Path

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
        files = pyarrow.dataset.dataset(root, schema, partitioning=files.partitioning)
        table = frame_table(str(path), files.to_table().to_pandas())
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    if partition := next((p for p in root.glob("*=*") if not p.match("chain=*")), None):
        table.notes.append(f"{path}: folder names such as {partition.name} are not read as columns")
    return table
