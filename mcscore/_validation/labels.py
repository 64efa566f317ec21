"""Takes values and labels from pandas, xarray, ArviZ and Dask objects, without importing those."""

import itertools
import math
import numbers
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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


class Rows(NamedTuple):
    """What a container knows its rows by."""

    index: Any = None  # its own, from pandas or Dask
    draws: Any = None  # a pandas index with the levels chain and draw, or one of them
    counted: tuple[str, ...] = ()  # those levels that had no coordinate, and only count
    excerpt: Any = None  # some of the samples, in an estimator's


class Labelled(NamedTuple):
    """An array, and what its container says about it."""

    values: Any  # (N,) + event
    names: Names | None = None
    rows: Rows | None = None


def unlabel(name: str, value: Any, flat: bool = True) -> Labelled:
    """Put draws on axis 0, chain by chain. Anything without labels passes as it is.

    Unless ``flat``, a lone variable keeps its other axes.
    """
    if _is_frame(value):
        table, index = (_pandas_frame(value), None) if _is_polars(value) else (value, value.index)
        labels = _label_columns(table)
        table = table.drop(columns=list(labels)) if labels else table
        values = table if is_table(table) else table.to_dask_array()
        return Labelled(values, column_names(table), Rows(index, _draws(value, labels)))
    if is_a(value, "xarray", "DataArray"):
        if not (rows := _draw_dimensions(value)):
            index = value.indexes.get(value.dims[0]) if value.ndim else None
            return Labelled(value.data, None, None if index is None else Rows(index))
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
    columns = [part.values.reshape(len(part.values), len(part.names or ())) for part in parts]
    return Labelled(np.hstack(columns), names, parts[0].rows)


def column_names(frame: Any) -> Names | None:
    """Give a table's names, unless it has only numbers for them, or has one twice."""
    labels = [frame.name] if frame.ndim == 1 else list(frame.columns)
    numbered = all(label is None or isinstance(label, numbers.Integral) for label in labels)
    return None if numbered or len(set(map(str, labels))) < len(labels) else tuple(map(str, labels))


def given_names(samples: Any, names: Any, event: tuple[int, ...]) -> Names | None:
    """Check ``names``, which may cover a table's columns of labels too."""
    if names is not None and _is_frame(samples) and len(samples.shape) == 2:
        columns, names = list(samples.columns), _as_names(names)
        if len(names) == len(columns) > math.prod(event):
            names = [name for name, key in zip(names, columns, strict=True) if key not in _LEVELS]
    return check_names(names, event)


def check_names(names: Any, event: tuple[int, ...]) -> Names | None:
    """Give a distinct name for each coordinate, or None."""
    if names is None:
        return None
    names = _as_names(names)
    if len(names) != math.prod(event):
        raise ValueError(
            f"names must have {math.prod(event)}, one for each coordinate; found {len(names)}"
        )
    if (most := Counter(names).most_common(1)[0])[1] > 1:
        raise ValueError(f"names must all differ; found {most[0]!r} {most[1]} times")
    return names


def _as_names(names: Any) -> Names:
    return tuple(map(str, (names,) if isinstance(names, str) or not np.iterable(names) else names))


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


def level_codes(rows: Rows | None, level: str) -> Array | None:
    """Number the rows' chains or draws in ascending order, if they have such labels."""
    if rows is None or rows.draws is None or level not in rows.draws.names:
        return None
    each = rows.draws.get_level_values(level)
    codes, labels = each.factorize(sort=True, use_na_sentinel=False)
    # To pandas, a gap in an index is one more label. In a column it is a missing value.
    if each.hasnans and level not in getattr(rows.index, "names", ()):
        raise ValueError(
            f"row {each.isna().argmax()} of the samples has no {level} label; fill it in, or "
            "drop the row"
        )
    if not all(isinstance(label, str) for label in labels):
        return codes
    return np.argsort(sorted(range(len(labels)), key=lambda k: _natural(labels[k])))[codes]


def _natural(label: str) -> list[Any]:
    """Sort text by the numbers in it, so that "9" comes before "10"."""
    parts = re.split(r"((?:^-)?\d+)", label)
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]


def divergences(samples: Any) -> int:
    """Count the draws that ArviZ's or Stan's own record marks as divergent."""
    if _has_groups(samples) and "sample_stats" in samples:
        return int(np.sum(samples["sample_stats"].get("diverging", 0)))
    if _is_frame(samples) and "divergent__" in getattr(samples, "columns", ()):
        return int(np.nansum(np.asarray(samples["divergent__"], float)))
    return 0


