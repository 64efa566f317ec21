"""Takes one query at a time through every sample, in float64."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._kernels.score.records import Averages, Exponents, Statistic
from ..._kernels.score.scan.sums import (
    Columns,
    column_exponents,
    column_sums,
    row_exponents,
    row_sums,
)
from ..._kernels.score.tally import TALLY_WIDTH
from ..._kernels.summary.errors import column_powers, exponentiate, row_powers
from ..._runtime.memory import aligned_zeros
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..averages import shares_of
from ..protocol import Request, Settings
from ..store import BATCH_NUMBERS, SampleStore, Weights
from .route import NOTHING, Route
from .tasks import count_segments, run_segments

# A multiple of every vector width; long enough to hide the sum across lanes that ends a tile.
_TILE = 384
# A segment that fits the second cache, and the room for all the segments' results.
_CACHED_BYTES, _PARTIAL_NUMBERS = 2**18, 2**18
# Wide samples whose exponents are found between two chances of an interrupt.
_WIDE_BATCH_NUMBERS = 2**25
# Second moments may be far smaller than rounding in the first, so they drop almost nothing.
_DEEP_CUTOFF = 500.0
_NO_PAIRS, _NO_DIRECTIONS = np.empty((0, 2), np.int64), np.empty((0, 0))


def rounding_cutoff(store: SampleStore, settings: Settings) -> float:
    """Give the depth, in binary orders, below which all weights together are mere rounding."""
    # No sample is more than √N spreads from the mean.
    return 1.5 * math.log2(store.count) - math.log2(np.finfo(settings.dtype).eps)


def tolerable_cutoff(store: SampleStore, settings: Settings) -> float:
    """Give the depth below which all weights together move a mean by half the tolerance."""
    return max(math.log2(2 * store.count * spreads_across(store)) - math.log2(settings.rtol), 16.0)


def spreads_across(store: SampleStore) -> float:
    """Give the most that two samples can differ by, in standard deviations."""
    reach, most = float((store.box[1] - store.box[0]).max()), 2 * math.sqrt(store.count)
    return reach / store.spread if 0 < reach < most * store.spread else most


def usual_cutoff(store: SampleStore, settings: Settings) -> float:
    """Give the depth for a full sum. Dropping more pays only where it saves long products."""
    return (tolerable_cutoff if store.wide else rounding_cutoff)(store, settings)


def statistic_for(store: SampleStore, request: Request, cutoff: float) -> Statistic:
    """Put a request as the kernels take it."""
    centers, pairs, directions = store.samples.center[None], _NO_PAIRS, _NO_DIRECTIONS
    if request.centers is not None:
        centers = np.array(request.centers, order="C")
    if request.directions is not None:
        directions = np.array(request.directions, order="C")
    elif request.centers is not None:
        pairs = np.arange(store.k).repeat(2).reshape(-1, 2)
    exclude, groups = request.allowed.by_position(store)[:2] if request.allowed else (NOTHING,) * 2
    power = float(request.power)
    return Statistic(centers, pairs, power, cutoff, exclude, groups, request.entropy, directions)


def scan_ns(store: SampleStore, k: int) -> float:
    """Estimate one query with k values. It is timed out of cache, at d = 2 to 784."""
    return store.count * (0.8 + 0.15 * (store.d + k))


class Scan(Route):
    """It refuses nothing, and alone is exact."""

    name = "scan"

    def cost(self) -> float:
        return self.call.size * scan_ns(self.store, self.store.k)

    def run(self) -> tuple[Averages, Array]:
        store, request = self.store, self.request
        cutoff = _DEEP_CUTOFF if request.exact else usual_cutoff(store, self.settings)
        statistic = statistic_for(store, request, cutoff)
        if request.columns is None:
            return self._scan(statistic), NOTHING
        columns, pairs = np.array(request.columns), np.triu_indices(len(request.columns))
        if store.wide:  # whose kernel multiplies each value only with itself
            return self._scan(statistic)._replace(mean=self._scatter(columns, pairs)), NOTHING
        return self._scan(statistic._replace(pairs=columns[np.column_stack(pairs)])), NOTHING

    def _scan(self, statistic: Statistic) -> Averages:
        store, size, top = self.store, self.call.size, self.request.top
        k = len(statistic.pairs) or store.k
        query_ns = scan_ns(store, k)
        tiles = store.count if store.wide else math.ceil(store.count / _TILE)
        segments = count_segments(size, query_ns, tiles, size * k)
        if size > 1:  # queries take turns on a segment, which they find in cache if it is small
            cached = 8 * store.count * store.k // _CACHED_BYTES
            segments = max(segments, min(cached, _PARTIAL_NUMBERS // (size * (k + top)), tiles))
        if store.wide:
            kernel, room = partial(row_sums, store.samples, self.weights.logs), store.k
        else:
            numbered = bool(top or self.request.allowed)
            kernel, room = partial(column_sums, _columns(store, self.weights, numbered)), _TILE

        def task(out: Averages, start: int, stop: int) -> None:
            work = np.empty(TALLY_WIDTH), aligned_zeros((room,))
            kernel(statistic, self.queries, *work, out, segments, start, stop)

        shape = segments, size, k, top
        return run_segments(task, shape, segments * size, size * query_ns, self.threads)

    def _scatter(self, columns: Array, pairs: tuple[Array, ...]) -> Array:
        """Average the products of pairs of columns about the centres, by matrix products."""
        store, request, k = self.store, self.request, len(columns)
        assert request.centers is not None
        out = np.empty((self.call.size, len(pairs[0])))
        limits = request.allowed and request.allowed.by_position(store)
        for query, center in enumerate(request.centers):
            logs = np.concatenate(list(exponents(store, self.weights, self.queries, query)))
            if limits:
                limits.restrict(logs, query)
            with np.errstate(invalid="ignore"):
                roots = np.sqrt(shares_of(request.power * logs))
            positions, scatter = np.flatnonzero(roots > 1e-75), np.zeros((k, k))
            for part in even_slices(len(positions), max(BATCH_NUMBERS // store.k, k // 4)):
                gaps = store.values(positions[part])[:, columns] - center[columns]
                gaps *= roots[positions[part], None]
                scatter += gaps.T @ gaps
            out[query] = scatter[pairs]
        return out


def exponents(
    store: SampleStore, weights: Weights, queries: Exponents, query: int = 0
) -> Iterator[Array]:
    """Yield log w + ℓ(x) for one query, a batch of samples at a time."""
    if store.wide:
        for part in even_slices(store.count, min(_WIDE_BATCH_NUMBERS // store.k, BATCH_NUMBERS)):
            yield exponents_at(store, weights, queries, np.arange(part.start, part.stop), query)
        return
    columns = _columns(store, weights, numbered=False)
    for part in even_slices(len(columns.values), BATCH_NUMBERS // _TILE):
        out = np.empty((part.stop - part.start, _TILE))
        column_exponents(columns, queries, query, part.start, out)
        yield out.ravel()[: store.count - part.start * _TILE]


def exponents_at(
    store: SampleStore, weights: Weights, queries: Exponents, positions: Array, query: int = 0
) -> Array:
    """Give log w + ℓ(x) for one query at some samples."""
    out = np.empty(len(positions))
    row_exponents(store.samples, positions, queries, query, aligned_zeros((store.k,)), out)
    return out + weights.logs[positions]


def shares_from(logs: Array, log_total: float) -> Array:
    """Give a batch of `exponents` their shares of a total, filled up with zeros to whole tiles."""
    shares = np.full(len(logs) + -len(logs) % _TILE, -np.inf)
    shares[: len(logs)] = logs
    exponentiate(shares, log_total, shares)
    return shares


def power_unit(store: SampleStore) -> Array:
    """Give units in which the fourth powers of both the bulk and an outlier are in range."""
    return store.unit * np.sqrt(store.relative_spread)


def add_powers(store: SampleStore, start: int, shares: Array, mean: Array, out: Array) -> None:
    """Add the power sums (4, k) of a batch, given `shares_from` it and its first position."""
    if store.wide:
        row_powers(store.samples, start, shares, mean, power_unit(store), np.empty(store.k), out)
    else:
        values = _by_column(store)[start // _TILE :][: len(shares) // _TILE]
        column_powers(values, shares, mean, power_unit(store), out)


def by_column(store: SampleStore, tile: int, positions: Array | None = None) -> Array:
    """Lay narrow values out as (tiles, k, tile), in a given order, filled up with the last."""
    out = aligned_zeros((math.ceil(store.count / tile), store.k, tile))
    for part in even_slices(len(out), BATCH_NUMBERS // (tile * store.k)):
        rows = np.arange(part.start * tile, part.stop * tile)
        rows = rows if positions is None else positions[rows]
        values = store.samples.table.take(rows, axis=0, mode="clip")
        out[part] = values.reshape(-1, tile, store.k).swapaxes(1, 2)
    return out


def by_tile(logs: Array, tile: int) -> Array:
    """Lay log weights out as (tiles, tile), filled up with −inf."""
    return np.pad(logs, (0, -len(logs) % tile), constant_values=-np.inf).reshape(-1, tile)


def _by_column(store: SampleStore) -> Array:
    return store.layouts.once(Columns, lambda: by_column(store, _TILE))


def _columns(store: SampleStore, weights: Weights, numbered: bool) -> Columns:
    logs = weights.derived(by_tile, lambda logs: by_tile(logs, _TILE))
    positions = np.arange(logs.size * numbered).reshape(len(logs), _TILE * numbered)
    return Columns(_by_column(store), logs, positions)
