"""Lines up a call's queries, and works through them in batches that bound its memory."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.memo import Memo
from .._runtime.progress import progress_bar
from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.allowed import Allowed
from .._tilts.summary import batch_numbers
from .._tilts.tilts import Tilts
from .._validation import shapes
from .._validation.checks import as_real, check_finite, check_result_size
from . import inputs
from .backend import ERROR_FIELDS, Backend, Fields, Queries, Wanted

# Queries that give every thread several blocks, and how far wide ones may overrun the budget.
_BUSY_QUERIES, _OVERRUN = 528, 32
# Tilts in a sweep share each point's exponentials, and their sums should fit the second cache.
_FEWEST_TILTS, _MOST_TILTS, _TILT_NUMBERS = 8, 128, 4096
# Points share each tilt's exponentials in turn. A sweep has few working arrays, so larger ones.
_FEWEST_POINTS, _SWEEP_OVERRUN = 288, 16
# A line has no tilts' exponentials to share, so it takes many tilts and can do with few points.
_SHORTEST_LINE, _LINE_POINTS, _LINE_OVERRUN = 32, 48, 32
# The numbers that a tilt and a point have besides their means, such as the ESS.
_OTHER_NUMBERS = 6
# Points that leave no lane idle.
_BLOCK = 24


class _Group(NamedTuple):
    """Tilts that are swept together."""

    numbers: Array
    longest: int  # the most queries that go with them at once
    line: Memo | None  # as `Backend.prepare_sweep` takes it


class _Results:
    """Arrays for the named fields, filled in flattened form."""

    def __init__(self, fields: Wanted, batch: tuple[int, ...], dtype: np.dtype) -> None:
        check_result_size(batch, sum(map(math.prod, fields.values())), dtype.itemsize)
        self._arrays = {
            name: np.empty(batch + tail, np.int64 if name == "top_rows" else dtype)
            for name, tail in fields.items()
        }

    def fill(self, flat_batch: tuple[int, ...], where: Any, found: Fields) -> None:
        """Write the fields of part of the batch, as if the batch had the shape ``flat_batch``."""
        with np.errstate(over="ignore"):  # a float32 score may be infinite
            for name, array in self._arrays.items():
                values = found[name]
                array.reshape(flat_batch + values.shape[len(flat_batch) :])[where] = values

    def fields(self) -> Fields:
        """Give the arrays, or scalars for those with no axes."""
        return {name: array[()] for name, array in self._arrays.items()}


def shaped(backend: Backend, *names: str) -> Wanted:
    """Give fields their shapes, where the event's settles those."""
    tails = dict.fromkeys(["denoised", "score", "variance", *ERROR_FIELDS], backend.labels.event)
    tails["covariance"] = backend.d, backend.d
    return {name: tails.get(name, ()) for name in names}


def answer(
    backend: Backend, u: Any, sigma: Any, alpha: Any, allowed: Allowed | None, fields: Wanted
) -> Fields:
    """Give some fields of an `Estimate`."""
    event, u = backend.labels.event, as_real("u", u)
    inputs.check_units(backend, "u", u)
    if allowed is None and (found := backend.at_once(u, sigma, alpha, fields)):
        return found
    batch = shapes.batch_shape("u", u.shape, event, backend.count)
    sigma, alpha = shapes.noise_levels(sigma, alpha, u.shape, len(event))
    each = {"sigma": sigma, "alpha": alpha} | (allowed._asdict() if allowed else {})
    if any(array.ndim for array in each.values()):
        named = {name: array.shape for name, array in each.items()}
        batch = shapes.broadcast_shapes(**{"u's batch": batch}, **named)
    size = math.prod(batch)
    out = _Results(fields, batch, backend.dtype)
    check_finite("u", u)
    width = backend.width(sigma, fields) + math.prod(fields.get("top_rows", (0,)))
    if u.shape != batch + event:
        u = np.broadcast_to(u, batch + event)
    u = u.reshape(size, backend.d)
    flat = [a if a.ndim == 0 else np.broadcast_to(a, batch).ravel() for a in each.values()]
    with backend.calling():
        for part in _parts(backend, size, width):
            points = np.ascontiguousarray(u[part], np.float64)
            sigma, alpha, *limits = (a[part] if a.ndim else np.full(len(points), a) for a in flat)
            queries = Queries(points, sigma, alpha, allowed and Allowed(*limits))
            out.fill((size,), part, backend.estimate(queries, fields) | {"sigma": queries.sigma})
    return out.fields()


def field(
    backend: Backend, name: str, u: Any, sigma: Any, alpha: Any, exclude: Any, label: Any = None
) -> Array:
    """Give one field, from a public method's arguments."""
    u, allowed = (
        inputs.by_name(backend.labels, "u", u),
        inputs.allowed_rows(backend, exclude, label),
    )
    return answer(backend, u, sigma, alpha, allowed, shaped(backend, name))[name]


