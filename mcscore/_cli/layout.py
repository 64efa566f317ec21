"""Works out a text table's separator, title rows and header from its first lines."""

import csv
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .table import MISSING, Dialect

WHITESPACE = " "
# In order of preference: a comma may also be a decimal mark, and a space mere padding.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d+)*[.,]?|[.,]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))")
_INTEGER = re.compile(r"[-+]?\d+")


class Layout(NamedTuple):
    """Where a table starts. Line numbers count from 0."""

    sep: str
    width: int
    first: int  # the first line of data
    header: list[str] | None
    titles: int  # the lines with text above the table


def split_rows(lines: Iterable[str], sep: str) -> Iterator[list[str]]:
    """Split lines into stripped cells. A quoted cell may span lines."""
    if sep == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    for row in csv.reader(lines, delimiter=sep, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def split_line(line: str, sep: str) -> list[str]:
    """Split one line into stripped cells."""
    return next(split_rows([line], sep), [])


def choose_separator(lines: list[str], dialect: Dialect) -> str:
    """Choose the separator that finds the most numbers in the lines."""
    if dialect.sep is not None:
        return dialect.sep

    def numbers_found(sep: str) -> float:
        rows = [split_line(line, sep) for line in lines]
        if _usual_width(rows) == 1:
            return -1
        return sum(_NUMBER.fullmatch(cell) is not None for row in rows for cell in row)

    found = {sep: numbers_found(sep) for sep in _SEPARATORS if sep != dialect.decimal}
    if max(found.values()) < 0:  # one column
        return "," if dialect.decimal != "," else ";"
    # Words in a text column may be numbers too, so spaces must win by a wide margin.
    found[WHITESPACE] *= 0.4 if max(n for sep, n in found.items() if sep != WHITESPACE) > 0 else 1
    return max(found, key=lambda sep: found[sep] * (0.7 if sep == "," else 1))


def _usual_width(rows: list[list[str]]) -> int:
    """Give the width of most rows with a number in them; of the earliest, if there is a tie."""
    numeric = [row for row in rows if any(_NUMBER.fullmatch(cell) for cell in row)]
    rows = numeric if 2 * len(numeric) >= len(rows) else rows
    return Counter(map(len, rows)).most_common(1)[0][0]


def find_layout(source: str, head: dict[int, str], sep: str, dialect: Dialect) -> Layout:
    """Read the layout from the first lines, by number, that are neither blank nor comments."""
    rows = {n: row for n, line in head.items() if any(row := split_line(line, sep))}
    if not rows:
        raise ValueError(f"{source} has no rows")
    width = _usual_width(list(rows.values()))
    body = [row for row in rows.values() if len(row) == width]
    numeric = [k for k in range(width) if _is_numeric([row[k] for row in body[1:] or body])]

    def is_data(row: list[str]) -> bool:
        cells = [row[k] for k in numeric if k < len(row)]
        filled = any(cells) and (len(row) == width or any(map(_NUMBER.fullmatch, cells)))
        return filled and all(_NUMBER.fullmatch(c) or c.lower() in MISSING for c in cells)

    def spans(row: list[str]) -> bool:
        """Say whether a row has a cell above most columns of numbers, as a title does not."""
        filled = sum(bool(row[k]) for k in numeric or range(width) if k < len(row))
        return filled >= max(len(numeric) - 1, 1) and sum(map(bool, row)) >= min(
            2, width - (not row[0])
        )

    first = next((n for n, row in rows.items() if is_data(row)), max(rows) + 1)
    above = [n for n in rows if n < first and spans(rows[n])]
    # Prose can have as many commas as a narrow table, so prefer a row that fits and is not prose.
    fitting = [n for n in above if len(rows[n]) == width] or [
        n for n in above if abs(len(rows[n]) - width) == 1
    ]
    while len(fitting) > 1 and _is_title(rows[fitting[0]], fitting[0] + 1 not in rows, width):
        fitting.pop(0)
    top = fitting[0] if fitting else first
    if top not in rows:
        raise ValueError(f"{source} has no rows of numbers; check --sep and --skip")
    below = [row for n, row in rows.items() if n > top and len(row) == width]
    has_header = dialect.header
    if has_header is None:
        has_header = _is_header(source, top, rows[top], below, numeric, top < first)
    titles = sum(n < top for n in rows)
    if titles and not has_header and dialect.header is None:
        _check_not_one_column(source, sep, [rows[top], *below])
    if not has_header:
        return Layout(sep, len(rows[top]), top, None, titles)
    return Layout(sep, width, top + 1, rows[top], titles)


def _is_numeric(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(_NUMBER.fullmatch(cell) is not None for cell in present) >= max(len(present), 1)


def _is_title(row: list[str], before_blank: bool, width: int) -> bool:
    return before_blank or not all(row[1:]) or (width <= 2 and any(" " in cell for cell in row))


def _is_header(
    source: str,
    number: int,
    row: list[str],
    below: list[list[str]],
    numeric: list[int],
    wordy: bool,
) -> bool:
    """Say whether the table's first row names the columns, or ask if that is unclear."""
    columns = [k for k in numeric if k < len(row) and _NUMBER.fullmatch(row[k])]
    cells = [row[k] for k in columns]
    if not cells:
        return wordy
    if row == ["", *map(str, range(len(row) - 1))]:  # pandas, with its index and no names
        return True
    unclear = wordy
    if all(map(_INTEGER.fullmatch, cells)) and len(set(cells)) == len(cells):
        decimals = [not all(_INTEGER.fullmatch(r[k]) for r in below if r[k]) for k in columns]
        start = int(cells[0]) if len(cells) > 1 else 0
        counts_up = list(map(int, cells)) == list(range(start, start + len(cells)))
        labelled = len(cells) > 1 and any(row[k] for k in range(len(row)) if k not in numeric)
        unclear |= (counts_up and any(decimals)) or (labelled and all(decimals))
    if unclear:
        raise ValueError(
            f"{source}, row {number + 1}: {shlex.quote(','.join(row)[:80])} could be column "
            "names or data; pass --header or --no-header"
        )
    return False


def _check_not_one_column(source: str, sep: str, rows: list[list[str]]) -> None:
    if sep == "," and all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(r)) for r in rows):
        raise ValueError(
            f"{source} could be one column with decimal commas, or two columns under a title; "
            "pass --decimal , or --no-header"
        )
