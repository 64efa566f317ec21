"""What ``roll`` does."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import roll
from .._runtime.types import Array
from .._validation.checks import listing
from ..io._columns import checked_numbers, complete_rows
from ..io._files import read_table
from ..io._table import Dialect, Table, as_text, name_key
from ..roll._bandwidth import RULES
from ..roll._counted import safe_bounds
from .destination import PICTURE_SUFFIXES, check_destination
from .output import print_table, save, tell_notes
from .selection import check_weights
from .specs import parse_spec

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# A counted rate is far from a smoothed one beyond this gap, or less near 0 and 1.
_FAR = 0.05


def run_roll(
    path: Path,
    dialect: Dialect,
    names: list[str],
    positive: str | None,
    alpha_spec: str,
    bandwidth: str,
    out: Path | None,
    picture: Path | None,
    confidence: float | None,
    **options: Any,
) -> None:
    """Print the threshold and rates at each α. ``names`` are of scores, labels and any weights."""
    check_destination("--out", out, (".csv", ".npz"), [path])
    check_destination("--plot", picture, PICTURE_SUFFIXES, [path])
    if confidence is not None and len(names) > 2:
        raise ValueError("give --confidence or --weights, not both: its promise needs equal rows")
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
    classes = {"fpr": labels <= 0, "tpr": labels > 0}
    gaps = []
    for (name, members), h in zip(classes.items(), result.bandwidths, strict=True):
        x, w = scores[members], weights[members]
        smoothed = np.asarray(roll.cdf(-x, -thresholds, h, weights=w))
        counted = _counted(x, w, thresholds)
        rates |= {f"smoothed_{name}": smoothed, f"counted_{name}": counted}
        gaps += _gap_notes(name, x, w, thresholds, smoothed, counted)
    if confidence is not None:
        safe = _safe_thresholds(scores, labels, alphas.tolist(), confidence, options["fix"])
        rates["safe_threshold"] = safe
        for name, members in classes.items():
            rates[f"safe_{name}"] = _counted(scores[members], weights[members], safe)
    if out:
        # Rows that were dropped stay, so that the file lines up with the table.
        each = pd.DataFrame(
            {"score": scores, "label": labels.astype(int), "gradient": result.grad}, rows
        )
        each = each.reindex(range(len(table.frame)))
        each.insert(0, "row", table.frame.index)
        arrays = {name: each[name].to_numpy() for name in each} | rates
        save(out, arrays, [each.astype({"label": "Int64"})])
    if picture:
        from .. import plot
        from .figures import figure

        with figure(picture) as axes:
            plot.roll(scores, labels, result, ax=axes[0, 0], weights=weights)
    widths = [f"{h:.4g} ({rule})" for h, rule in zip(result.bandwidths, result.rules, strict=True)]
    tell_notes([*table.notes, f"bandwidths: {widths[0]} for negatives, {widths[1]} for positives"])
    tell_notes(gaps)
    if confidence is not None:  # rounding it could let in every score that ties with it
        rates["safe_threshold"] = safe.astype(str)
    print_table(pd.DataFrame(rates))


def _counted(x: Array, weights: Array, thresholds: Array) -> Array:
    return np.array([np.average(x > t, weights=weights) for t in thresholds])


def _safe_thresholds(
    scores: Array, labels: Array, alphas: list[float], confidence: float, fix: str
) -> Array:
    if fix == "fpr":
        return safe_bounds("negatives", scores[labels <= 0], alphas, confidence)
    # Positives that tie with the bound must be above the threshold.
    return np.nextafter(-safe_bounds("positives", -scores[labels > 0], alphas, confidence), -np.inf)


def _gap_notes(
    name: str, x: Array, weights: Array, thresholds: Array, smoothed: Array, counted: Array
) -> list[str]:
    """Say where smoothing moves a class's rate most, if that is far and more than chance would."""
    shares = weights / weights.max()
    shares /= shares.sum()
    gaps, variances = abs(counted - smoothed), abs(smoothed * (1 - smoothed))
    # Two standard errors, and at least one row, since a count moves by no less.
    chance = np.maximum(2 * np.sqrt(variances * (shares @ shares)), shares @ shares)
    far = gaps > np.maximum(chance, np.minimum(_FAR, variances / 2))
    if not far.any():
        return []
    at = np.argmax(gaps * far)
    nearest = x[np.argmin(np.where(shares > 0, abs(x - thresholds[at]), np.inf))]
    advice = "narrower kernels would help, so lower --smoothing"
    if (tied := shares[x == nearest].sum()) >= gaps[at]:
        advice = f"{tied:.0%} of that class ties at {nearest:.6g}, so finer scores would help"
    return [
        f"at the threshold {thresholds[at]:.6g}, counted_{name} is {counted[at]:.3g} but "
        f"smoothed_{name} is {smoothed[at]:.3g}; {advice}"
    ]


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