def jacobian_product(
    backend: Backend,
    field: str,
    queries: Queries,
    denoised: Array,
    vectors: Array,
    transposed: bool,
) -> Array:
    """Multiply vectors (M, d) by a field's Jacobian in u, at queries that have been answered."""
    out = np.empty(vectors.shape)
    with backend.calling():
        for part in _parts(backend, len(out), backend.width(queries.sigma, ["derivative"])):
            some = np.arange(part.start, part.stop)  # which copies, as kernels need
            with np.errstate(all="ignore"):  # loss scaling passes infinite vectors on purpose
                found = backend.derivative(
                    queries.select(some), denoised[some], vectors[some], transposed
                )
            out[part] = found[field]
    return out


def _parts(backend: Backend, size: int, width: int) -> Iterable[slice]:
    budget = batch_numbers(backend.distribution)
    return even_slices(size, max(budget // width, min(_BUSY_QUERIES, _OVERRUN * budget // width)))


def sweep(
    backend: Backend,
    points: Any,
    sigmas: Any,
    alpha: Any,
    tilts: Tilts,
    tilt_shape: shapes.Shape,
    fields: Wanted,
    progress: bool,
) -> tuple[Fields, Array]:
    """Give some fields of an `Estimate` with batch tilts + (S,) + batch, and each tilt's ESS."""
    event, points = backend.labels.event, as_real("points", points)
    inputs.check_units(backend, "points", points)
    batch = shapes.batch_shape("points", points.shape, event, backend.count) or (1,)
    sigma, alpha = map(np.atleast_1d, np.broadcast_arrays(*shapes.noise_levels(sigmas, alpha)))
    if sigma.ndim > 1:
        raise ValueError(
            f"sigmas and alpha must be scalars or have shape (S,); found {sigma.shape}"
        )
    size, count = math.prod(batch), len(tilts.s)
    shape, flat = (*tilt_shape, len(sigma), *batch), (count, len(sigma) * size)
    out = _Results(fields, shape, backend.dtype)
    points = check_finite("points", points).reshape(size, backend.d)
    with np.errstate(divide="ignore", over="ignore"):
        noise = (sigma / alpha).max(initial=0)
    groups = _groups(backend, tilts, flat[1], noise, backend.width(sigma, fields))
    tilt_ess = np.empty(count)

    def write(group: Array, queries: slice, some: slice, found: Fields) -> None:
        out.fill(flat, (group[some], queries), found)

    with backend.calling(), progress_bar(progress, "Sweeping", math.prod(shape)) as advance:
        for some, longest, line in groups:
            tilt_ess[some], evaluate = backend.prepare_sweep(tilts.select(some), line)
            for part in _in_blocks(flat[1], longest):
                level, point = np.divmod(np.arange(part.start, part.stop), size)
                queries = Queries(points[point].astype(float), sigma[level], alpha[level])
                evaluate(queries, fields, partial(write, some, part))
                advance(len(some) * len(point))
    with np.errstate(over="ignore"):
        sigma = sigma.astype(backend.dtype).reshape(-1, *(1,) * len(batch))
    return out.fields() | {"sigma": np.broadcast_to(sigma, shape)}, tilt_ess


def _groups(backend: Backend, tilts: Tilts, size: int, noise: float, width: int) -> list[_Group]:
    """Cut up a sweep of ``size`` queries."""
    count, budget = len(tilts.s), batch_numbers(backend.distribution)
    together = min(max(_TILT_NUMBERS // width, _FEWEST_TILTS), _MOST_TILTS, max(count, 1))
    memo = Memo()
    lines = backend.lines(tilts, size, noise, together, memo)
    entries = _LINE_OVERRUN * budget // (width + _OTHER_NUMBERS)
    longest_line = max(entries // (2 * _LINE_POINTS), _SHORTEST_LINE)
    pieces = [line[part] for line in lines for part in even_slices(len(line), longest_line)]
    rest = np.delete(np.arange(count), np.concatenate(lines) if lines else [])
    longest = max(_SWEEP_OVERRUN * budget // (together * width), _FEWEST_POINTS)
    groups = [_Group(some, max(entries // len(some), _LINE_POINTS), memo) for some in pieces]
    return groups + [_Group(rest[part], longest, None) for part in even_slices(len(rest), together)]


def _in_blocks(size: int, longest: int) -> list[slice]:
    parts = even_slices(math.ceil(size / _BLOCK), math.ceil(longest / _BLOCK))
    return [slice(part.start * _BLOCK, min(part.stop * _BLOCK, size)) for part in parts]
