"""Runs the factored sweep."""

import math
from functools import partial

from .._kernels.factored import CUTOFF, TILE, Samples, factored_sums, workspace
from .._kernels.records import Averages, Exponents
from .._runtime.vector import LANES
from .._types import Array
from .choice import factored_ns
from .tasks import run_blocks

# Blocks of points that share the tilts' factors, which then take a twentieth of the time.
_TOGETHER = 8


def factored_sweep(
    table: Array,
    log_weights: Array,
    center: Array,
    points: Exponents,
    tilts: Exponents,
    threads: int | None,
) -> Averages:
    """Average under each tilt and point, tilt by tilt. Where weights underflow, the total is NaN."""
    (count, k), (size, d), tilt_count = table.shape, points.anchor.shape, len(tilts.curvature)
    # Against this total, all the dropped weights together are mere rounding.
    least_total = count**1.5 * 2.0 ** (53 - CUTOFF)
    return run_blocks(
        partial(factored_sums, Samples(table, log_weights, center, least_total), points, tilts),
        partial(workspace, d, k, tilt_count),
        tilt_count * size,
        k,
        blocks=math.ceil(size / LANES),
        block_ns=LANES * count * factored_ns(d, k, size, tilt_count),
        tiles=math.ceil(count / TILE),
        together=_TOGETHER,
        threads=threads,
    )
