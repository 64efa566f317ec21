"""How a cluster's shards are made from Dask arrays. It is the one record of their weights."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future

from ..._kernels.score.records import Exponents
from ..._runtime.types import Array
from ..local import LocalSums
from ..protocol import Settings

# A method of `LocalSums`, and its argument: an array that is cut as the samples are, or else one
# for all blocks.
Step = tuple[Callable[[LocalSums, Any], LocalSums], Any]


class Recipe(NamedTuple):
    """A block's shard is ``build(first_row, *blocks)`` after each step, or None with no weight."""

    build: Callable[..., LocalSums | None]
    settings: Settings
    units: tuple[float, float]  # the samples' scale and shift
    arrays: list[Any]  # the samples, then others that are cut as they are, or Nones
    steps: tuple[Step, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        """The rows in each block."""
        return self.arrays[0].chunks[0]

    def start(self, client: Client) -> list[Future]:
        """Build each block, before any steps."""
        return map_blocks(client, self.sizes, partial(_prepared, self.build), *self.arrays)

    def follow(self, client: Client, shards: list[Future], step: Step) -> list[Future]:
        """Take one step from shards that are built."""
        return map_blocks(client, self.sizes, partial(_follow, step[0]), shards, step[1])

    def exponents(self, query: Exponents) -> da.Array:
        """Give log w + ℓ(x) at every row, lazily and from the source, so that it needs no shard."""
        given = [*self.arrays, *(argument for _, argument in self.steps)]
        pairs = [
            (a, (0, *range(1000 * i + 1, 1000 * i + a.ndim)) if isinstance(a, da.Array) else None)
            for i, a in enumerate(given)
        ]
        task = partial(_exponents, self.build, [method for method, _ in self.steps], query)
        return da.blockwise(
            task, (0,), *sum(pairs, ()), dtype=float, concatenate=True, meta=np.empty(0)
        )


def with_known_sizes(array: Any, client: Client) -> da.Array:
    """Give a Dask array whose rows are counted, as those of a filter or a DataFrame are not."""
    array = da.asarray(array)
    if not np.isnan(array.shape).any():
        return array
    with client.as_current():
        return array.copy().compute_chunk_sizes()


def cut_like(array: da.Array, sizes: tuple[int, ...]) -> da.Array:
    """Cut an array with a row for each sample as the samples are."""
    return array.rechunk((sizes, *array.shape[1:]))


def map_blocks(
    client: Client, sizes: tuple[int, ...], function: Callable[..., Any], *arguments: Any
) -> list[Future]:
    """Start ``function(first_row, *blocks)`` for each block of arrays, lists or constants."""
    columns = [
        a.to_delayed().ravel()
        if isinstance(a, da.Array)
        else (a if isinstance(a, list) else [a] * len(sizes))
        for a in arguments
    ]
    firsts = np.cumsum([0, *sizes[:-1]]).tolist()
    # Fresh keys, so that closing one estimator cannot free another's shards.
    name = f"mcscore-{uuid.uuid4().hex}"
    tasks = [
        dask.delayed(function)(first, *blocks, dask_key_name=(name, number))
        for number, (first, *blocks) in enumerate(zip(firsts, *columns, strict=True))
    ]
    return client.compute(tasks)


def _prepared(build: Callable[..., LocalSums | None], *arguments: Any) -> LocalSums | None:
    return (sums := build(*arguments)) and sums.prepare()


def _follow(method: Callable[..., LocalSums], _: int, sums: Any, given: Any) -> LocalSums | None:
    return sums and method(sums, given)


def _exponents(
    build: Callable[..., Any], methods: list[Any], query: Exponents, *given: Any
) -> Array:
    count, split = len(given[0]), len(given) - len(methods)
    if (sums := build(0, *given[:split])) is None:
        return np.full(count, -np.inf)
    for method, argument in zip(methods, given[split:], strict=True):
        sums = method(sums, argument)
    return sums.exponents_at(Exponents(*map(np.array, query)), np.arange(count))