def own_log_weights(samples: Any) -> Array | None:
    """Give the log weights that a table has as a level of its index, as `io.read` leaves them."""
    if is_table(samples) and "log_weight" in samples.index.names:
        return samples.index.get_level_values("log_weight").to_numpy()
    return None


def group_of(samples: Any, name: str) -> Any:
    """Give one of ArviZ's groups, or None."""
    return samples[name] if _has_groups(samples) and name in samples else None


def is_dict(value: Any) -> bool:
    """Say whether this maps names to arrays, and is not one of xarray's or ArviZ's containers."""
    labelled = is_a(value, "xarray", "Dataset") or _has_groups(value)
    return isinstance(value, Mapping) and not labelled


def _has_groups(value: Any) -> bool:
    return is_a(value, "xarray", "DataTree") or type(value).__name__ == "InferenceData"


def is_a(value: Any, library: str, *kinds: str) -> bool:
    """Test a type, which cannot be a library's unless that has been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, k, ()) for k in kinds))


def is_table(value: Any) -> bool:
    """Say whether this is a pandas DataFrame or Series."""
    return is_a(value, "pandas", "DataFrame", "Series")


def _is_polars(value: Any) -> bool:
    return is_a(value, "polars", "DataFrame")


def _is_frame(value: Any) -> bool:
    lazy = is_a(value, "dask.dataframe", "DataFrame", "Series")
    return lazy or is_table(value) or _is_polars(value)


def coordinate_names(value: Any) -> Names | None:
    """Name the places after a plain DataArray's first axis, if all those have coordinates."""
    if not is_a(value, "xarray", "DataArray") or _draw_dimensions(value) or value.ndim < 2:
        return None
    if not set(value.dims[1:]) <= set(value.indexes):
        return None
    names = tuple(places(value, value.dims[1:]))
    return names if len(set(names)) == len(names) else None


def rows_first(value: Any) -> Any:
    """Bring forward the last axis of a table or a plain DataArray, where that counts the rows."""
    plain = is_a(value, "xarray", "DataArray") and value.ndim and not _draw_dimensions(value)
    return value.transpose(value.dims[-1], ...) if plain else value.T if is_table(value) else value


def places(variable: Any, dims: Sequence[Any]) -> Iterator[str]:
    """Name each place along some of an xarray variable's dimensions, as in "Choate,2"."""
    axes = ([*map(str, _along(variable, dim))] for dim in dims)
    return map(",".join, itertools.product(*axes))


def _along(variable: Any, dim: Any) -> Array:
    coordinates = variable.coords.variables
    return coordinates[dim].to_numpy() if dim in coordinates else np.arange(variable.sizes[dim])


def _label_columns(frame: Any) -> dict[str, Any]:
    """Give the columns that say which chain and draw a row is.

    Numbers called chain may be data, such as lengths, unless the draws are numbered too.
    """
    if frame.ndim == 1 or not frame.columns.is_unique:
        return {}
    keys = [key for key in _LEVELS if key in frame.columns]
    levels = [*map(_LEVELS.get, keys), *getattr(frame.index, "names", ())]
    if not keys or levels.count("chain") != 1 or levels.count("draw") > 1:
        return {}
    table = frame[keys] if is_table(frame) else frame[keys].compute()
    numeric = [table[key] for key in keys if table[key].dtype.kind in "biuf"]
    lone = keys == ["chain"] and "draw" not in levels
    if (lone and numeric) or any((column.dropna().astype(float) % 1).any() for column in numeric):
        return {}
    return {key: table[key] for key in keys}


def _draws(frame: Any, columns: dict[str, Any]) -> Any:
    """Give a table's chains and draws as an index, from those columns and from its own levels."""
    levels = {_LEVELS[key]: column for key, column in columns.items()}
    if is_table(frame):
        index = frame.index
        levels |= {key: index.get_level_values(key) for key in _DRAWS if key in index.names}
    if ".draw" in levels:
        levels.setdefault("draw", levels[".draw"])
    if not (names := [key for key in _DRAWS if key in levels]):
        return None
    return sys.modules["pandas"].MultiIndex.from_arrays([levels[k] for k in names], names=names)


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
    known = Rows(index, index, tuple(k for k in _DRAWS if k not in variable.coords))
    return Labelled(values.reshape(len(index), *values.shape[len(rows) :]), names, known)
