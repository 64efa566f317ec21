"""Sums over samples that are spread over a Dask cluster."""

import copy
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future, get_client

from ..._kernels.score.records import Averages, Exponents
from ..._runtime.types import Array
from ..._validation.checks import as_real, check_quantities_shape
from ..allowed import Allowed
from ..averages import merge, shares_of, stack
from ..bulk import bulk_box, center_and_spread
from ..local import LocalSums, check_some_left
from ..protocol import EXACT, Request, Result, Total
from ..store import Shard
from .map_reduce import Call, Combine, Remote, gather_in_order, map_reduce
from .recipe import Recipe, Step, cut_like, with_known_sizes


def current_client() -> Client:
    """Give Dask's current client."""
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "there is no Dask client; start a distributed.Client, or pass client="
        ) from None


class ShardedSums:
    """Implements `Sums` by merging those of each block."""

    threads: int | None = None
    batch_numbers = 2**17  # each batch is a round trip through the scheduler

    def __init__(
        self,
        recipe: Recipe,
        client: Client | None = None,
        futures: list[Future] | None = None,
        root: "ShardedSums | None" = None,
    ) -> None:
        """Start a recipe with no steps, or else take the ``futures`` that came from ``root``."""
        self.recipe, self.client, self._root = recipe, client or current_client(), root
        self._futures = futures = futures or recipe.start(self.client)
        self._derived: weakref.WeakSet[ShardedSums] = weakref.WeakSet()
        if root:
            root._derived.add(self)
        try:
            facts = gather_in_order(self.client, self.client.map(_describe, futures))
        except BaseException:
            self.close()  # or the traceback would keep the good blocks alive
            raise
        kept = [(future, *fact) for future, fact in zip(futures, facts, strict=True) if fact]
        self._shards = [Remote(future, nbytes) for future, nbytes, *_ in kept]
        _, _, counts, boxes, centers, spreads = zip(*kept, strict=True)
        self.count, self.shards, self.settings = sum(counts), len(kept), recipe.settings
        self.box = np.array([np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1))])
        center, between = center_and_spread(np.array(centers), lone_values=True)
        self.bulk = bulk_box(self.box, center, max(between.max(), np.median(spreads)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the recipe, to be built again on the receiver's current client."""
        if self._root is None:
            return ShardedSums, (self.recipe,)
        return ShardedSums._after, (self._root, *self.recipe.steps)

    def close(self) -> None:
        """Free the shards, and so any that were derived from them."""
        for sums in [self, *self._derived]:
            futures, sums._futures, sums._shards = sums._futures, [], []
            # `Client.cancel` can fail in the scheduler, and take the client's connection with it.
            for future in futures:
                future.release()

    def _check_open(self) -> None:
        if not (self._root or self)._shards:
            raise ValueError("this ShardedEstimator is closed")

    def _gather(self, call: Call, combine: Combine) -> Any:
        self._check_open()
        return map_reduce(self.client, self._shards, call, combine)

    def reduce(
        self, call: Callable[[Shard], Result], combine: Callable[[list[Result]], Result]
    ) -> Result:
        return self._gather(partial(_on_shard, call), combine)

    def average(self, queries: Exponents, request: Request) -> Averages:
        return self._gather(partial(_ask, LocalSums.average, (queries, request)), _merge)

    def sweep(self, points: Exponents, tilts: Exponents, request: Request) -> Averages:
        return self._gather(partial(_ask, LocalSums.sweep, (points, tilts, request)), _merge)

    def at_once(self, size: int, total: Total) -> None:
        return None

    def unweighted_average(self, queries: Exponents, request: Request) -> Averages:
        return self._gather(partial(_ask, LocalSums.unweighted_average, (queries, request)), _merge)

    def totals_left_out(self, query: Exponents, allowed: Allowed) -> Array:
        ask = partial(_ask, LocalSums.totals_left_out, (query, allowed))
        return self._gather(ask, np.logaddexp.reduce)

    def log_weights(self, query: Exponents) -> da.Array:
        return self.recipe.exponents(query) - self.average(query, EXACT).log_total[0]

    def nearest(self, queries: Exponents, allowed: Allowed | None) -> tuple[Array, Array]:
        return self._gather(partial(_ask, LocalSums.nearest, (queries, allowed)), _nearest)

    def draw(self, query: Exponents, n: int, rng: np.random.Generator) -> Array:
        logs = self._gather(partial(_log_total, query), _join)
        counts = dict(zip(logs, rng.multinomial(n, shares_of(_stacked(logs))), strict=True))
        draw = partial(_draw, query, counts, int(rng.integers(2**63)))
        return rng.permutation(_stacked(self._gather(draw, _join)))

    def as_array(self, name: str, value: Any) -> da.Array:
        lazy = dask.is_dask_collection(value)
        return with_known_sizes(value if lazy else as_real(name, value), self.client)

    def with_quantities(self, quantities: da.Array) -> "ShardedSums":
        check_quantities_shape(quantities.shape, sum(self.recipe.sizes))
        return self._after((LocalSums.with_quantities, quantities))

    def with_coordinates(self, kept: Array) -> "ShardedSums":
        return self._after((LocalSums.with_coordinates, kept))

    def with_ratios(self, by_row: da.Array) -> "ShardedSums":
        return self._after((LocalSums.with_ratios, by_row))

    def reweighted(self, change: Any) -> "ShardedSums":
        changed = self._after((LocalSums.with_change, change))
        top = check_some_left(changed._gather(_heaviest, max))
        return changed._after((LocalSums.lowered, top))

    def _after(self, *steps: Step) -> "ShardedSums":
        """Make new shards from these."""
        self._check_open()
        recipe, futures = self.recipe, self._futures
        for method, given in steps:
            step = method, cut_like(given, recipe.sizes) if isinstance(given, da.Array) else given
            futures = recipe.follow(self.client, futures, step)
            recipe = recipe._replace(steps=(*recipe.steps, step))
        return ShardedSums(recipe, self.client, futures, self._root or self)


def _describe(sums: LocalSums | None) -> tuple[int, int, Array, Array, float] | None:
    if sums is None:
        return None
    store = sums.store
    return sys.getsizeof(sums), store.count, store.box, store.center[: store.d], store.spread


def _on_shard(call: Callable[[Shard], Result], sums: LocalSums) -> Result:
    return call(sums.shard)


def _heaviest(sums: LocalSums) -> float:
    return sums.shard.weights.heaviest


def _ask(method: Callable[..., Result], arguments: tuple[Any, ...], sums: LocalSums) -> Result:
    # Arrays arrive read-only, and each kernel would be compiled again for that.
    return method(sums, *copy.deepcopy(arguments))


def _log_total(query: Exponents, sums: LocalSums) -> dict[int, Array]:
    return {sums.store.first_row: _ask(LocalSums.average, (query, EXACT), sums).log_total}


def _draw(query: Exponents, counts: dict[int, int], seed: int, sums: LocalSums) -> dict[int, Array]:
    first = sums.store.first_row
    rng = np.random.default_rng([seed, first])
    return {first: _ask(LocalSums.draw, (query, counts[first], rng), sums)}


def _merge(parts: list[Averages]) -> Averages:
    return merge(stack(parts))


def _nearest(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    closeness, samples = map(np.array, zip(*parts, strict=True))
    best = closeness.argmax(axis=0), np.arange(closeness.shape[1])
    return closeness[best], samples[best]


def _join(parts: list[dict[int, Array]]) -> dict[int, Array]:
    """Join arrays that are keyed by their shards' first rows, in that order."""
    return dict(sorted(pair for part in parts for pair in part.items()))


def _stacked(arrays: dict[int, Array]) -> Array:
    return np.concatenate(list(arrays.values()))
