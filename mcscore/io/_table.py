"""A table as it was read, and its columns as numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._runtime.types import Array
from .._validation.checks import listing
from ._messages import DECIMAL, DECIMAL_COMMA, SEP, SKIP, Message, refusal

MISSING = frozenset({"", "na", "n/a", "nan", "-nan", "+nan", "null", "none", "<na>", "#n/a", "#na"})
UNNAMED_INDEX = "index"
FORMULA_STARTS = tuple("=+-@\t\r")
# Cells that are neither numbers nor text, as Parquet can hold.
_CELL_KINDS = {bytes: "binary", np.ndarray: "list", list: "list", dict: "record"}
# What follows a name for an array's element, and in Stan for a tuple's slot or a complex part.
_ELEMENT = r"(\.\d+|:\d+|\.real|\.imag|\[.+\])+"
_WITH_COMMA = r"[-+]?[\d.\s']*\d,\d[\d,.]*([eE][-+]?\d+)?"
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", "\\s+": " "}


class Dialect(NamedTuple):
    """The options that settle an ambiguous text file."""

    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int = 0
    header: bool | None = None


def make_dialect(
    sep: str | None, decimal: str, encoding: str, skip: int, header: bool | None
) -> Dialect:
    """Check those options."""
    sep = sep and _SEPARATOR_NAMES.get(sep, sep)
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
        raise refusal(SEP, f" takes one character, tab or space; found {sep!r}")
    if decimal not in (".", ",") or decimal == sep == ".":
        raise refusal(DECIMAL, " takes . or , and must differ from ", SEP, f"; found {decimal!r}")
    return Dialect(sep, decimal, encoding, skip, header)


def unescaped(name: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return name[1:] if name.startswith("'") and name[1:].startswith(FORMULA_STARTS) else name


def name_key(name: str, cased: bool = False) -> str:
    """Reduce a name to what matters: not its case or padding, nor beta[1,2] against beta.1.2."""
    plain = " ".join(unicodedata.normalize("NFKC", unescaped(name)).split())
    plain = plain if cased else plain.casefold()
    return re.sub(r"\[([\d, ]+)\]$", lambda m: "." + m[1].replace(" ", "").replace(",", "."), plain)


def array_name(element: str) -> str:
    """Give "beta" for "beta[1,2]" or "beta.1.2"."""
    return re.sub(_ELEMENT + "$", "", element)


def counted(count: int, noun: str) -> str:
    """Give "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out(noun: str, names: list[str]) -> str:
    """Give a note such as "left out 2 text columns: a, b"."""
    return f"left out {counted(len(names), noun)}: {listing(names)}"


