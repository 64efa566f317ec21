"""Runs a function on objects that stay on Dask workers, and merges the results."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from distributed import Client, Future, get_worker, wait

from ..local import LocalSums

# Results merged by one task. Two levels then serve 64 workers.
_FAN_IN = 8
# How long to wait for a result before checking that its workers still exist.
_PATIENCE_SECONDS = 1.0

_turns: dict[str, threading.Lock] = {}

Call = Callable[[LocalSums, int], Any]
Combine = Callable[[list[Any]], Any]


def gather_in_order(client: Client, futures: list[Future]) -> list[Any]:
    """Give the results, or raise the error of the first that failed, as one machine would."""
    with client.as_current():
        wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return client.gather(futures)


def map_reduce(client: Client, shards: list[Future], call: Call, combine: Combine) -> Any:
    """Give ``combine([call(shard, number), ...])``, computed where the shards are.

    Tasks are pinned, or an idle worker would steal one and copy its samples. A task pinned to a
    lost worker would wait for ever, so then the call starts again, on the rebuilt shards.
    """
    while True:
        holders = client.who_has(shards)
        if not all(holders.get(shard.key) for shard in shards):
            gather_in_order(client, client.map(type, shards, pure=False))
            continue
        by_worker = defaultdict(list)
        for number, shard in enumerate(shards):
            by_worker[min(holders[shard.key])].append((shard, number))
        parts = [
            client.submit(_call_here, call, combine, held, workers=[worker], pure=False)
            for worker, held in by_worker.items()
        ]
        while len(parts) > 1:
            groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
            parts = [client.submit(combine, group, pure=False) for group in groups]
        while True:
            try:
                return parts[0].result(timeout=_PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                if not by_worker.keys() <= client.nthreads().keys():
                    break


def _call_here(call: Call, combine: Combine, held: list[tuple[LocalSums, int]]) -> Any:
    worker = get_worker()
    # One call at a time uses all the worker's threads, so two at once cannot use more.
    with _turns.setdefault(worker.address, threading.Lock()):
        merged: list[Any] = []
        for shard, number in held:
            shard.threads = worker.state.nthreads
            merged = [combine([*merged, call(shard, number)])]
        return merged[0]
