"""Runs kernels over ranges on Python threads.

Numba's own thread pools abort when two threads call at once, or die after ``fork``.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Threads start on demand, so this only caps how many can ever exist.
_MOST_THREADS = 1024
# A task shorter than this costs more to hand over than to do.
SHORTEST_TASK_NS = 2e5
# Ctrl-C is noticed between tasks.
LONGEST_TASK_NS = 1e8
# Enough tasks that a thread which falls behind does not hold up the call.
_TASKS_PER_THREAD = 8

_pool = ThreadPoolExecutor(_MOST_THREADS, "mcscore")


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MOST_THREADS, "mcscore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)  # a child inherits no threads


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run(
    task: Callable[[int, int], object], count: int, item_ns: float, threads: int | None = None
) -> None:
    """Call ``task(start, stop)`` on ranges that cover ``range(count)``.

    ``item_ns`` is the rough cost of one item. The ranges depend on ``threads``, so an
    item's result must not depend on the range that it falls in.
    """
    threads = threads or usable_cores()
    work_ns = count * item_ns
    if count == 1 or work_ns < 2 * SHORTEST_TASK_NS:
        task(0, count)
        return
    task_ns = min(max(work_ns / (threads * _TASKS_PER_THREAD), SHORTEST_TASK_NS), LONGEST_TASK_NS)
    size = max(1, int(task_ns / item_ns))
    starts = deque(range(0, count, size))

    def work() -> None:
        try:
            while (start := _take(starts)) is not None:
                task(start, min(start + size, count))
        finally:
            starts.clear()  # after an error or Ctrl-C, the other threads stop too

    task(0, 0)  # compiles in the calling thread, where Ctrl-C can reach it
    helpers = []
    with contextlib.suppress(RuntimeError):  # no new threads, as at interpreter exit
        for _ in range(min(threads, len(starts)) - 1):
            helpers.append(_pool.submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def _take(starts: deque[int]) -> int | None:
    try:
        return starts.popleft()
    except IndexError:
        return None
