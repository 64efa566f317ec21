"""Reads the limit on processor time that Linux sets for a container or a service."""

import contextlib
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """Give the cores' worth of time that this process may use, rounded up, if there is a limit."""
    quotas = []
    for folder, files in _control_groups(root):
        with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Give the folders of this process's groups, and the files there with a quota and a period."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each set of controllers, named in any order. Version 2 has one.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        # A parent's limit binds too, and a container may see its own group as the top one.
        group = Path(name.lstrip("/"))
        for tree in {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"} if controllers else {""}:
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / tree / level, files
