"""Puts an argument's rows in the samples' order, and its columns in that of the model's names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .checks import as_real, listing
from .labels import Labelled, Names, is_a, is_table, unlabel


class Labels(NamedTuple):
    """What a model knows its coordinates and its samples by."""

    event: tuple[int, ...]
    names: Names | None = None
    rows: Any = None  # a pandas index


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
        found = unlabel(name, value, flat=columns)
    elif isinstance(value, list | tuple) and value and all(hasattr(v, "coords") for v in value):
        return Labelled([align(name, each, labels, rows=-1).values for each in value])
    else:
        found = unlabel(name, value, flat=False)
        if is_a(value, "xarray", "DataArray") and found.rows is not None:
            found = found._replace(values=np.moveaxis(found.values, 0, -1))
    if not (columns and labels.names) or found.names is None:
        return found
    if not isinstance(value, Mapping) and not set(found.names) <= set(labels.names):
        return found._replace(names=None)  # other labels mean positions
    return found._replace(values=_by_name(name, found, labels, rest))


def _named(name: str, value: Any, labels: Labels) -> Labelled:
    """Give the names in a dict, a Series or a DataFrame, and its values with those last."""
    if is_table(value):
        names = tuple(str(label) for label in value.keys())  # noqa: SIM118
        return Labelled(value, names if 0 < len(set(names)) == len(names) else None)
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
    values = found.values if hasattr(found.values, "dask") else as_real(name, found.values)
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
