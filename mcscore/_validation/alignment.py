"""Puts an argument's rows in the samples' order, and its columns in that of the model's names."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .checks import as_real, listing
from .labels import (
    Labelled,
    Names,
    Rows,
    coordinate_names,
    given_names,
    is_a,
    is_table,
    places,
    rows_first,
    unlabel,
)
from .rows import in_order, with_excerpt


class Labels(NamedTuple):
    """What a model knows its coordinates and its samples by."""

    event: tuple[int, ...]
    names: Names | None = None
    rows: Rows | None = None
    columns: Names | None = None  # the samples' own labels, which other names may have replaced

    @classmethod
    def of(cls, given: Any, found: Labelled, names: Any) -> "Labels":
        """Take the samples as they were given and as an array with its labels, and any names."""
        event = found.values.shape[1:]
        names = given_names(given, found.names if names is None else names, event)
        rows = with_excerpt(found.rows, found.values)
        return cls(event, names, rows, found.names or coordinate_names(given))


def align(
    name: str,
    value: Any,
    labels: Labels,
    *,
    rows: int | None = None,
    columns: bool = False,
    rest: float | None = None,
) -> Labelled:
    """Match an argument by its labels. One that has none passes as it is.

    Parameters
    ----------
    rows : {0, −1}, optional
        The axis that has an entry for each sample.
    columns : bool
        Whether the last axes have one for each coordinate.
    rest : float, optional
        What the coordinates that are not named get. Without it, all must be.

    Returns
    -------
    Labelled
        With the names that the argument gave.
    """
    if type(value) is np.ndarray:
        return Labelled(value)
    if rows is None:
        found = _named(name, value, labels)
    elif rows == 0:
        found = in_order(name, unlabel(name, value, flat=columns), labels.rows)
        own = coordinate_names(value) if columns and (labels.names or labels.columns) else None
        if own and set(own) in (set(labels.columns or ()), set(labels.names or ())):
            found = Labelled(found.values.reshape(len(value), -1), own)
    elif isinstance(value, list | tuple) and value and all(map(_has_rows, value)):
        return Labelled([align(name, each, labels, rows=-1).values for each in value])
    else:
        found = unlabel(name, first := rows_first(value), flat=False)
        if found.rows is not None or first is not value:
            values = in_order(name, found, labels.rows).values
            return Labelled(np.moveaxis(_as_array(name, values), 0, -1))
    if not columns or found.names is None:
        return found
    if not isinstance(value, Mapping) and _like_the_samples(found.names, labels, rows == 0):
        return Labelled(_by_name(name, found, labels._replace(names=labels.columns), rest))
    if not labels.names:
        return found
    # Labels that have nothing to do with the names mean positions. Otherwise one is mistyped.
    if not (_related(found.names, labels.names) or isinstance(value, Mapping)):
        return found._replace(names=None)
    return found._replace(values=_by_name(name, found, labels, rest))


def readings(y: Any, noise: Any, matrix: Any) -> tuple[Any, Any]:
    """Put readings and their noise in the order of a matrix's rows, or else in that of ``y``."""
    owner, rows = "matrix", unlabel("matrix", matrix).rows
    if rows is None:
        owner, rows = "y", unlabel("y", y).rows
    y, noise = (in_order(k, unlabel(k, v), rows, owner)[0] for k, v in [("y", y), ("noise", noise)])
    return y, noise


def _like_the_samples(own: Names, labels: Labels, has_rows: bool) -> bool:
    """Say whether an argument has the samples' own labels, where the model has other names."""
    if labels.columns in (None, labels.names):
        return False
    same, named = set(own) == set(labels.columns or ()), _related(own, labels.names)
    if has_rows:
        return same or (not named and _related(own, labels.columns))
    return same and not named


def _related(own: Names, names: Names | None) -> bool:
    return bool(set(map(_loosely, own)) & set(map(_loosely, names or ())))


def _has_rows(value: Any) -> bool:
    return is_table(value) or is_a(value, "xarray", "DataArray")


def _loosely(name: str) -> str:
    return name.replace(" ", "").casefold()


def _as_array(name: str, values: Any) -> Any:
    return values if is_a(values, "dask.array", "Array") else as_real(name, values)


def _by_coordinates(value: Any, names: Names) -> Labelled:
    """Name a DataArray's last axes by their coordinates, if those are in the model's names."""
    keys = list(dict.fromkeys(name.partition("[")[0] for name in names if "[" in name))
    forms = ["{}"] + [f"{key}[{{}}]" for key in ([value.name] if value.name in keys else keys)]
    for count in range(value.ndim, 0, -1):
        last = value.dims[-count:]
        if not set(last) <= set(value.indexes) or len(set(last)) < count:
            continue
        # Numbers may match by chance, so all of them must.
        enough = all if all(value.indexes[dim].dtype.kind in "iuf" for dim in last) else any
        for dims in itertools.permutations(last):
            each = (tuple(f.replace("{}", place) for place in places(value, dims)) for f in forms)
            if fitting := [own for own in each if enough(map(set(names).__contains__, own))]:
                if len(fitting) > 1:
                    raise ValueError(
                        f"an array over {listing(list(last))} could be for {fitting[0][0]} or "
                        f"{fitting[1][0]}; give it the name of its variable"
                    )
                values = value.transpose(..., *dims).to_numpy()
                return Labelled(values.reshape(*values.shape[:-count], -1), fitting[0])
    return Labelled(value)


def _named(name: str, value: Any, labels: Labels) -> Labelled:
    """Give the names in a dict, a table or a DataArray, and its values with those last."""
    if is_a(value, "xarray", "DataArray"):
        each = (_by_coordinates(value, names) for names in (labels.names, labels.columns) if names)
        return next((found for found in each if found.names), Labelled(value))
    if is_a(value, "pandas", "Series"):
        return Labelled(value, tuple(map(str, value.index)) if value.index.is_unique else None)
    if is_table(value) or is_a(value, "polars", "DataFrame"):
        return unlabel(name, value)._replace(rows=None)
    if not isinstance(value, Mapping):
        return Labelled(value)
    if labels.names is None:
        raise ValueError(f"{name} can be a dict only if the model has names; give it names=")
    given = {str(key): as_real(f"{name}[{key!r}]", entry) for key, entry in value.items()}
    try:
        entries = np.broadcast_arrays(*given.values())
    except ValueError:
        found = ", ".join(f"{key} {entry.shape}" for key, entry in given.items())
        raise ValueError(f"the entries of {name} do not broadcast together: {found}") from None
    return Labelled(np.stack(entries, axis=-1) if given else np.empty(0), tuple(given))


def _by_name(name: str, found: Labelled, labels: Labels, rest: float | None) -> Any:
    names, own = labels.names or (), {key: k for k, key in enumerate(found.names or ())}
    if unknown := [key for key in own if key not in names]:
        raise ValueError(f"{name} names {unknown[0]!r}, but the model has {listing(list(names))}")
    values = _as_array(name, found.values)
    if absent := [key for key in names if key not in own]:
        if rest is None:
            raise ValueError(f"{name} lacks {listing(absent)}")
        values = np.concatenate([values, np.full((*values.shape[:-1], 1), rest)], axis=-1)
    elif found.rows is not None and found.names == names:
        return values
    values = values[..., [own.get(key, -1) for key in names]]
    return (
        values
        if values.shape[-1:] == labels.event
        else values.reshape(values.shape[:-1] + labels.event)
    )
