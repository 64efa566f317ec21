"""Cuts a sum over queries and samples into tasks."""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.records import Averages
from .._runtime.threads import LONGEST_TASK_NS, SHORTEST_TASK_NS, run, usable_cores
from .interface import merge

# With fewer blocks of queries than this, the samples are cut too, to give each core a task.
ENOUGH_TASKS = 16


def count_segments(blocks: int, block_ns: float, tiles: int, together: int = 1) -> int:
    """Choose how many ways to cut the samples. Rounding depends on it, so threads must not."""
    for_interrupts = math.ceil(block_ns * min(together, blocks) / LONGEST_TASK_NS)
    for_cores = min(ENOUGH_TASKS // blocks, int(block_ns / SHORTEST_TASK_NS))
    return max(1, min(max(for_interrupts, for_cores), tiles))


def run_segments(
    task: Callable[[Averages, int, int], None],
    shape: tuple[int, int, int],
    tasks: int,
    work_ns: float,
    threads: int | None,
) -> Averages:
    """Let ``task(out, start, stop)`` fill a mean of shape (segments, queries, k), and merge."""
    segments, queries, k = shape
    rows = segments * queries
    out = Averages(np.empty(rows), np.empty(rows), np.empty((rows, k)))
    run(lambda start, stop: task(out, start, stop), tasks, work_ns / tasks, threads)
    batch = shape[:2]
    return merge(Averages(out[0].reshape(batch), out[1].reshape(batch), out[2].reshape(shape)))


def run_blocks(
    kernel: Callable[..., None],
    workspace: Callable[[int], object],
    queries: int,
    k: int,
    *,
    blocks: int,
    block_ns: float,
    tiles: int,
    together: int,
    threads: int | None,
) -> Averages:
    """Run ``kernel(memory, out, groups, segments, start, stop)`` on groups of blocks.

    A group has up to ``together`` blocks, and ``workspace(blocks)`` makes its memory.
    """
    segments = count_segments(blocks, block_ns, tiles, together)
    threads = threads or usable_cores()
    groups = min(blocks, threads * math.ceil(blocks / (together * threads)))
    most = math.ceil(blocks / groups)
    return run_segments(
        lambda out, start, stop: kernel(workspace(most), out, groups, segments, start, stop),
        (segments, queries, k),
        groups * segments,
        blocks * block_ns,
        threads,
    )
