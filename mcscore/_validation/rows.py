"""Pairs an argument's rows with the samples', by their labels."""

import math
from typing import Any

import numpy as np

from .._runtime.types import Array
from .labels import Labelled, Rows, is_a, is_table

# The most rows and coordinates of the samples, and columns of an argument, that are compared.
_MOST_ROWS, _MOST_COORDINATES, _MOST_COLUMNS = 1024, 256, 8
# A dependence is clear from this over √n, which is about six of its errors.
_CLEAR = 4


def with_excerpt(rows: Rows | None, samples: Any) -> Rows | None:
    """Keep a few of the samples, which may show how an argument's rows pair with them."""
    if rows is None:
        return None
    some = samples[:: _stride(len(samples))]
    return rows._replace(excerpt=some.reshape(len(some), -1)[:, :_MOST_COORDINATES].copy())


def in_order(name: str, found: Labelled, rows: Rows | None, owner: str = "the samples") -> Labelled:
    """Put an argument's rows in the order of ``rows``, if both have labels."""
    if (own := found.rows) is None or rows is None:
        return found
    if _has_draws(own) and _has_draws(rows):
        (order, doubtful), samples_count = _by_draws(name, own, rows), bool(rows.counted)
    else:
        indexes = _computed(own.index), _computed(rows.index)
        order, samples_count = _by_index(name, *indexes, owner), _counts_rows(indexes[1])
        doubtful = samples_count or _counts_rows(indexes[0])
    if order is None:
        return found
    values = found.values.iloc if is_table(found.values) else found.values
    if is_a(values, "dask.array", "Array"):
        values = values.copy().compute_chunk_sizes()
    if doubtful:
        by_position, by_label = _evidence(values, order, rows, samples_count)
        if by_position == by_label:
            raise ValueError(
                f"the index of {name} is in another order than that of {owner}, and one of the two "
                "only counts rows, so either order may be meant; pass a NumPy array to match by "
                "position, or reindex it to match by label"
            )
        if by_position:
            return found
    return found._replace(values=values[order], rows=rows)


def _stride(count: int) -> int:
    return math.ceil(count / _MOST_ROWS)


def _computed(index: Any) -> Any:
    return index.compute() if is_a(index, "dask.dataframe", "Index") else index


def _has_draws(rows: Rows) -> bool:
    return rows.draws is not None and rows.draws.nlevels == 2


def _by_draws(name: str, own: Rows, rows: Rows) -> tuple[Array | None, bool]:
    """Give the argument's row for each sample, and whether positions may be meant instead."""
    pair, doubtful = [own.draws, rows.draws], False
    if len(own.draws) != len(rows.draws):
        return None, False  # the check of its shape says more
    if counted := {*own.counted, *rows.counted}:
        # A dimension with no coordinate goes by position, which is plain only beside a grid.
        doubtful = not all(map(_is_grid, pair))
        pair = [_numbered_levels(draws, counted, sort=doubtful) for draws in pair]
    if pair[0].equals(pair[1]):
        return None, False
    if (order := _permutation(*pair)) is None:
        raise ValueError(
            f"{name} has other chains or draws than the samples; select the same ones, or pass "
            "a NumPy array to match rows by position"
        )
    return order, doubtful


def _is_grid(draws: Any) -> bool:
    """Say whether rows go chain by chain, with the same draws in each."""
    chain, draw = (draws.get_level_values(k).factorize()[0] for k in range(2))
    return np.array_equal(chain * (draw.max() + 1) + draw, np.arange(len(draws)))


def _numbered_levels(draws: Any, levels: set[str], sort: bool) -> Any:
    each = map(draws.get_level_values, draws.names)
    return draws.from_arrays([k.factorize(sort=sort)[0] if k.name in levels else k for k in each])


def _by_index(name: str, own: Any, index: Any, owner: str) -> Array | None:
    """Give the argument's row for each sample, unless its labels are of another kind."""
    if own is None or index is None or len(own) != len(index) or own.nlevels != index.nlevels:
        return None
    if own.nlevels > 1 and len({*own.names} & {*index.names} - {None}) == own.nlevels:
        own = own.reorder_levels(index.names)
    if own.equals(index):
        return None
    if (order := _permutation(own, index)) is not None:
        return order
    if not own.is_unique and own.value_counts().to_dict() == index.value_counts().to_dict():
        raise ValueError(
            f"the index of {name} is in another order than that of {owner}, and its labels "
            "repeat; give both a unique index, or pass a NumPy array to match by position"
        )
    if own.inferred_type == "string" and (known := own.isin(index)).any() and not known.all():
        raise ValueError(f"{name} has a row {own[~known][0]!r}, which is not in {owner}")
    return None


def _permutation(own: Any, index: Any) -> Array | None:
    if not (own.is_unique and index.is_unique):
        return None
    order = own.get_indexer(index)
    return order if order.min() >= 0 else None


def _counts_rows(index: Any) -> bool:
    """Say whether an index is pandas' own, which a new table has whatever its rows are."""
    return is_a(index, "pandas", "RangeIndex") and index.name is None and index.step == 1


def _evidence(values: Any, order: Array, rows: Rows, samples_count: bool) -> tuple[bool, bool]:
    """Say whether values clearly depend on the samples, when paired by position and by label.

    ``samples_count`` says whether it is the samples' labels that only count rows.
    """
    if rows.excerpt is None:
        return False, False
    x, places = np.asarray(rows.excerpt, float), np.arange(0, len(order), _stride(len(order)))

    def depends(own: Array) -> bool:
        columns = np.asarray(values[own]).reshape(len(own), -1).T[:_MOST_COLUMNS]
        if columns.dtype.kind not in "biuf":
            return False
        counted = (places if samples_count else own).argsort()
        return any(_depends(y[counted], x[counted]) for y in columns)

    return depends(places), depends(order[places])


def _depends(y: Array, x: Array) -> bool:
    """Test whether y (n,) is a column of x, or else depends on one, by Chatterjee's ξ.

    Two columns that both follow the rows' order would seem to, so that much is discounted.
    """
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return False
    if len(counts) > 2 and (x == y[:, None]).all(axis=0).any():
        return True
    ranks = np.cumsum(counts)[codes]
    below = ranks - counts[codes]
    by_chance = 2 * np.mean(below * (len(y) - below))

    def xi(keys: Array) -> Array:
        steps = np.diff(ranks[keys.argsort(axis=0, kind="stable")], axis=0)
        return 1 - np.abs(steps).sum(axis=0) / by_chance

    by_order = max(float(xi(np.arange(len(y)))), 0)
    return bool(xi(x).max() - by_order > _CLEAR / math.sqrt(len(y) - counts.max()))
