"""Reads a table of text, without misreading or dropping anything silently."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from pathlib import Path

import pandas as pd
from numpy.lib import NumpyVersion

from .._validation.checks import listing
from ._columns import is_cobaya
from ._layout import WHITESPACE, Layout, Line, find_layout, split_rows
from ._messages import CHECK_LAYOUT, ENCODING, NO_HEADER, Message, refusal
from ._table import MISSING, Dialect, Table, counted

# Lines that decide the layout. Every line is then checked against it.
_HEAD = 200
# A spreadsheet's #N/A or #DIV/0! is a cell, and so is the start of "#12,1.5".
_COMMENT = re.compile(r"\n *(#(?!N/?A\b|[A-Z/0]+[!?]|\S*[,;|\t]).*)")
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_LONG_ROW_ADVICE = Message("correct the row, or ", CHECK_LAYOUT)
_SHORT_ROW_ADVICE = "complete the row, or start it with '# ' if it is not data"
_COMPRESSIONS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
# From pandas 3.1, floats are read exactly without asking.
_EXACT_FLOATS = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0.dev0" else {}
)


def read_delimited(source: str, text: str, dialect: Dialect) -> Table:
    """Read text whose layout has to be worked out."""
    text, comments = _blank_comments(text, dialect.skip)
    filled = ((n, line) for n, line in _lines(text) if n > dialect.skip and line.strip())
    layout = find_layout(source, dict(islice(filled, _HEAD)), comments, dialect)
    body = text.split("\n", layout.first - 1)[-1].rstrip("\n")
    frame = _parse(source, body, layout, dialect.decimal)
    table = Table(source, layout.names, frame, dialect.decimal)
    if layout.plumed:
        table.is_chain, table.bookkeeping = True, set(table.like("time"))
    if is_cobaya(table):
        table.is_chain = True
    elif layout.guessed:
        origin = f"row {layout.header}: the names {listing(layout.names)} came from a comment"
        table.notes.append(Message(f"{source}, {origin}; pass ", NO_HEADER, " if they are not"))
    blank = _number_rows(table, body, layout)

    above = dict(split_rows(islice(_lines(text), dialect.skip, layout.first - 1), layout.sep))
    blank |= {n for n, row in above.items() if not any(row)}
    table.skip("title row", above.keys() - blank - {layout.header})
    table.skip("comment line", comments.keys() - {layout.header})
    table.skip("blank row", blank - comments.keys())
    table.skip("totals row", _totals_row(table.frame))
    return table


def decode(path: Path, encoding: str) -> str:
    """Give a file's text, decompressed as its suffix says."""
    content = path.read_bytes()
    try:
        content = _unpacked(Path(path.name.lower()), content)
    except MemoryError:
        raise
    except Exception as error:  # each format has errors of its own
        raise ValueError(f"{path} is damaged, or cannot be unpacked: {error}") from None
    fault = f"{path} is not a text table in {encoding}"
    advice = Message("if it is text, pass its ", ENCODING, ", such as cp1252 or utf-16")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError as error:
        raise refusal(f"{fault} ({error}); ", advice) from None
    except LookupError:
        raise refusal(ENCODING, f" takes a known text encoding; found {encoding!r}") from None
    if (at := text.find("\0")) >= 0:  # pandas would end the cell there
        row = text.count("\n", 0, at) + 1
        raise refusal(f"{fault} (row {row}: there is a NUL character); ", advice)
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _unpacked(name: Path, content: bytes) -> bytes:
    if name.suffix in _COMPRESSIONS:
        return _unpacked(Path(name.stem), _COMPRESSIONS[name.suffix].decompress(content))
    if name.suffix == ".zip":
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            return zipped.read(_only([m.filename for m in zipped.infolist() if not m.is_dir()]))
    if name.suffix == ".tar":
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            file = tar.extractfile(_only([m.name for m in tar if m.isfile()]))
            return file.read() if file else b""
    return content


def _only(members: list[str]) -> str:
    if len(members) != 1:
        raise ValueError(f"it must hold one file, and has {listing(members) or 'none'}")
    return members[0]


def _lines(text: str, first: int = 1) -> Iterator[Line]:
    """Number the lines, without splitting more of the text than is asked for."""
    return enumerate((line[0] for line in re.finditer(r".*\n|.+", text)), first)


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
            # A comment may hold the names, which any kind of space separates.
            comments[number], parts[at] = re.sub(r"[^\S\t]", " ", parts[at]).strip(), "\n"
    return "".join(parts)[1:], {n: line for n, line in comments.items() if n > skip}


def _parse(source: str, body: str, layout: Layout, decimal: str) -> pd.DataFrame:
    checks = _check_rows(source, _lines(body, layout.first), layout, least=0)
    last = next(checks)  # pandas would take extra cells in the first row for an index
    if layout.sep == WHITESPACE:  # in its own whitespace mode, pandas 2.1 splits at commas too
        body = "".join(line.strip() + "\n" for line in body.replace("\t", " ").split("\n"))
    try:
        return pd.read_csv(
            io.BytesIO(body.encode()),
            sep=layout.sep,
            names=range(len(layout.names)),
            decimal=decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[*MISSING, "NA", "NaN", "N/A", "#N/A"],
            low_memory=False,  # or a column's type is guessed a block at a time
            **_EXACT_FLOATS,
        )
    except pd.errors.ParserError:  # if no row is too long, the last one never ends
        number, _ = max([last, *checks])
        raise ValueError(f"{source}, row {number}: a quotation mark is never closed") from None


def _number_rows(table: Table, body: str, layout: Layout) -> set[int]:
    """Index the table by line, refuse short rows, and give the numbers of the blank ones."""
    frame = table.frame
    frame.index += layout.first
    # pandas pads short and blank rows with missing values, so such rows are split again.
    doubtful = frame.iloc[:, -1].isna()
    spanning = '"' in body and len(frame) <= body.count("\n")
    if not (spanning or doubtful.any()):
        return set()
    numbered = enumerate(body.split("\n"), layout.first)
    lines = numbered if spanning else compress(numbered, doubtful)
    # If the last column is empty, it is only a separator, which some rows may lack.
    filled = dict(_check_rows(table.source, lines, layout, len(layout.names) - doubtful.all()))
    if spanning:  # as two stray quotation marks would also cause
        first = layout.first + sum(frame.index == list(filled)) - 1
        table.notes.append(f"{table.source}: quoted cells span lines, first in row {first}")
        frame.index = list(filled)
    return {n for n in filled if not filled[n]}


def _check_rows(
    source: str, lines: Iterable[Line], layout: Layout, least: int
) -> Iterator[tuple[int, bool]]:
    """Refuse a row of the wrong length. Give each row's number, and whether it holds anything."""
    width = len(layout.names)
    for number, row in split_rows(lines, layout.sep):
        if len(row) > width or (len(row) < least and any(row)):
            fields = f"{counted(len(row), 'field')} where the table has {width}"
            advice = _LONG_ROW_ADVICE if len(row) > width else _SHORT_ROW_ADVICE
            raise refusal(f"{source}, row {number}: {fields}; ", advice)
        yield number, any(row)


def _totals_row(frame: pd.DataFrame) -> list[int]:
    """Find a last row that starts with a word such as Total, which no other row has there."""
    return [
        frame.index[-1]
        for k, label in frame.iloc[-1].dropna().head(1).items()
        if _TOTAL.fullmatch(str(label).strip()) and (frame[k] == label).sum() == 1
    ]
