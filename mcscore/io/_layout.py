"""Works out a text table's separator, title rows and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

from ._messages import CHECK_LAYOUT, DECIMAL_COMMA, HEADER, NO_HEADER, SEP, SKIP, Argument, refusal
from ._table import MISSING, Dialect, counted, unescaped

WHITESPACE = " "
# What a number found by each is worth: a comma may be a decimal mark, and a space part of a text.
_SEPARATORS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 0.7, WHITESPACE: 0.3}
_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))")
_PLUMED_FIELDS = "#! FIELDS"
_LAMMPS_BLOCKS = re.compile(r"#\s*Time[Ss]tep\s+Number-of-")
_INTEGER = re.compile(r"[-+]?\d+")

Line = tuple[int, str]  # with its number
Row = list[str]


class Layout(NamedTuple):
    """The shape of a table, and where it starts."""

    sep: str
    names: list[str]  # one for each column, and "" where it has none
    first: int  # the number of the first line of data
    header: int | None = None  # and that of the row or comment with the names
    guessed: bool = False  # whether they are from a comment that could be prose
    plumed: bool = False


def split_rows(lines: Iterable[Line], sep: str) -> Iterator[tuple[int, Row]]:
    """Give each row's stripped cells, and the number of its first line: a cell may span lines."""
    numbers = []

    def take(number: int, line: str) -> str:
        numbers.append(number)
        return line.replace("\t", " ").strip() if sep == WHITESPACE else line

    try:
        for row in csv.reader(starmap(take, lines), delimiter=sep, skipinitialspace=True):
            yield numbers[0], [cell.strip() for cell in row]
            numbers.clear()
    except csv.Error:  # an enormous cell, from an open quotation mark or the wrong separator
        yield numbers[0], ["..."]


def find_layout(
    source: str, head: dict[int, str], comments: dict[int, str], dialect: Dialect
) -> Layout:
    """Read the layout from a file's first lines, ``head``, and its comments, by number."""
    for number, comment in comments.items():
        if _LAMMPS_BLOCKS.match(comment):
            raise ValueError(
                f"{source}, row {number}: LAMMPS has written blocks of rows, each under its time "
                "step and length; save one row for each step, as mode scalar does"
            )
    sep = dialect.sep or _choose_separator(head, dialect.decimal)
    rows = {n: row for n, row in split_rows(head.items(), sep) if any(row)}
    if not rows:
        raise ValueError(f"{source} has no rows")
    width = _usual_width(list(rows.values()))
    full = [row for row in rows.values() if len(row) == width]
    columns = list(zip(*(full[1:] or full), strict=True))
    numeric = [k for k, cells in enumerate(columns) if _is_numeric(cells)]

    def has_row_names(n: int) -> bool:
        """R leaves their column out of the header, which it usually quotes."""
        labels = columns[0]
        like_r = head[n].startswith('"') or (width > 2 and sep != ",")
        distinct = len(set(labels)) == len(labels)
        whole = 0 not in numeric or all(map(_INTEGER.fullmatch, labels))
        return len(rows[n]) == width - 1 and like_r and distinct and whole

    # A header names nearly every column of numbers. A title is one cell, or a few.
    least = max(len(numeric) - 1, min(2, sum(map(any, columns))))
    start = next((n for n, row in rows.items() if _is_data(row, numeric, width)), max(rows) + 1)
    wordy = {
        n: row
        for n, row in rows.items()
        if n < start and (has_row_names(n) or sum(map(bool, row)) + _is_indexed(row) >= least)
    }
    top = _choose_header(wordy, width, rows) or start
    if top not in rows:
        raise refusal(f"{source} has no rows of numbers; check ", SEP, " and ", SKIP)
    below = {n: row for n, row in rows.items() if n > top}
    place = f"{source}, row {top}"

    if dialect.header is not False and top == start:
        if fields := {n: line for n, line in comments.items() if line.startswith(_PLUMED_FIELDS)}:
            return Layout(sep, _plumed_names(source, fields, width), top, min(fields), plumed=True)
        if names := _names_in_comment(comments.get(top - 1, ""), sep, len(rows[top])):
            _check_same_names(source, {n: c for n, c in comments.items() if n > top}, sep, names)
            return Layout(sep, names, top, header=top - 1, guessed=dialect.header is None)
    has_header = dialect.header
    if has_header is None:
        body = [row for row in below.values() if len(row) == width]
        has_header = _is_header(place, rows[top], body, numeric, top < start)
        if not has_header and sep == "," and dialect.sep is None:
            _check_not_one_column(place, [rows[top], *body], titled=top > min(rows))
    if not has_header:
        return Layout(sep, [""] * len(rows[top]), top)
    if not below:
        raise ValueError(f"{source} has no rows under its header")

    # A hash before the first name, as in OpenMM's header, keeps its quotation marks in the cell.
    first = re.sub(r'^#(?:"(.*)"$|(?=.))', r"\1", rows[top][0])
    names = list(map(unescaped, [first, *rows[top][1:]]))
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and not any(columns[-1]):  # the rows end with a separator
        names.append("")
    elif has_row_names(top):
        names.insert(0, "")
    if len(names) != width:
        fault = f"the header has {counted(len(names), 'field')} and the rows have {width}"
        raise refusal(f"{place}: {fault}; ", CHECK_LAYOUT)
    return Layout(sep, names, min(below), header=top)


