"""Lines up a call's tilts, quantities and observations with a model's names and rows."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from .._runtime.types import Array
from .._sums.allowed import Allowed
from .._tilts.observation import Observation, check_observation
from .._tilts.tilts import Tilts
from .._validation import shapes
from .._validation.alignment import Labels, align, readings
from .._validation.checks import (
    as_real,
    check_one_each,
    check_result_size,
    first_offender,
    row_numbers,
    whole_number,
)
from .._validation.labels import Names, check_names, is_a, is_dict
from .backend import Backend
from .importance import ImportanceBackend


def by_name(labels: Labels, name: str, value: Any, rest: float | None = None) -> Any:
    """Align an argument that has an entry for each coordinate."""
    if type(value) is np.ndarray:  # a small call would notice the rest
        return value
    return align(name, value, labels, columns=True, rest=rest).values


def check_units(backend: Backend, name: str, points: Array) -> None:
    """Refuse points that look like the raw values of rescaled samples."""
    if backend.rescaled and points.dtype.kind == "u":
        raise ValueError(
            f"{name} has the type {points.dtype}, as raw pixels do, but must be in the "
            f"samples' units; pass scale * {name} + shift, as floats"
        )


def allowed_rows(backend: Backend, exclude: Any, label: Any = None) -> Allowed | None:
    """Give the limits on the queries' rows, which have yet to be broadcast."""
    if exclude is None and label is None:
        return None
    samples = of_samples(backend, "label" if exclude is None else "exclude")
    rows = row_numbers("exclude", -1 if exclude is None else exclude, backend.count or 0)
    if samples.tags.groups is not None:
        rows = np.where(rows < 0, -1, samples.tags.groups[rows])
    return Allowed(rows, np.array(-1) if label is None else _classes(samples, label))


def of_samples(backend: Backend, argument: str) -> ImportanceBackend:
    """Give the backend of an estimator, for an argument that needs one."""
    return cast(ImportanceBackend, backend.rows(argument))


def _classes(backend: ImportanceBackend, label: Any) -> Array:
    if backend.tags.labels is None:
        raise ValueError("label needs each sample's class; build the estimator with labels=")
    if backend.gradients:
        raise ValueError("label changes the weights, which makes grad_log_p wrong; leave that out")
    label, last = as_real("label", label), backend.memo.once("last class", backend.tags.labels.max)
    if label.size and label.dtype.kind not in "iu":
        raise ValueError(f"label must hold classes, as integers, but has type {label.dtype}")
    if (bad := (label < -1) | (label > last)).any():
        found = first_offender(label, bad)
        raise ValueError(f"label must be from 0 to {last}, or -1 for all; {found}")
    return label.astype(np.int64)


def drawn_shape(backend: Backend, n: Any) -> tuple[int, ...]:
    """Check a number of points to make, and give their shape."""
    n = whole_number("n", n, least=0)
    check_result_size((n,), backend.d)
    return n, *backend.labels.event


def sampled_labels(backend: Backend, label: Any, n: int) -> Array | None:
    """Check the labels of n points that are to be made."""
    if (allowed := allowed_rows(backend, None, label)) is None:
        return None
    if (shape := allowed.label.shape) not in ((), (n,)):
        raise ValueError(f"label must be one class, or have shape ({n},); found {shape}")
    return allowed.label


def with_tilts(
    backend: Backend, v: Any, s: Any, log_ratio: Any, scores: bool
) -> tuple[Backend, Tilts, shapes.Shape]:
    """Give a backend that holds the tilts' log ratios, the tilts in a row, and their shape."""
    v, rows = by_name(backend.labels, "v", v, rest=0), np.array(0)
    if log_ratio is not None:
        read = _named_ratios if is_dict(log_ratio) else log_ratios
        log_ratio = read(backend, "log_ratio", log_ratio)
        rows = np.arange(math.prod(log_ratio.shape[:-1])).reshape(log_ratio.shape[:-1])
    v, s = shapes.tilts(v, s, backend.labels.event, rows.shape)
    tilts = Tilts(v.reshape(-1, backend.d), s.ravel())
    if log_ratio is None:
        return backend, tilts, s.shape
    backend = backend.rows("log_ratio").with_ratios(log_ratio.reshape(-1, backend.count), scores)
    return backend, tilts._replace(ratios=np.broadcast_to(rows, s.shape).ravel()), s.shape


