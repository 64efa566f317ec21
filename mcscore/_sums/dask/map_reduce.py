"""Runs a function on objects that stay on Dask workers, and merges the results."""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker, get_worker, wait

from ..._runtime.threads import even_slices
from ..local import LocalSums

# Results merged by one task. Two levels then serve 64 workers.
_FAN_IN = 8
# Dask loads all of a task's shards at once, so none gets more than this, unless in one shard.
# Small shards still share a task, whose overhead would otherwise outweigh their work.
_TASK_BYTES = 2**26
# How long to wait for a result before checking that its workers still exist.
_PATIENCE_SECONDS = 1.0

_turns: dict[str, threading.Lock] = {}

Call = Callable[[LocalSums], Any]
Combine = Callable[[list[Any]], Any]


class Remote(NamedTuple):
    """A `LocalSums` on a worker."""

    future: Future
    nbytes: int


def gather_in_order(client: Client, futures: list[Future]) -> list[Any]:
    """Give the results, or raise the error of the first that failed, as one machine would."""
    with client.as_current():
        wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return client.gather(futures)


def map_reduce(client: Client, shards: list[Remote], call: Call, combine: Combine) -> Any:
    """Give ``combine([call(shard), ...])``, computed where the shards are.

    Tasks are pinned, or an idle worker would steal one and copy its samples. A task pinned to a
    lost worker would wait for ever, so then the call starts again, on the rebuilt shards.
    """
    losses: Counter[int] = Counter()
    while True:
        by_worker = _locate(client, [shard.future for shard in shards])
        parts = [
            _submit_in_turn(client, worker, _runs(shards, numbers), call, combine)
            for worker, numbers in by_worker.items()
        ]
        while len(parts) > 1:
            groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
            parts = [client.submit(combine, group, pure=False) for group in groups]
        lost: set[str] = set()
        while not lost:
            try:
                return parts[0].result(timeout=_PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                lost = by_worker.keys() - client.nthreads().keys()
        # Each start has new tasks, so the scheduler cannot count their failures itself.
        allowed = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.allowed_failures)
        for worker in lost:
            losses.update(by_worker[worker])
            if max(losses.values()) > allowed:
                raise KilledWorker(parts[0].key, SimpleNamespace(address=worker), allowed)


def _locate(client: Client, futures: list[Future]) -> dict[str, list[int]]:
    """Give the numbers of the shards on each worker, once any that were lost are rebuilt."""
    holders = client.who_has(futures)
    while not all(holders.get(future.key) for future in futures):
        gather_in_order(client, client.map(type, futures, pure=False))
        holders = client.who_has(futures)
    by_worker = defaultdict(list)
    for number, future in enumerate(futures):
        by_worker[min(holders[future.key])].append(number)
    return by_worker


def _runs(shards: list[Remote], numbers: list[int]) -> list[list[Future]]:
    """Cut one worker's shards into those of each task."""
    most = _TASK_BYTES // max(shards[number].nbytes for number in numbers)
    held = [shards[number].future for number in numbers]
    return [held[run] for run in even_slices(len(held), most)]


def _submit_in_turn(
    client: Client, worker: str, runs: list[list[Future]], call: Call, combine: Combine
) -> Future:
    """Make each task wait for the one before, so that the other shards can stay on disk."""
    merged: list[Future] = []
    for held in runs:
        task = client.submit(_call_here, call, combine, held, merged, workers=[worker], pure=False)
        merged = [task]
    return merged[0]


def _call_here(call: Call, combine: Combine, held: list[LocalSums], merged: list[Any]) -> Any:
    worker = get_worker()
    # One call at a time uses all the worker's threads, so two at once cannot use more.
    with _turns.setdefault(worker.address, threading.Lock()):
        for shard in held:
            merged = [combine([*merged, call(shard.changed(threads=worker.state.nthreads))])]
        return merged[0]
