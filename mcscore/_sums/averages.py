"""Makes room for averages, and merges those over separate samples."""

from collections.abc import Sequence

import numpy as np

from .._kernels.score.heap import TIE
from .._kernels.score.records import Averages
from .._runtime.types import Array

_LOWEST = np.finfo(np.float64).min


def empty_averages(count: int, k: int, top: int = 0) -> Averages:
    """Make room for averages of k values, and the ``top`` largest weights of each."""
    totals = np.empty(count), np.empty(count), np.empty((count, k)), np.zeros(count)
    return Averages(*totals, np.empty((count, top)), np.empty((count, top), np.int64))


def no_weight(count: int, k: int, top: int) -> Averages:
    """Give the averages over no samples, which change nothing in a `merge`."""
    totals = np.full(count, -np.inf), np.ones(count), np.zeros((count, k)), np.zeros(count)
    return Averages(*totals, np.full((count, top), -np.inf), np.full((count, top), -1))


def put(out: Averages, where: Array | slice, found: Averages) -> None:
    """Write some averages among others."""
    for field, values in zip(out, found, strict=True):
        field[where] = values


def reshape(averages: Averages, batch: tuple[int, ...]) -> Averages:
    """Give a flat batch of averages another shape."""
    return Averages(*(field.reshape(batch + field.shape[1:]) for field in averages))


def stack(parts: Sequence[Averages]) -> Averages:
    """Stack averages on a new first axis."""
    return Averages(*map(np.array, zip(*parts, strict=True)))


def merge(parts: Averages) -> Averages:
    """Merge averages over disjoint samples, stacked on the first axis. Some may have no weight."""
    if len(parts.ess) == 1:
        return Averages(*(field[0] for field in parts))
    peak = parts.log_total.max(axis=0)
    with np.errstate(over="ignore"):
        logs = np.maximum(parts.log_total, _LOWEST) - np.maximum(peak, _LOWEST)
    shares = np.exp(logs)
    total = shares.sum(axis=0)
    shares /= total
    log_total = np.log(total)
    entropy = log_total + (shares * (parts.entropy - np.maximum(logs, -1e3))).sum(axis=0)
    top_logs, top_rows = parts.top_logs[0], parts.top_rows[0]
    if top := top_logs.shape[-1]:
        logs, rows = (np.concatenate(field, axis=-1) for field in (parts.top_logs, parts.top_rows))
        top_logs, top_rows = ranked(logs, rows, top)
    ess = 1 / (shares**2 / parts.ess).sum(axis=0)
    mean = np.einsum("p...,p...k->...k", shares, parts.mean)
    return Averages(peak + log_total, ess, mean, entropy, top_logs, top_rows)


def ranked(logs: Array, rows: Array, top: int) -> tuple[Array, Array]:
    """Keep the ``top`` largest on the last axis, in descending order. Earlier rows win ties."""
    order = np.argsort(-logs)
    logs, rows = np.take_along_axis(logs, order, -1), np.take_along_axis(rows, order, -1)
    before = np.concatenate([logs[..., :1], logs[..., :-1]], axis=-1)
    places = np.cumsum(logs < before - TIE * np.abs(before), axis=-1)
    return logs[..., :top], np.take_along_axis(rows, np.lexsort((rows, places))[..., :top], -1)


def shares_of(logs: Array) -> Array:
    """Turn log weights into probabilities."""
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def keep_largest(values: Array, count: int) -> Array:
    """Keep the ``count`` largest along the last axis, in no order."""
    if values.shape[-1] <= count:
        return values
    return np.partition(values, -count, axis=-1)[..., -count:]
