"""Refuses scores, labels and weights whose entries do not pair up as they seem to."""

from itertools import combinations
from typing import Any

import numpy as np

from .._runtime.types import Array
from .._validation.labels import is_a, is_table


def check_same_order(**arguments: Any) -> None:
    """Refuse pandas or xarray arguments that have the same labels in different orders.

    Matching them would be a guess: a default index on fresh scores has the same labels as a
    shuffled table's, and there the positions are right.
    """
    labelled = [(name, axes) for name, value in arguments.items() if (axes := _axes(value))]
    for (name, axes), (other, other_axes) in combinations(labelled, 2):
        for a, b in zip(axes, other_axes, strict=False):
            if len(a) == len(b) and not a.equals(b) and a.isin(b).all() and b.isin(a).all():
                raise ValueError(
                    f"{name} and {other} have the same index in different orders; match them with "
                    f"{other}.reindex_like({name}), or pair them by position with .to_numpy()"
                )


def _axes(value: Any) -> list[Any]:
    if type(value) is np.ndarray or value is None:
        return []
    if is_a(value, "xarray", "DataArray"):
        return [value.get_index(dimension) for dimension in value.dims]
    return value.axes if is_table(value) else []


def check_not_one_hot(signed_weights: Array) -> None:
    """Refuse an axis that counts the classes: one along which each example has just one positive.

    The weights have the scores' shape, and are above 0 for positives and below for negatives.
    """
    shape = signed_weights.shape
    if sum(n > 1 for n in shape) < 2:
        return
    for axis, count in enumerate(shape):
        examples = np.moveaxis(signed_weights, axis, -1).reshape(-1, count)
        positive = examples[examples.any(axis=1)] > 0
        # A straight line in a mask has one positive across it too, but always in the same place.
        if (positive.sum(axis=1) == 1).all() and positive.any(axis=0).sum() > (count > 2):
            raise ValueError(
                f"labels of shape {shape} have a column for each class, along axis {axis}; give "
                "only the positive class's scores and labels, or flatten both to pool the classes"
            )
