"""Cuts a sum over queries and samples into tasks.

Costs throughout are nanoseconds on one AVX2 core, fitted to ``bench/``. Only their ratios choose.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._kernels.score.records import Averages
from ..._runtime.threads import LONGEST_TASK_NS, SHORTEST_TASK_NS, run
from ..protocol import merge, reshape

# With fewer blocks of queries than this, the samples are cut too, to keep every core busy.
ENOUGH_TASKS = 32
# Under this many queries, idle lanes cost more than putting samples in the lanes does.
FEWEST_IN_LANES = 5


def count_segments(blocks: int, block_ns: float, tiles: int) -> int:
    """Choose how many ways to cut the samples. Rounding depends on it, so threads must not."""
    # A task should have room for a few blocks, so that they can share their tiles.
    for_interrupts = math.ceil(block_ns * min(blocks, 4) / LONGEST_TASK_NS)
    for_cores = min(math.ceil(ENOUGH_TASKS / blocks), int(block_ns / SHORTEST_TASK_NS))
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
    return merge(reshape(out, (segments, queries)))