@dataclass
class Table:
    """Named columns of numbers or text."""

    source: str
    names: list[str]
    # Indexed by row number as a text editor shows it, and first by file if several were joined.
    frame: pd.DataFrame
    decimal: str = "."
    notes: list[str] = field(default_factory=list)
    # Columns that only number the rows, or describe the sampler.
    bookkeeping: set[int] = field(default_factory=set)
    is_chain: bool = False  # whether each file is one, even without a column to say so
    not_samples: str | None = None  # what the rows are, if the file says that they are not draws
    divergent: int = 0  # draws that are marked so, other than by a column

    def place(self, position: int) -> str:
        """Say where a row came from."""
        row = self.frame.index[position]
        return "{}, row {}".format(*row if isinstance(row, tuple) else (self.source, row))

    def skip(self, what: str, rows: Collection[int]) -> None:
        """Count the rows with these numbers, and leave out any that the table holds."""
        if len(rows):
            self.notes.append(f"{self.source}: skipped {counted(len(rows), what)}")
            self.frame = self.frame[~self.frame.index.isin(rows)]

    def find(self, name: str) -> int:
        """Give the position of a column. An exact match comes before a loose one."""
        found = [k for k, own in enumerate(self.names) if own == name.strip()] or self.like(name)
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename one")
        if not found:
            raise ValueError(f"{self.source} has no column {name!r}; it has {listing(self.names)}")
        return found[0]

    def like(self, name: str) -> list[int]:
        """Give the positions of the columns that match loosely, in the same case if any do."""
        return self._matching(name, True) or self._matching(name, False)

    def elements(self, name: str) -> list[int]:
        """Give the position of a column, or else those of an array's: theta[1], theta[2]."""
        if self._matching(name, True):
            return [self.find(name)]
        same, found = (self._matching(name, cased, _ELEMENT) for cased in (True, False))
        keys = [name_key(self.names[k]) for k in found]
        # Other cases are other arrays if they repeat an element, or have more or fewer axes.
        if same and (len(set(keys)) < len(keys) or len({key.count(".") for key in keys}) > 1):
            return same
        return found if same or (found and not self.like(name)) else [self.find(name)]

    def find_all(self, lists: Iterable[str]) -> list[int]:
        """Find names separated by commas. A name may have commas of its own, as theta[1,2] does."""
        found = []
        for text in lists:
            names = [text] if self.like(text) else re.split(r",(?![^\[]*\])", text)
            found += [k for name in names for k in self.elements(name)]
        return list(dict.fromkeys(found))

    def _matching(self, name: str, cased: bool, suffix: str = "") -> list[int]:
        pattern = re.compile(re.escape(name_key(name, cased)) + suffix)
        return [k for k, own in enumerate(self.names) if pattern.fullmatch(name_key(own, cased))]

    def kind(self, k: int) -> str:
        """Say what a column holds: "numeric", perhaps with faults, "text", "empty" and so on."""
        cells = self.frame.iloc[:, k]
        if cells.dtype.kind in "iuf":
            return "empty" if cells.isna().all() else "numeric"
        if kind := _unreadable_kind(cells):
            return kind
        cells = cells.dropna()
        text = as_text(cells.iloc[:: max(1, len(cells) // 1000)]).dropna()
        if not len(text):
            return "empty"
        # With the wrong --decimal, numbers are still not text.
        numeric = _parse(text, self.decimal).notna() | _parse(text, ".").notna()
        return "numeric" if (numeric | text.str.fullmatch(_WITH_COMMA)).mean() >= 0.5 else "text"

    def numbers(self, k: int) -> Array:
        """Give a column as floats, with NaN where a value is missing."""
        cells = self.frame.iloc[:, k]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        if kind := _unreadable_kind(cells):
            raise ValueError(f"{self.source}: {self.names[k]!r} is a {kind} column, not numbers")
        text = as_text(cells)
        # Where files were joined, one's floats can lie beside another's text.
        floats = [isinstance(cell, float) for cell in cells]
        numbers = np.where(floats, cells.to_numpy(object), _parse(text, self.decimal)).astype(float)
        if len(stray := np.flatnonzero(np.isnan(numbers) & text.notna())):
            word = text.iloc[stray[0]]
            fault = f"column {self.names[k]!r} has {word!r}, which is not a number"
            raise refusal(f"{self.place(stray[0])}: {fault}; ", self._advice(word, stray[0]))
        return numbers

    def readable(self, k: int) -> Array:
        """Give the numbers in a column, with NaN for every other cell."""
        cells = self.frame.iloc[:, k]
        if cells.dtype.kind in "iuf":
            return self.numbers(k)
        if self.kind(k) != "numeric":
            return np.full(len(cells), np.nan)
        return _parse(as_text(cells), self.decimal).to_numpy()

    def _advice(self, word: str, position: int) -> str:
        if self.decimal == "." and re.fullmatch(_WITH_COMMA, word):
            return Message("pass ", DECIMAL_COMMA, " for decimals, or remove thousands separators")
        if self.decimal == "," and re.fullmatch(r"[-+]?\d*\.\d[\d.,eE+-]*", word):
            return Message("leave out ", DECIMAL_COMMA, " or remove thousands separators")
        if position == 0:
            return Message("correct it, delete a row of units, or pass over titles with ", SKIP)
        return "correct it, or empty the cell"


def frame_table(source: str, frame: pd.DataFrame) -> Table:
    """Make a table of a frame and any saved index. Numbered columns become x0, x1 and so on."""
    names = [str(name).strip() for name in frame.columns]
    if names == [str(k) for k in range(len(names))]:
        names = [f"x{name}" for name in names]
    width, index = len(names), frame.index
    if index.name or not isinstance(index, pd.RangeIndex):
        names += [str(name or UNNAMED_INDEX) for name in index.names]
        frame = pd.concat([frame, index.to_frame().set_axis(index.names, axis=1)], axis=1)
    frame = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(len(names)), axis=1)
    return Table(source, names, frame, bookkeeping=set(range(width, len(names))))


def _unreadable_kind(cells: pd.Series) -> str | None:
    types = set(map(type, cells)) if cells.dtype == object else set()
    return next((kind for cell, kind in _CELL_KINDS.items() if cell in types), None)


def _parse(text: pd.Series, decimal: str) -> pd.Series:
    # A decimal comma trades places with the point, which is then no part of a number.
    text = text.str.translate(str.maketrans("\N{MINUS SIGN}." + decimal, "-" + decimal + "."))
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
    notes, kept, frames = [], [], []
    for table in tables:
        spare = [k for k in table.bookkeeping if name_key(table.names[k]) not in shared]
        kept.append([name for k, name in enumerate(table.names) if k not in spare])
        notes += table.notes + [f"{table.source}: left out {table.names[k]}" for k in spare]
        if sorted(map(name_key, kept[-1])) != sorted(map(name_key, kept[0])):
            raise ValueError(
                f"the files must have the same columns, but {first.source} has {listing(kept[0])} "
                f"and {table.source} has {listing(kept[-1])}"
            )
        frames.append(table.frame.iloc[:, list(map(table.find, kept[0]))].set_axis(kept[0], axis=1))
    frame = pd.concat(frames, keys=[table.source for table in tables])
    bookkeeping = {k for k, name in enumerate(kept[0]) if first.find(name) in first.bookkeeping}
    chains = all(table.is_chain for table in tables)
    joined = Table(first.source, kept[0], frame, first.decimal, notes, bookkeeping, chains)
    joined.divergent = sum(table.divergent for table in tables)
    return joined
