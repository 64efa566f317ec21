"""The chance that each sample came from each of several sets. Samples are in the lanes."""

import numpy as np

from ..._runtime.exp import LOG2_E, exp2_above
from ..._runtime.jit import kernel
from ..._runtime.reference import refer
from ..._runtime.types import Array
from ..._runtime.vector import LANES, full, load, maximum, store
from ..score.records import Exponents
from ..score.tally import tile_exponents


@kernel
def add_exponents(x: Array, tilts: Exponents, logs: Array) -> None:
    """Add each tilt's ℓ(x) to its row of ``logs``, (K, n). ``x`` is (d, n)."""
    tilts = refer(tilts)
    for k in range(len(logs)):
        tile_exponents(x, logs[k], tilts, k, logs[k])


@kernel
def normalize_columns(logs: Array, peaks: Array, totals: Array) -> None:
    """Turn each column of ``logs`` into shares, whose total had been exp(peak)·total."""
    for i in range(0, len(peaks), LANES):
        peak, total = full(logs, -np.inf), full(logs, 0)
        for k in range(len(logs)):
            peak = maximum(load(logs, (k, i)), peak)
        for k in range(len(logs)):
            # The product of two such weights is still a normal number, and so still fast.
            weight = exp2_above((load(logs, (k, i)) - peak) * LOG2_E, -400)
            store(logs, (k, i), weight)
            total += weight
        share = 1.0 / total
        for k in range(len(logs)):
            store(logs, (k, i), load(logs, (k, i)) * share)
        store(peaks, i, peak)
        store(totals, i, total)
