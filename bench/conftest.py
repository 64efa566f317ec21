"""Times contenders in turn, and prints their ratios as Markdown tables."""

import time
from collections import defaultdict

import numpy as np
import pytest

from mcscore._cli.comparison import PAUSE_SECONDS, timed

TABLES = defaultdict(list)


@pytest.fixture
def race(benchmark):
    """Time `ours` and each peer in alternate rounds, so that a slow spell hits them all.

    Gives the seconds and the last result of each, under "ours" and the peers' names. Ours is the
    median, and a peer's is that times the median of its ratio to ours in each round.
    """

    def run(ours, peers, rounds=7):
        seconds, results = defaultdict(list), {"ours": ours()}

        def time_peers():
            for name, peer in peers.items():
                took, results[name] = timed(peer)
                seconds[name].append(took)
            time.sleep(PAUSE_SECONDS)

        benchmark.pedantic(ours, setup=time_peers, rounds=rounds)
        own = np.array(benchmark.stats.stats.data)
        usual = {name: np.median(times / own) * np.median(own) for name, times in seconds.items()}
        usual["ours"] = np.median(own)
        benchmark.extra_info.update(usual)
        return usual, results

    return run


@pytest.fixture
def report():
    """Add a row, given as a dict, to the named table."""
    return lambda table, row: TABLES[table].append(row)


def pytest_terminal_summary(terminalreporter):
    for title, rows in TABLES.items():
        terminalreporter.write_line(f"\n### {title}\n")
        for cells in [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]:
            terminalreporter.write_line("| " + " | ".join(map(str, cells)) + " |")
