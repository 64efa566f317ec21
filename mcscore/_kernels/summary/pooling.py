"""The chance that each sample came from each of several sets. Samples are in the lanes."""

from ..._runtime.jit import kernel
from ..._runtime.types import Array
from ..._runtime.vector import LANES, store
from ..score.records import Exponents
from ..score.tally import softmax, tile_exponents


@kernel
def add_exponents(x: Array, tilts: Exponents, logs: Array) -> None:
    """Add each tilt's ℓ(x) to its row of ``logs``, (K, n). ``x`` is (d, n)."""
    for k in range(len(logs)):
        tile_exponents(x, logs[k], tilts, k, logs[k])


@kernel
def normalize_columns(logs: Array, peaks: Array, totals: Array) -> None:
    """Turn each column of ``logs`` into shares, whose total had been exp(peak)·total."""
    for i in range(0, len(peaks), LANES):
        # The product of two such weights is still a normal number, and so still fast.
        peak, total = softmax(logs, i, 400.0, 1.0)
        store(peaks, i, peak)
        store(totals, i, total)
