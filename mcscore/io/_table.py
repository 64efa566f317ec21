"""A table as it was read, and its columns as numbers."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._runtime.types import Array

MISSING = frozenset({"", "na", "n/a", "nan", "-nan", "+nan", "null", "none", "<na>", "#n/a", "#na"})
_WITH_COMMA = re.compile(r"[-+]?[\d.\s']*\d,\d[\d,.]*([eE][-+]?\d+)?")
_MOST_LISTED = 40


class Dialect(NamedTuple):
    """The options that settle an ambiguous text file."""

    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int = 0
    header: bool | None = None


def name_key(name: str) -> str:
    """Reduce a name to what matters: not its case or padding, nor beta[1,2] against beta.1.2."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"\[([\d, ]+)\]$", lambda m: "." + m[1].replace(" ", "").replace(",", "."), plain)


def listing(names: list[str]) -> str:
    """Join names for a message."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    """Give "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Table:
    """Named columns of numbers or text."""

    source: str
    names: list[str]
    columns: list[pd.Series]
    # For each file: its name, and the number of each of its rows as a text editor shows it.
    origins: list[tuple[str, Array]]
    decimal: str = "."
    notes: list[str] = field(default_factory=list)
    # Columns that only number the rows, or describe the sampler.
    bookkeeping: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.origins)

    def place(self, position: int) -> str:
        """Say where a row came from."""
        for source, rows in self.origins:
            if position < len(rows):
                return f"{source}, row {rows[position]}"
            position -= len(rows)
        raise IndexError(position)

    def find(self, name: str) -> int:
        """Give the position of a column. An exact match comes before a loose one."""
        found = [k for k, own in enumerate(self.names) if own == name.strip()] or self.like(name)
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename one")
        if not found:
            raise ValueError(f"{self.source} has no column {name!r}; it has {listing(self.names)}")
        return found[0]

    def like(self, name: str) -> list[int]:
        """Give the positions of the columns whose names match loosely."""
        return [k for k, own in enumerate(self.names) if name_key(own) == name_key(name)]

    def kind(self, k: int) -> str:
        """Say whether a column is ``"numeric"``, perhaps with faults, ``"text"`` or ``"empty"``."""
        cells = self.columns[k]
        if cells.dtype.kind in "iuf":
            return "empty" if cells.isna().all() else "numeric"
        cells = cells.dropna()
        text = as_text(cells.iloc[:: max(1, len(cells) // 1000)]).dropna()
        if not len(text):
            return "empty"
        numeric = self._parse(text).notna() | text.str.fullmatch(_WITH_COMMA.pattern)
        # With the wrong --decimal, numbers are still not text.
        numeric |= pd.to_numeric(text, errors="coerce").notna()
        return "numeric" if numeric.mean() >= 0.5 else "text"

    def numbers(self, k: int) -> Array:
        """Give a column as floats, with NaN where a value is missing."""
        cells = self.columns[k]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        text = as_text(cells)
        numbers = self._parse(text)
        if (stray := (numbers.isna() & text.notna()).to_numpy()).any():
            word = text.iloc[stray.argmax()]
            place = self.place(stray.argmax())
            message = f"{place}: column {self.names[k]!r} has {word!r}, which is not a number"
            raise ValueError(f"{message}; {self._advice(word, stray.argmax())}")
        return numbers.to_numpy(np.float64, na_value=np.nan)

    def _advice(self, word: str, position: int) -> str:
        if self.decimal == "." and _WITH_COMMA.fullmatch(word):
            return "pass --decimal , for a decimal comma, or remove thousands separators"
        if self.decimal == "," and re.fullmatch(r"[-+]?\d*\.\d[\d.,eE+-]*", word):
            return "leave out --decimal , or remove thousands separators"
        if position == 0:
            return "correct it, delete a row of units, or pass over titles with --skip"
        return "correct it, or empty the cell to drop the row"

    def _parse(self, text: pd.Series) -> pd.Series:
        text = text.str.replace("\N{MINUS SIGN}", "-")
        if self.decimal == ",":  # swapped, so that a point is no longer part of a number
            text = text.str.translate(str.maketrans(",.", ".,"))
        # `astype` rounds correctly, which `to_numeric` does not.
        return text.where(pd.to_numeric(text, errors="coerce").notna()).astype(np.float64)


def as_text(cells: pd.Series) -> pd.Series:
    """Give cells as stripped text, with NaN where one is missing."""
    text = cells.astype(str).astype(object).where(cells.notna(), "").str.strip()
    return text.where(~text.str.lower().isin(MISSING))


def join_tables(tables: list[Table]) -> Table:
    """Put tables with the same columns, in any order, one after another."""
    first = tables[0]
    if len(tables) == 1:
        return first
    # An index that only some of the files have saved is no reason to refuse them.
    shared = set.intersection(*(set(map(name_key, table.names)) for table in tables))
    notes, kept = [], []
    for table in tables:
        spare = [k for k in table.bookkeeping if name_key(table.names[k]) not in shared]
        kept.append([name for k, name in enumerate(table.names) if k not in spare])
        notes += table.notes + [f"{table.source}: left out {table.names[k]}" for k in spare]
        if sorted(map(name_key, kept[-1])) != sorted(map(name_key, kept[0])):
            raise ValueError(
                f"the files must have the same columns, but {first.source} has {listing(kept[0])} "
                f"and {table.source} has {listing(kept[-1])}"
            )
    names, columns = kept[0], []
    for name in names:
        parts = [table.columns[table.find(name)] for table in tables]
        if first.decimal != "." and any(part.dtype.kind not in "iuf" for part in parts):
            parts = [_written_with(part, first.decimal) for part in parts]
        columns.append(pd.concat(parts, ignore_index=True))
    origins = [origin for table in tables for origin in table.origins]
    bookkeeping = {k for k, name in enumerate(names) if first.find(name) in first.bookkeeping}
    return Table(first.source, names, columns, origins, first.decimal, notes, bookkeeping)


def _written_with(cells: pd.Series, decimal: str) -> pd.Series:
    return (
        as_text(cells).str.replace(".", decimal, regex=False) if cells.dtype.kind == "f" else cells
    )
