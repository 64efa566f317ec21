"""Sets of samples laid end to end, and the chance that each sample came from each set."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.score.records import Exponents
from ..._kernels.summary.pooling import add_exponents, normalize_columns
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..._runtime.vector import LANES
from ..._sums.exponents import tilt_at
from ..._sums.store import SampleStore

# A batch's chances fit the second cache.
_BATCH_NUMBERS = 2**16


class Sets(NamedTuple):
    """K sets, of which the k-th follows p·exp(ℓ_k), with ℓ_k = v_k·x − s_k|x|²/2 + ratio_k."""

    bounds: Array  # (K + 1,): the position at which each starts, and the end
    v: Array  # (K, d)
    s: Array  # (K,)
    ratios: Array | None  # (K, N)
    draws: Array  # (N,): how many draws each sample stands for. It is 1, unless it had a weight

    @property
    def spans(self) -> list[slice]:
        """Each set's positions."""
        return [slice(*pair) for pair in zip(self.bounds[:-1], self.bounds[1:], strict=True)]

    @property
    def sizes(self) -> Array:
        """The draws in each set, n_k."""
        return np.add.reduceat(self.draws, self.bounds[:-1])

    def anchored(self, store: SampleStore) -> Exponents:
        """Give the tilts, each measured from among its own samples, so that no terms cancel."""
        # The middle of a few on each axis, since any one may be far off.
        some = np.linspace(self.bounds[:-1], self.bounds[1:] - 1, 7).astype(int)
        return tilt_at(np.sort([*map(store.points, some)], axis=0)[3], self.v, self.s)

    def logs(self, store: SampleStore, offsets: Array) -> Iterator[tuple[int, slice, Array]]:
        """Yield a set's number, some of its positions, and there ℓ_k + offset_k for every k.

        That last is filled up to whole vectors, and the next batch overwrites it.
        """
        count, tilts = len(self.s), self.anchored(store)
        # With an odd number of vectors in a row, a column's do not compete for one cache set.
        longest = LANES * (max(_BATCH_NUMBERS // (LANES * max(count, store.d)), 16) | 1)
        room = np.empty(count * longest)
        for number, span in enumerate(self.spans):
            for part in even_slices(span.stop - span.start, longest):
                size, part = (
                    part.stop - part.start,
                    slice(*np.add(span.start, [part.start, part.stop])),
                )
                x = np.zeros((store.d, LANES * math.ceil(size / LANES)))
                x[:, :size] = store.points(part).T
                logs = room[: count * x.shape[1]].reshape(count, -1)
                logs[:] = offsets[:, None]
                if self.ratios is not None:
                    logs[:, :size] += self.ratios[:, part]
                add_exponents(x, tilts, logs)
                yield number, part, logs

    def chances(self, store: SampleStore, log_z: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield some positions, the chances P (K, n) there, and log Σ n_k·exp(ℓ_k)/Z_k."""
        for _, part, logs in self.logs(store, np.log(self.sizes) - log_z):
            (peaks, totals), size = np.empty((2, logs.shape[1])), part.stop - part.start
            normalize_columns(logs, peaks, totals)
            yield part, logs[:, :size], peaks[:size] + np.log(totals[:size])