def _choose_separator(head: dict[int, str], decimal: str) -> str:
    """Choose the separator that leaves nothing but numbers, or else finds the most."""

    def merit(sep: str) -> tuple[bool, float]:
        rows = [row for _, row in split_rows(head.items(), sep)]
        if _usual_width(rows) == 1:
            return False, -1
        clean = sum(all(map(_is_value, row)) for row in rows)
        found = sum(_is_number(cell) for row in rows for cell in row)
        return 2 * clean > len(rows), found * _SEPARATORS[sep]

    text = "".join(head.values())
    # Commas can both separate cells and mark decimals only if numbers are quoted.
    quoted = re.search(r'"[-+]?\d+,\d', text)
    merits = {s: merit(s) for s in _SEPARATORS if s in text and (s != decimal or quoted)}
    best = max(merits, key=merits.__getitem__, default=None)
    if best is None or merits[best][1] < 0:  # one column
        return ";" if decimal == "," else ","
    return best


def _usual_width(rows: list[Row]) -> int:
    """Give the width of most rows with a number in them; of the earliest, if there is a tie."""
    numeric = [row for row in rows if any(map(_is_number, row))]
    rows = numeric if 2 * len(numeric) >= len(rows) else rows
    return Counter(map(len, rows)).most_common(1)[0][0]


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_value(cell: str) -> bool:
    return _is_number(cell) or cell.lower() in MISSING


def _is_numeric(cells: Iterable[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(_is_number, present)) >= max(len(present), 1)


def _is_data(row: Row, numeric: list[int], width: int) -> bool:
    cells = [row[k] for k in numeric if k < len(row)]
    filled = any(cells) if len(row) == width else any(map(_is_number, cells))
    return filled and all(map(_is_value, cells))


def _is_indexed(row: Row) -> bool:
    """Say whether a row could be the header over a saved index, which has no name."""
    return not row[0] and all(row[1:])


def _choose_header(wordy: dict[int, Row], width: int, rows: dict[int, Row]) -> int | None:
    """Of the rows above the data, choose the first that fits the table and is not a title."""
    fitting = [n for n, row in wordy.items() if len(row) == width]
    fitting = fitting or [n for n, row in wordy.items() if abs(len(row) - width) == 1]
    for n, following in pairwise(fitting):
        row = wordy[n]
        # Prose can have as many commas as a narrow table.
        prose = width <= 2 and any(" " in cell for cell in row)
        title = prose or n + 1 not in rows or not all(row[1:])
        if not title or any(map(_is_number, wordy[following])):  # data, with a stray word
            return n
    return fitting[-1] if fitting else None


def _is_header(place: str, row: Row, below: list[Row], numeric: list[int], wordy: bool) -> bool:
    """Say whether the table's first row names the columns, or ask if that is unclear."""
    columns = [k for k in numeric if k < len(row) and _is_number(row[k])]
    cells = [row[k] for k in columns]
    if not cells:
        return wordy
    if row == ["", *map(str, range(len(row) - 1))]:  # pandas, with its index and no names
        return True
    unclear = wordy
    # Whole numbers can be names: pandas counts from 0, and people use years.
    if all(map(_INTEGER.fullmatch, cells)) and len(set(cells)) == len(cells):
        decimals = [
            any(_is_number(r[k]) and not _INTEGER.fullmatch(r[k]) for r in below) for k in columns
        ]
        start = int(cells[0]) if len(cells) > 1 else 0
        counts_up = list(map(int, cells)) == list(range(start, start + len(cells)))
        labelled = len(cells) > 1 and any(row[k] for k in range(len(row)) if k not in numeric)
        unclear |= (counts_up and (any(decimals) or len(cells) > 2)) or (labelled and all(decimals))
    if unclear:
        fault = f"{place}: {','.join(row)[:80]!r} could be column names or data"
        raise refusal(fault, "; pass ", HEADER, " or ", NO_HEADER, ", or ", SKIP, " for a title")
    return False


def _check_not_one_column(place: str, rows: list[Row], titled: bool) -> None:
    """Ask about pairs of whole numbers under one name, or with a second such as 05."""
    lines = [",".join(row) for row in rows]
    pairs = all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", line) for line in lines)
    if pairs and (titled or any(re.search(r",0\d", line) for line in lines)):
        fault = f"{place}: {lines[0]!r} could be one number or two"
        raise refusal(fault, "; pass ", DECIMAL_COMMA, " or ", Argument("sep", ","))


def _plumed_names(source: str, fields: dict[int, str], width: int) -> Row:
    """Take names from PLUMED's header, which it writes again whenever a run is restarted."""
    headers = {n: line.removeprefix(_PLUMED_FIELDS).split() for n, line in fields.items()}
    names = headers[min(headers)]
    for number, own in headers.items():
        if own != names:
            raise ValueError(f"{source}, row {number}: the FIELDS change; split the file there")
    if len(names) != width:
        fault = f"{counted(len(names), 'name')} and the rows have {counted(width, 'field')}"
        place = f"{source}, row {min(headers)}"
        raise refusal(f"{place}: FIELDS has {fault}; correct it, or pass ", NO_HEADER)
    return names


def _check_same_names(source: str, comments: dict[int, str], sep: str, names: Row) -> None:
    """Refuse a header that comes again with other columns, as Colvars writes after a restart."""
    for number, comment in comments.items():
        own = _names_in_comment(comment, sep, len(names))
        if own and own != names and (own[0] == names[0] or set(own) == set(names)):
            raise ValueError(f"{source}, row {number}: the columns change; split the file there")


def _names_in_comment(comment: str, sep: str, width: int) -> Row:
    """Take names from a comment, as ``numpy.savetxt`` writes them, with any separator."""
    for mark in (sep, ",", WHITESPACE):
        for _, names in split_rows([(0, comment.lstrip("# "))], mark):
            plain = all(not _is_number(name) and not re.search(r"[:=]|,$", name) for name in names)
            if len(names) == width and plain:
                return names
    return []
