"""Takes values and labels from pandas, xarray, ArviZ and Dask objects, without importing those."""

import itertools
import math
import numbers
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array
from .checks import check_one_each, listing

Names = tuple[str, ...]
_DRAWS = ("chain", "draw")
# Columns that label rows, as ArviZ and R call them. R's .draw counts through all the chains.
_LEVELS = {
    "chain": "chain",
    ".chain": "chain",
    "draw": "draw",
    ".iteration": "draw",
    ".draw": ".draw",
}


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
        if keys := _label_columns(value):
            value = value.rename(columns=keys).set_index(
                [*keys.values()], append=_has_levels(value)
            )
        return Labelled(value, column_names(value), _draws_first(value.index))
    if is_a(value, "dask.dataframe", "DataFrame", "Series"):
        rows = None
        if keys := _label_columns(value):
            rows = unlabel(name, value[list(keys)].compute()).rows
            value = value.drop(columns=list(keys))
        return Labelled(value.to_dask_array(), column_names(value), rows)
    if is_a(value, "polars", "DataFrame"):
        return unlabel(name, _pandas_frame(value))
    if is_a(value, "xarray", "DataArray"):
        if not (rows := _draw_dimensions(value)):
            return Labelled(
                value.data, None, value.indexes.get(value.dims[0]) if value.ndim == 1 else None
            )
        variables = {"x" if value.name is None else value.name: value}
        if not flat or rows == value.dims[:1]:  # its first axis counts the samples already
            return _variable(name, str(*variables), value)
    elif is_a(value, "xarray", "Dataset"):
        variables = dict(value.data_vars)
    elif _has_groups(value):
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


def level_codes(rows: Any, level: str) -> Array | None:
    """Number the labels in one level of an index, in ascending order, if it has that level."""
    if rows is None or level not in rows.names:
        return None
    return rows.get_level_values(level).factorize(sort=True, use_na_sentinel=False)[0]


def divergences(samples: Any) -> int:
    """Count the draws that ArviZ's or Stan's own record marks as divergent."""
    if _has_groups(samples) and "sample_stats" in samples:
        return int(np.sum(samples["sample_stats"].get("diverging", 0)))
    return (
        int(samples.get("divergent__", np.zeros(0)).sum())
        if is_a(samples, "pandas", "DataFrame")
        else 0
    )


def own_log_weights(samples: Any) -> Array | None:
    """Give the log weights that a table has as a level of its index, as `io.read` leaves them."""
    if is_table(samples) and "log_weight" in samples.index.names:
        return samples.index.get_level_values("log_weight").to_numpy()
    return None


def _has_groups(value: Any) -> bool:
    return is_a(value, "xarray", "DataTree") or type(value).__name__ == "InferenceData"


def is_a(value: Any, library: str, *kinds: str) -> bool:
    """Test a type, which cannot be a library's unless that has been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, k, ()) for k in kinds))


def is_table(value: Any) -> bool:
    """Say whether this is a pandas DataFrame or Series."""
    return is_a(value, "pandas", "DataFrame", "Series")


def places(variable: Any, dims: Sequence[Any]) -> Iterator[str]:
    """Name each place along some of an xarray variable's dimensions, as in "Choate,2"."""
    axes = ([*map(str, _along(variable, dim))] for dim in dims)
    return map(",".join, itertools.product(*axes))


def _along(variable: Any, dim: Any) -> Array:
    coordinates = variable.coords.variables
    return coordinates[dim].to_numpy() if dim in coordinates else np.arange(variable.sizes[dim])


def _label_columns(frame: Any) -> dict[str, str]:
    """Give the columns that say which chain and draw a row is, each with its level's name."""
    if frame.ndim == 1 or not frame.columns.is_unique:
        return {}
    whole = (key for key in _LEVELS if key in frame.columns and frame[key].dtype.kind in "iuO")
    keys, index = {key: _LEVELS[key] for key in whole}, getattr(frame.index, "names", ())
    levels = [*keys.values(), *index]
    return keys if levels.count("chain") == 1 and levels.count("draw") < 2 else {}


def _has_levels(frame: Any) -> bool:
    return bool(set(_DRAWS) & set(frame.index.names))


def _draws_first(index: Any) -> Any:
    """Keep only the levels chain and draw, in that order, if an index has both."""
    if tuple(index.names) == _DRAWS or not set(_DRAWS) <= set(index.names):
        return index
    return type(index).from_arrays([index.get_level_values(level) for level in _DRAWS])


def _pandas_frame(frame: Any) -> Any:
    import pandas as pd

    return pd.DataFrame({column.name: column.to_numpy() for column in frame})


def _draw_dimensions(variable: Any) -> tuple[str, ...]:
    """Give chain and draw, or the one that they were stacked into or that is left, or nothing."""
    if set(_DRAWS) <= set(variable.dims):
        return _DRAWS
    if "chain" not in variable.coords or "draw" not in (*variable.coords, *variable.dims):
        return ()
    chain, draw = (variable[key].dims for key in _DRAWS)
    return draw if chain in (draw, ()) else ()


def _variable(name: str, key: str, variable: Any) -> Labelled:
    if not (rows := _draw_dimensions(variable)):
        raise ValueError(f"{name} needs chain and draw dimensions, and {key} has {variable.dims}")
    if variable.dtype.kind not in "biufO":
        raise ValueError(f"{key} in {name} must hold real numbers, but has type {variable.dtype}")
    # By number, since xarray cannot move axes past two that share a name.
    values = np.moveaxis(variable.data, [*map(variable.dims.index, rows)], range(len(rows)))
    others = [dim for dim in variable.dims if dim not in rows]
    names = tuple(f"{key}[{place}]" if others else key for place in places(variable, others))
    indexes, labels = sys.modules["pandas"].MultiIndex, [_along(variable, k) for k in _DRAWS]
    if len(rows) == 2:
        index = indexes.from_product(labels, names=_DRAWS)
    else:
        index = indexes.from_arrays(np.broadcast_arrays(*labels), names=_DRAWS)
    return Labelled(values.reshape(len(index), *values.shape[len(rows) :]), names, index)
