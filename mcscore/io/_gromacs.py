"""Reads GROMACS's ``.xvg``, whose lines for Grace name the columns."""

import re

from ._table import Dialect, Table
from ._text import read_delimited

_MARK = re.compile(r"^@\s*(TYPE\s|title\s+\"|[xy]axis\s+label\s|s\d+\s+legend\s)", re.MULTILINE)
_X_LABEL = re.compile(r'^@\s*xaxis\s+label\s+"(.*)"', re.MULTILINE)
_LEGEND = re.compile(r'^@\s*s(\d+)\s+legend\s+"(.*)"', re.MULTILINE)


def is_xvg(text: str) -> bool:
    """Know it by Grace's commands."""
    return "@" in text and _MARK.search(text) is not None


def read_xvg(source: str, text: str, dialect: Dialect) -> Table:
    """Take the first name from the x axis, and the others from the legends."""
    plain = re.sub(r"^(@|&\s*\Z)", "# ", text, flags=re.MULTILINE)
    table = read_delimited(source, plain, dialect._replace(header=False))
    if dialect.header is False:
        return table
    names = dict(enumerate(_X_LABEL.findall(text)[:1]))
    names |= {int(series) + 1: legend for series, legend in _LEGEND.findall(text)}
    table.names = [names.get(k, "").strip() or f"x{k}" for k in range(len(table.names))]
    if re.fullmatch(r"Time( \(\w+\))?", table.names[0]):
        table.is_chain, table.bookkeeping = True, {0}
    return table
