"""Reads a table of text, without misreading or dropping anything silently."""

import csv
import gzip
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion

from .._types import Array
from .layout import WHITESPACE, Layout, choose_separator, find_layout, split_line, split_rows
from .table import MISSING, Dialect, Table, counted

# Lines that decide the layout. Every line is then checked against it.
_HEAD = 200
# A spreadsheet's #N/A or #DIV/0! is a value.
_CELL_ERROR = re.compile(r"#(N/?A\b|[A-Z/0]+[!?])")
_END_OF_WARMUP = "# Adaptation terminated"
# From pandas 3.1, floats are read exactly without asking.
_EXACT_FLOATS = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0.dev0" else {}
)


def read_text(path: Path, dialect: Dialect) -> Table:
    """Read delimited text, gzipped or not."""
    source, text = str(path), _decode(path, dialect.encoding)
    lines = text.split("\n")
    lines[: dialect.skip] = [""] * min(dialect.skip, len(lines))
    hashed = [n for n, line in enumerate(lines) if line.lstrip()[:1] == "#"] if "#" in text else []
    comments = {n: lines[n].strip() for n in hashed if not _CELL_ERROR.match(lines[n].lstrip())}
    head = _head(lines, comments) or _head(lines, {})
    if not head:
        raise ValueError(f"{source} has no rows")
    sep = choose_separator(list(head.values()), dialect)
    # "#12,1.5,2" is a row whose first cell starts with a hash.
    width = len(split_line(head[max(head)], sep))
    for n, line in list(comments.items()):
        if line[1:2].strip(" #") and len(split_line(line, sep)) == width > 1 and n > min(head):
            del comments[n]
    layout = find_layout(source, _head(lines, comments), sep, dialect)
    if layout.header is None and dialect.header is None:
        layout = _header_in_comment(layout, comments)

    notes = [f"skipped {counted(layout.titles, 'title row')}"] * bool(layout.titles)
    frame, rows, blank = _parse(source, lines, comments, layout, dialect.decimal)
    names = _names(source, layout, frame)
    if "lp__" in names:
        warmup = rows <= next((n for n, line in comments.items() if line == _END_OF_WARMUP), 0)
        notes += [f"dropped {counted(warmup.sum(), 'warm-up draw')}"] * bool(warmup.any())
        frame, rows = frame[~warmup], rows[~warmup]
    elif comments:
        notes.append(f"skipped {counted(len(comments), 'comment line')}")
    notes += [f"skipped {counted(blank, 'blank row')}"] * bool(blank)
    columns = [frame[k].reset_index(drop=True) for k in range(layout.width)]
    notes = [f"{source}: {note}" for note in notes]
    return Table(source, names, columns, [(source, rows)], dialect.decimal, notes)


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
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters; {advice}")
    return text


def _head(lines: list[str], comments: dict[int, str]) -> dict[int, str]:
    filled = ((n, line) for n, line in enumerate(lines) if line.strip() and n not in comments)
    return dict(itertools.islice(filled, _HEAD))


def _header_in_comment(layout: Layout, comments: dict[int, str]) -> Layout:
    """Take names from a comment just above the data, as ``numpy.savetxt`` writes them."""
    cells = split_line(comments.get(layout.first - 1, "").lstrip("# "), layout.sep)
    if len(cells) != layout.width or not all(
        re.search(r"[^\d.eE+-]|^[eE]", c) for c in cells[1:] or cells
    ):
        return layout
    del comments[layout.first - 1]
    return layout._replace(header=cells)


def _parse(
    source: str, lines: list[str], comments: dict[int, str], layout: Layout, decimal: str
) -> tuple[pd.DataFrame, Array, int]:
    """Give the rows that are not blank, their numbers, and the count of blank ones among them."""
    for n in comments:
        lines[n] = ""
    first = next((n for n in range(layout.first, len(lines)) if lines[n].strip()), None)
    if first is None:
        raise ValueError(f"{source} has no rows under its header")
    body = lines[first:]
    while not body[-1].strip():
        body.pop()
    if len(opening := next(split_rows((line + "\n" for line in body), layout.sep))) > layout.width:
        raise _ragged(
            source, first, opening, layout
        )  # pandas would take the extra cells for an index
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(body).encode()),
            sep=r"\s+" if layout.sep == WHITESPACE else layout.sep,
            names=range(layout.width),
            decimal=decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[*MISSING, "NA", "NaN", "N/A", "#N/A"],
            low_memory=False,
            **_EXACT_FLOATS,
        )
    except pd.errors.ParserError:
        raise _first_fault(source, body, first, layout) from None

    # pandas pads a short row with missing values, so look again wherever the last is missing.
    last = frame[layout.width - 1]
    doubtful = np.flatnonzero(
        last.isna()
        if last.dtype.kind in "iufb"
        else last.isna() | (last.astype(str).str.strip() == "")
    )
    if len(frame) == len(body):
        cells = split_rows((body[i] for i in doubtful), layout.sep)
    else:  # quoted cells span lines
        every = list(split_rows((line + "\n" for line in body), layout.sep))
        cells = (every[i] for i in doubtful)
    kept = np.ones(len(frame), bool)
    # Some rows may end with a separator that others lack.
    least = layout.width - (len(doubtful) == len(frame))
    for i, row in zip(doubtful.tolist(), cells, strict=True):
        kept[i] = any(row)
        if kept[i] and len(row) < least:
            raise _ragged(source, first + i, row, layout)
    blank = int((~kept).sum()) - sum(first <= n < first + len(body) for n in comments)
    return frame[kept], first + 1 + np.flatnonzero(kept), max(blank, 0)


def _first_fault(source: str, body: list[str], first: int, layout: Layout) -> ValueError:
    at = -1
    try:
        for at, row in enumerate(split_rows((line + "\n" for line in body), layout.sep)):
            if len(row) > layout.width:
                return _ragged(source, first + at, row, layout)
    except csv.Error:  # a cell of enormous length
        at += 1
    return ValueError(f"{source}, row {first + at + 1}: a quotation mark is never closed")


def _ragged(source: str, line: int, row: list[str], layout: Layout) -> ValueError:
    message = (
        f"{source}, row {line + 1}: {counted(len(row), 'field')} where the table has {layout.width}"
    )
    if layout.sep == "," and len(row) > layout.width:
        message += "; if the file has decimal commas, pass --decimal ,"
    return ValueError(message)


def _names(source: str, layout: Layout, frame: pd.DataFrame) -> list[str]:
    """Give a name for each column: "" where the header has none, and none without a header."""
    if layout.header is None:
        return []
    names = list(layout.header)
    while len(names) > layout.width and not names[-1]:
        names.pop()
    if len(names) == layout.width - 1:
        labels = frame[0]
        if frame[layout.width - 1].isna().all():  # the rows end with a separator
            names.append("")
        elif labels.is_unique and (labels.dtype.kind not in "if" or labels.diff().min() >= 1):
            names.insert(0, "")  # row names, as R writes them
    if len(names) != layout.width:
        raise ValueError(
            f"{source}, row {layout.first}: the header has {counted(len(names), 'field')} and the "
            f"rows have {layout.width}; check --sep, --decimal and --skip"
        )
    return names
