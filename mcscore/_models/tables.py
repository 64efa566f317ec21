"""Labels the rows of a summary's tables, and chooses the columns that it prints."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from .._runtime.types import Array

Columns = dict[str, Array]

# A printed summary leaves out the middle of anything longer.
_MOST_ROWS = 60
# It has room for this many columns of means and their errors, of v, and in all.
_MOST_MEANS, _MOST_TILTED, _MOST_COLUMNS = 12, 4, 20


def unnamed(count: int) -> tuple[str, ...]:
    """Name coordinates as the command line does."""
    return tuple(f"x{k}" for k in range(count))


def checked_labels(tilts: Any, count: int) -> list[Any]:
    """Refuse anything but a label for each tilt."""
    labels = [tilts] if isinstance(tilts, str) or not np.iterable(tilts) else list(tilts)
    if len(labels) != count:
        raise ValueError(f"tilts must have {count} labels, one for each; found {len(labels)}")
    return labels


def tilt_labels(parts: Columns, ratios: Sequence[str] | None = None) -> list[str]:
    """Spell out the ``parts`` that vary between tilts, after the names of any log ratios.

    If none varies, those that are not 0 are shown.
    """
    count = len(parts["s"])
    shown = {name: values for name, values in parts.items() if (values != values[:1]).any()}
    if not (shown or len(set(ratios or ())) > 1):
        shown = {name: values for name, values in parts.items() if values.any()}
    pieces = [[f"tilt {t}" for t in range(count)]]
    if len(shown) <= _MOST_TILTED:
        pieces = [
            [f"{name} = {text}" for text in number_texts(values)] for name, values in shown.items()
        ]
    if ratios is not None:
        pieces.insert(0, list(ratios))
    return [", ".join(each) for each in zip(*pieces, strict=True)] or ["untilted"] * count


def number_texts(values: Array) -> list[str]:
    """Give six digits, or all of them if those would make two values look alike."""
    texts = [f"{value + 0:g}" for value in values]
    return texts if len(set(texts)) == len(np.unique(values)) else list(map(str, values))


def printed(
    means: list[Columns], tilts: Columns, rest: Columns, spare: list[Columns], index: Any
) -> str:
    """Show each mean beside its errors, then the tilts and the rest, and the ``spare`` if they fit.

    Only a mean is shown if it is 0 in every row.
    """
    import pandas as pd

    beside = chain.from_iterable(zip(*(each.items() for each in means), strict=True))
    front = {name: column for name, column in beside if name in means[0] or column.any()}
    tilts = {name: column for name, column in tilts.items() if column.any()}
    shown = dict(islice(front.items(), _MOST_MEANS)) | dict(islice(tilts.items(), _MOST_TILTED))
    shown |= {name: column for name, column in rest.items() if column.dtype == bool or column.any()}
    more = {name: column for each in spare for name, column in each.items() if column.any()}
    if len(shown) + len(more) <= _MOST_COLUMNS:
        shown |= more
    text = pd.DataFrame(shown, index).to_string(
        index=index is not None, float_format="{:.5g}".format, max_rows=_MOST_ROWS
    )
    hidden = len((front | tilts | more).keys() - shown.keys())
    return text + f"\n[{hidden:,} more columns: see table() or to_frame()]" * bool(hidden)
