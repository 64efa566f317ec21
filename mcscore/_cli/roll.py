"""What ``roll`` does."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import roll
from .._validation.checks import listing
from ..io._columns import checked_numbers, complete_rows
from ..io._files import read_table
from ..io._table import Dialect, Table, as_text, name_key
from ..roll._bandwidth import RULES
from .output import PICTURE_SUFFIXES, check_destination, print_table, save, tell_notes
from .selection import check_weights
from .specs import parse_spec

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def run_roll(
    path: Path,
    dialect: Dialect,
    names: list[str],
    positive: str | None,
    alpha_spec: str,
    bandwidth: str,
    out: Path | None,
    picture: Path | None,
    **options: Any,
) -> None:
    """Print the threshold and rates at each α. ``names`` are of scores, labels and any weights."""
    check_destination("--out", out, (".csv", ".npz"), [path])
    check_destination("--plot", picture, PICTURE_SUFFIXES, [path])
    alphas, table = parse_spec("--alpha", alpha_spec), read_table(path, dialect)
    columns = [table.find(name) for name in names]
    table.frame.isetitem(columns[1], _labels(table, columns[1], positive).to_numpy())
    values, rows = complete_rows(table, columns, checked_numbers(table, columns))
    scores, labels = values[:, 0], values[:, 1]
    weights = values[:, 2] if len(columns) > 2 else np.ones(len(rows))
    check_weights(table, columns[-1], weights, rows)
    result = roll.loss(
        scores, labels, alphas, bandwidth=_bandwidth(bandwidth), weights=weights, **options
    )

    thresholds = np.asarray(result.threshold)
    rates = {"alpha": alphas, "threshold": thresholds}
    for name, members, h in zip(
        ["fpr", "tpr"], [labels <= 0, labels > 0], result.bandwidths, strict=True
    ):
        x, w = scores[members], weights[members]
        rates[f"smoothed_{name}"] = np.asarray(roll.cdf(-x, -thresholds, h, weights=w))
        rates[f"counted_{name}"] = np.array([np.average(x > t, weights=w) for t in thresholds])
    if out:
        # Rows that were dropped stay, so that the file lines up with the table.
        each = pd.DataFrame(
            {"score": scores, "label": labels.astype(int), "gradient": result.grad}, rows
        )
        each = each.reindex(range(len(table.frame)))
        each.insert(0, "row", table.frame.index)
        arrays = {name: each[name].to_numpy() for name in each} | rates
        save(out, arrays, lambda: iter([each.astype({"label": "Int64"})]))
    if picture:
        from .. import plot
        from .figures import figure

        with figure(picture) as axes:
            plot.roll(scores, labels, result, ax=axes[0, 0], weights=weights)
    widths = [f"{h:.4g} ({rule})" for h, rule in zip(result.bandwidths, result.rules, strict=True)]
    tell_notes([*table.notes, f"bandwidths: {widths[0]} for negatives, {widths[1]} for positives"])
    print_table(pd.DataFrame(rates))


def _bandwidth(text: str) -> Any:
    if text in RULES:
        return text
    try:
        widths = tuple(map(float, text.split(",")))
    except ValueError:
        raise ValueError(
            f"--bandwidth takes {', '.join(RULES)}, or one or two numbers; found {text!r}"
        ) from None
    return widths[0] if len(widths) == 1 else widths


def _labels(table: Table, column: int, positive: str | None) -> pd.Series:
    """Give the labels as numbers, with NaN where one is missing."""
    if table.kind(column) == "numeric":
        numbers = pd.Series(table.numbers(column))
        words = numbers.map("{:.15g}".format, na_action="ignore") if positive else None
        if words is None:
            return numbers
    else:
        words = as_text(table.frame.iloc[:, column]).map(name_key, na_action="ignore")
    found = sorted(words.dropna().unique())
    if positive is None and set(found) <= set(_TRUTHS):
        return words.map(_TRUTHS).astype(float)
    if len(found) > 2 or positive is None or name_key(positive) not in found:
        advice = "it needs two" if len(found) > 2 else "name one of them with --positive"
        raise ValueError(
            f"column {table.names[column]!r} has the labels {listing(found)}; {advice}"
        )
    return (words == name_key(positive)).astype(float).where(words.notna())
