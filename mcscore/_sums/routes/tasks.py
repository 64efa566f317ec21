"""Cuts a sum over queries and samples into tasks."""

import math
from collections.abc import Callable, Iterator

from ..._kernels.score.records import Averages
from ..._runtime.threads import LONGEST_TASK_NS, SHORTEST_TASK_NS, run
from ..averages import empty_averages, merge, reshape

# With fewer blocks of queries than this, the samples are cut too, to keep every core busy.
ENOUGH_TASKS = 32
# Under this many queries, idle lanes cost more than putting samples in the lanes does.
FEWEST_IN_LANES = 5
# The room for all the segments' results, where it is only the cores that ask for more.
_PARTIAL_NUMBERS = 2**22


def count_segments(blocks: int, block_ns: float, tiles: int, numbers: int) -> int:
    """Choose how many ways to cut the samples. Rounding depends on it, so threads must not.

    Each segment has its own result, of ``numbers``.
    """
    # A task should have room for a few blocks, so that they can share their tiles.
    for_interrupts = math.ceil(block_ns * min(blocks, 4) / LONGEST_TASK_NS)
    for_cores = min(math.ceil(ENOUGH_TASKS / blocks), int(block_ns / SHORTEST_TASK_NS))
    return max(1, min(max(for_interrupts, min(for_cores, _PARTIAL_NUMBERS // numbers)), tiles))


def count_wide_segments(work_ns: float, tiles: int, numbers: int) -> int:
    """Choose the same for tasks that can be interrupted, and are costly to begin and to merge."""
    most = min(
        ENOUGH_TASKS, _PARTIAL_NUMBERS // numbers, tiles // 24, int(work_ns / SHORTEST_TASK_NS)
    )
    return 2 ** max(most.bit_length() - 1, min(tiles - 1, 1))  # which most counts of threads divide


def run_segments(
    task: Callable[[Averages, int, int], Iterator[None] | None],
    shape: tuple[int, int, int, int],
    tasks: int,
    work_ns: float,
    threads: int | None,
) -> Averages:
    """Let ``task(out, start, stop)`` fill ``out``, and merge its segments.

    ``shape`` is (segments, queries, k, top).
    """
    segments, queries, k, top = shape
    out = empty_averages(segments * queries, k, top)
    run(lambda start, stop: task(out, start, stop), tasks, work_ns / tasks, threads)
    return merge(reshape(out, (segments, queries)))
