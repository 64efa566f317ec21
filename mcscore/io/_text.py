"""Reads a table of text, without misreading or dropping anything silently."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion

from .._runtime.types import Array
from ._layout import WHITESPACE, Layout, Row, find_layout, split_rows
from ._table import MISSING, Dialect, Table, counted

# Lines that decide the layout. Every line is then checked against it.
_HEAD = 200
# A spreadsheet's #N/A or #DIV/0! is a cell, and so is the start of "#12,1.5".
_COMMENT = re.compile(r"\n *(#(?!N/?A\b|[A-Z/0]+[!?]|\S*[,;|\t]).*)")
_END_OF_WARMUP = "# Adaptation terminated"
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
# From pandas 3.1, floats are read exactly without asking.
_EXACT_FLOATS = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0.dev0" else {}
)


def read_text(path: Path, dialect: Dialect) -> Table:
    """Read delimited text, gzipped or not."""
    source = str(path)
    text, comments = _blank_comments(_decode(path, dialect.encoding), dialect.skip)
    filled = ((n, line) for n, line in _lines(text) if n > dialect.skip and line.strip())
    layout = find_layout(source, dict(itertools.islice(filled, _HEAD)), comments, dialect)
    body = text.split("\n", layout.first - 1)[-1].rstrip("\n")
    frame, rows, spanning = _parse(source, body, layout, dialect.decimal)
    blank = _blank_rows(source, body, layout, frame, rows)

    # CmdStan marks where its warm-up ends, and spreadsheets label a last row of totals.
    last_warmup = next((n for n, line in comments.items() if line == _END_OF_WARMUP), 0)
    warmup = ~blank & (rows < last_warmup)
    last = np.flatnonzero(~blank)[-1]
    totals = (rows == rows[last]) & _is_total(frame, last)
    above = itertools.islice(_lines(text), dialect.skip, layout.first - 1)
    blank_above = [n for n, line in above if not line.strip(layout.sep + '" \t\n')]
    skipped = {
        "title row": layout.titles,
        "comment line": len(comments) - layout.commented,
        "blank row": len({*blank_above, *rows[blank].tolist()} - comments.keys()),
        "warm-up draw": warmup.sum(),
        "totals row": totals.sum(),
    }
    notes = [f"{source}: skipped {counted(n, what)}" for what, n in skipped.items() if n]
    if spanning:  # as two stray quotation marks would also cause
        notes.append(f"{source}: quoted cells span lines, first in row {spanning}")
    if not (kept := ~(blank | warmup | totals)).all():
        frame, rows = frame[kept].reset_index(drop=True), rows[kept]
    columns = [frame[k] for k in frame]
    return Table(source, layout.names, columns, [(source, rows)], dialect.decimal, notes)


def _decode(path: Path, encoding: str) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    advice = "if it is text, pass its --encoding, such as cp1252 or utf-16"
    try:
        with opener(path, "rt", encoding=encoding) as file:
            text = file.read().removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeError as error:
        raise ValueError(f"{path} is not in the encoding {encoding} ({error}); {advice}") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding") from None
    if (at := text.find("\0")) >= 0:  # pandas would end the cell there
        row = text.count("\n", 0, at) + 1
        raise ValueError(f"{path}, row {row}: there is a NUL character; {advice}")
    return text


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Number the lines, without splitting more of the text than is asked for."""
    return enumerate((line[0] for line in re.finditer(r".*\n|.+", text)), 1)


def _blank_comments(text: str, skip: int) -> tuple[str, dict[int, str]]:
    """Empty the comment lines, so that the others keep their numbers. Give them by number."""
    if "#" not in text:
        return text, {}
    parts, comments = _COMMENT.split("\n" + text), {}
    number = quotes = 0
    for at in range(1, len(parts), 2):
        number += parts[at - 1].count("\n") + 1
        quotes += parts[at - 1].count('"')
        if quotes % 2:  # inside a quoted cell
            quotes += parts[at].count('"')
            parts[at] = "\n" + parts[at]
        else:
            comments[number], parts[at] = parts[at].strip(), "\n"
    return "".join(parts)[1:], {n: line for n, line in comments.items() if n > skip}


def _rows(body: str, layout: Layout) -> Iterator[tuple[int, Row]]:
    """Split the body slowly, and give each row the number of its first line."""
    for at, row in split_rows((line for _, line in _lines(body)), layout.sep):
        yield layout.first + at, row


def _parse(source: str, body: str, layout: Layout, decimal: str) -> tuple[pd.DataFrame, Array, int]:
    """Give the rows, their numbers, and that of the first to span lines, or 0."""
    # pandas would take extra cells in the first row for an index.
    if len(next(_rows(body, layout))[1]) > layout.width:
        raise _first_fault(source, body, layout)
    text = body
    if layout.sep == WHITESPACE:  # in its own whitespace mode, pandas 2.1 splits at commas too
        text = "".join(line.strip() + "\n" for line in body.replace("\t", " ").split("\n"))
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=layout.sep,
            names=range(layout.width),
            decimal=decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[*MISSING, "NA", "NaN", "N/A", "#N/A"],
            low_memory=False,  # or a column's type is guessed a block at a time
            **_EXACT_FLOATS,
        )
    except pd.errors.ParserError:
        raise _first_fault(source, body, layout) from None
    rows = layout.first + np.arange(len(frame))
    if '"' not in body or len(frame) == body.count("\n") + 1:
        return frame, rows, 0
    starts = np.array([n for n, _ in _rows(body, layout)][: len(frame)])
    return frame, starts, layout.first + int((starts == rows).sum()) - 1


def _blank_rows(source: str, body: str, layout: Layout, frame: pd.DataFrame, rows: Array) -> Array:
    """Mark the blank rows, and refuse a short one. pandas pads both with missing values."""
    blank = np.zeros(len(frame), bool)
    doubtful = np.flatnonzero(frame[layout.width - 1].isna())
    if not len(doubtful):
        return blank
    # If the last column is empty, it is only a separator, which some rows may lack.
    least = layout.width - (len(doubtful) == len(frame))
    lines = body.split("\n")
    bounds = [*(rows - layout.first).tolist(), len(lines)]
    texts = (" ".join(lines[bounds[i] : bounds[i + 1]]) for i in doubtful)
    for i, (_, row) in zip(doubtful, split_rows(texts, layout.sep), strict=True):
        if not any(row):
            blank[i] = True
        elif len(row) < least:
            raise _ragged(source, rows[i], row, layout)
    return blank


def _is_total(frame: pd.DataFrame, at: int) -> bool:
    """Say whether a row starts with a word such as Total, which no other row has there."""
    for k in frame:
        if pd.notna(label := frame[k].iloc[at]):
            return bool(_TOTAL.fullmatch(str(label).strip())) and (frame[k] == label).sum() == 1
    return False


def _first_fault(source: str, body: str, layout: Layout) -> ValueError:
    number = layout.first
    try:
        for number, row in _rows(body, layout):
            if len(row) > layout.width:
                return _ragged(source, number, row, layout)
    except csv.Error:  # the next row has a cell of enormous length
        number += 1
    return ValueError(f"{source}, row {number}: a quotation mark is never closed")


def _ragged(source: str, number: int, row: Row, layout: Layout) -> ValueError:
    if len(row) < layout.width:
        advice = "complete the row, or start it with '# ' if it is not data"
    else:
        advice = "correct the row, or check --sep, --decimal and --skip"
    return ValueError(
        f"{source}, row {number}: {counted(len(row), 'field')} where the table has "
        f"{layout.width}; {advice}"
    )
