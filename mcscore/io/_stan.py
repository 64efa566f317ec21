"""Reads CmdStan's output, whose comments say which of its rows are draws."""

import re

from ._table import Dialect, Table
from ._text import read_delimited

_END_OF_WARMUP = "# Adaptation terminated"


def is_stan(text: str) -> bool:
    """Know Stan by its settings, or by the end of its warm-up if they were cut off."""
    return text.startswith("# stan_version") or _END_OF_WARMUP in text


def read_stan(source: str, text: str, dialect: Dialect) -> Table:
    """Read the draws, without any warm-up that was saved before them."""
    table = read_delimited(source, text, dialect)
    if end := re.search(rf"^ *{_END_OF_WARMUP}\s*$", text, re.MULTILINE):
        table.skip("warm-up draw", table.frame.loc[: text.count("\n", 0, end.start())].index)
    table.is_chain = True
    return table
