"""Reads CmdStan's output, whose comments say which of its rows are draws."""

import re

import pandas as pd

from ._table import Dialect, Table, counted
from ._text import read_delimited

_END_OF_WARMUP = "# Adaptation terminated"
_SETTING = re.compile(r"\n# *(\w+) ?= ?(\w+)")  # RStan writes no spaces
_NOT_DRAWS = {
    "optimize": "the result of Stan's optimize method",
    "log_prob": "the densities and gradients of Stan's log_prob method",
}


def is_stan(text: str) -> bool:
    """Know Stan by its settings, or by the end of its warm-up if they were cut off."""
    return "# stan_version" in text or _END_OF_WARMUP in text


def read_stan(source: str, text: str, dialect: Dialect) -> Table:
    """Read the draws, without the warm-up or the mean that was saved before them."""
    table, settings = read_delimited(source, text, dialect), dict(_SETTING.findall(text))
    method = settings.get("method", "sample")
    table.is_chain, table.not_samples = True, _NOT_DRAWS.get(method)
    if method == "variational":
        what, rows = "variational mean", _mean_row(table)
    else:
        what, rows = "warm-up draw", _warmup_rows(table, text, settings)
    if len(rows) == len(table.frame):
        raise ValueError(
            f"{source} holds only {counted(len(rows), what)}; Stan stopped before it sampled"
        )
    table.skip(what, rows)
    if method == "pathfinder":
        _gather_copies(table)
    return table


def _gather_copies(table: Table) -> None:
    """Pathfinder resamples its draws. Side by side, copies count as a chain's repeats do."""
    draws, distinct = pd.factorize(pd.util.hash_pandas_object(table.frame, index=False))
    if len(distinct) < len(draws):
        table.frame = table.frame.iloc[draws.argsort(kind="stable")]
        table.notes.append(
            f"{table.source}: the rows are copies of {counted(len(distinct), 'draw')}, "
            "and each draw's are put together"
        )


def _mean_row(table: Table) -> pd.Index:
    """Stan writes the mean first, with 0 for its density. An edited file may start with a draw."""
    is_draw = any((abs(table.numbers(k)[:1]) > 0).any() for k in table.like("log_p__"))
    return table.frame.index[: 0 if is_draw else 1]


def _warmup_rows(table: Table, text: str, settings: dict[str, str]) -> pd.Index:
    rows = table.frame.index
    if end := re.search(rf"^ *{_END_OF_WARMUP}", text, re.MULTILINE):
        return rows[rows <= text.count("\n", 0, end.start())]
    # A model with no parameters is run as fixed_param, whatever the settings say.
    fixed = "accept_stat__" in table.names and "stepsize__" not in table.names
    fixed |= "fixed_param" in (settings.get(key, "").lower() for key in ("algorithm", "sampler_t"))
    if fixed or settings.get("save_warmup") not in ("1", "true"):
        return rows[:0]
    warmup = int(settings.get("num_warmup", settings.get("warmup", len(rows))))
    return rows[: -(-warmup // int(settings.get("thin", 1)))]