def observation(backend: Backend, y: Any, noise: Any, mask: Any, matrix: Any) -> Observation:
    """Take the arguments of ``observe``. Labels on ``y`` stand for a mask."""
    labels = backend.labels
    if matrix is None:
        y, given, _ = align("y", y, labels, columns=True, rest=np.nan)
        if given is not None and labels.names and mask is None:
            mask = np.isin(labels.names, given).reshape(labels.event)
        noise = by_name(labels, "noise", noise, np.nan)
        if mask is not (ordered := by_name(labels, "mask", mask, False)):
            mask = np.asarray(ordered) != 0
        check_units(backend, "y", as_real("y", y))
    else:
        y, noise = readings(y, noise, matrix)
    return check_observation(y, noise, mask, by_name(labels, "matrix", matrix, 0), labels.event)


def with_quantities(backend: Backend, of: Any) -> tuple[Backend, Names]:
    """Give a backend that has the quantities too, and a name for each."""
    rows = backend.rows("of")
    values, names = (
        _named_quantities(backend, of) if is_dict(of) else _quantities(backend, "of", of)
    )
    unnamed = (f"of[{j}]" for j in range(math.prod(values.shape[1:])))
    return rows.with_quantities(values), names or tuple(unnamed)


def _quantities(backend: Backend, name: str, of: Any) -> tuple[Any, Names | None]:
    values, names, _ = align(name, of, Labels((), rows=backend.labels.rows), rows=0, columns=True)
    return backend.rows("of").as_array(name, values), names


def _named_quantities(backend: Backend, of: Mapping[Any, Any]) -> tuple[Any, Names | None]:
    """Put a dict's entries side by side. One with more axes has a name for each element."""
    if not of:
        raise ValueError("of is an empty dict, so there is nothing to describe")
    columns: list[Any] = []
    names: list[str] = []
    for key, entry in of.items():
        named = is_a(entry, "xarray", "DataArray")
        values, own = _quantities(backend, f"of[{key!r}]", entry.rename(key) if named else entry)
        if values.shape[:1] != (backend.count,):
            raise ValueError(
                f"of[{key!r}] must have a row for each of the {backend.count} samples; "
                f"found shape {values.shape}"
            )
        if values.ndim == 1:
            own = (str(key),)
        elif not (named and own):
            places = own or (",".join(map(str, at)) for at in np.ndindex(values.shape[1:]))
            own = tuple(f"{key}[{place}]" for place in places)
        columns.append(values.reshape(backend.count, -1))
        names += own
    return np.concatenate(columns, axis=1), check_names(names, (len(names),))


def _named_ratios(backend: Backend, name: str, log_ratio: Mapping[Any, Any]) -> Any:
    """Stack a dict's entries. A number, such as 0, stands for the same at every sample."""
    rows, each = backend.rows(name), []
    if not log_ratio:
        raise ValueError(f"{name} is an empty dict, so there are no tilts")
    for key, entry in log_ratio.items():
        own = f"{name}[{key!r}]"
        values = rows.as_array(own, align(own, entry, backend.labels, rows=-1).values)
        if values.ndim:
            check_one_each(own, values.shape, backend.count or 0)
        each.append(np.broadcast_to(values, (backend.count or 0,)))
    return np.stack(each)


def log_ratios(backend: Backend, name: str, log_ratio: Any) -> Any:
    """Give an array (N,), with any axes for tilts in front."""
    rows, count = backend.rows(name), backend.count
    log_ratio = rows.as_array(
        "log_ratio", align("log_ratio", log_ratio, backend.labels, rows=-1)[0]
    )
    if log_ratio.shape[-1:] != (count,):
        by_chain = math.prod(log_ratio.shape[-2:]) == count
        hint = f". Join chain and draw with .reshape(-1, {count})" * by_chain
        raise ValueError(
            f"log_ratio must have shape ({count},), one for each sample, or tilts + ({count},); "
            f"found {log_ratio.shape}{hint}"
        )
    return log_ratio
