"""Takes values and labels from pandas, xarray, ArviZ and Dask objects, without importing those."""

import itertools
import math
import numbers
import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .checks import check_one_each, listing

Names = tuple[str, ...]
_DRAWS = ("chain", "draw")


class Labelled(NamedTuple):
    """An array, and what its container says about it."""

    values: Any  # (N,) + event
    names: Names | None = None
    rows: Any = None  # a pandas index


def unlabel(name: str, value: Any, flat: bool = True) -> Labelled:
    """Put draws on axis 0, chain by chain. Anything without labels passes as it is.

    Unless ``flat``, a lone variable keeps its other axes.
    """
    if is_table(value):
        return Labelled(value, column_names(value), value.index)
    if is_a(value, "dask.dataframe", "DataFrame", "Series"):
        return Labelled(value.to_dask_array(), column_names(value))
    if is_a(value, "xarray", "DataArray"):
        if not (rows := _draw_dimensions(value)):
            return Labelled(value)
        variables = {"x" if value.name is None else value.name: value}
        if not flat or rows == value.dims[:1]:  # its first axis counts the samples already
            return _variable(name, str(*variables), value)
    elif is_a(value, "xarray", "Dataset"):
        variables = dict(value.data_vars)
    elif is_a(value, "xarray", "DataTree") or type(value).__name__ == "InferenceData":
        if "posterior" not in value and not getattr(value, "data_vars", None):
            raise ValueError(f"{name} has no posterior group; it has {listing(list(value))}")
        variables = dict((value["posterior"] if "posterior" in value else value).data_vars)  # noqa: SIM401
    else:
        return value if isinstance(value, Labelled) else Labelled(value)
    if not variables:
        raise ValueError(f"{name} has no variables")
    parts = [_variable(name, str(key), variable) for key, variable in variables.items()]
    names = tuple(own for part in parts for own in part.names or ())
    columns = [part.values.reshape(len(part.rows), len(part.names or ())) for part in parts]
    return Labelled(np.hstack(columns), names, parts[0].rows)


def column_names(frame: Any) -> Names | None:
    """Give a table's names, unless it has only numbers for them, or has one twice."""
    labels = [frame.name] if frame.ndim == 1 else list(frame.columns)
    numbered = all(label is None or isinstance(label, numbers.Integral) for label in labels)
    return None if numbered or len(set(map(str, labels))) < len(labels) else tuple(map(str, labels))


def check_names(names: Any, event: tuple[int, ...]) -> Names | None:
    """Give a distinct name for each coordinate, or None."""
    if names is None:
        return None
    names = (names,) if isinstance(names, str) or not np.iterable(names) else names
    names = tuple(map(str, names))
    if len(names) != math.prod(event):
        raise ValueError(
            f"names must have {math.prod(event)}, one for each coordinate; found {len(names)}"
        )
    if (most := Counter(names).most_common(1)[0])[1] > 1:
        raise ValueError(f"names must all differ; found {most[0]!r} {most[1]} times")
    return names


def chain_codes(chains: Any, count: int) -> Array:
    """Number the chains from 0, given a label for each row."""
    labels = np.asarray(chains)
    check_one_each("chains", labels.shape, count)
    try:
        if (labels != labels).any():
            raise TypeError
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ValueError("chains must be labels of one kind, with none missing") from None


def chains_in(rows: Any) -> Array | None:
    """Number the chains that an index has a level for."""
    if rows is None or "chain" not in rows.names:
        return None
    return rows.get_level_values("chain").factorize(sort=True, use_na_sentinel=False)[0]


def is_a(value: Any, library: str, *kinds: str) -> bool:
    """Test a type, which cannot be a library's unless that has been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, k, ()) for k in kinds))


def is_table(value: Any) -> bool:
    """Say whether this is a pandas DataFrame or Series."""
    return is_a(value, "pandas", "DataFrame", "Series")


def _draw_dimensions(variable: Any) -> tuple[str, ...]:
    """Give chain and draw, or the one dimension that they were stacked into, or nothing."""
    if set(_DRAWS) <= set(variable.dims):
        return _DRAWS
    chain, draw = (variable[key].dims if key in variable.coords else () for key in _DRAWS)
    return chain if chain == draw else ()


def _variable(name: str, key: str, variable: Any) -> Labelled:
    if not (rows := _draw_dimensions(variable)):
        raise ValueError(f"{name} needs chain and draw dimensions, and {key} has {variable.dims}")
    if variable.dtype.kind not in "biufO":
        raise ValueError(f"{key} in {name} must hold real numbers, but has type {variable.dtype}")
    variable = variable.transpose(*rows, ...)
    shape, others = variable.shape[len(rows) :], variable.dims[len(rows) :]
    places = itertools.product(*(map(str, variable[axis].to_numpy()) for axis in others))
    names = tuple(f"{key}[{','.join(place)}]" if others else key for place in places)
    indexes, labels = sys.modules["pandas"].MultiIndex, [variable[k].to_numpy() for k in _DRAWS]
    index = (indexes.from_product if len(rows) == 2 else indexes.from_arrays)(labels, names=_DRAWS)
    return Labelled(variable.data.reshape(len(index), *shape), names, index)
