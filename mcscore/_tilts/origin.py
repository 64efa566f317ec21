"""How samples were drawn, which their errors and their reliability depend on."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Array
from .._sampling.tempering.islands import island_bounds
from .._sums.store import SampleStore
from .chains import Chains, effective_terms
from .pooling.pool import Pool


class Origin(NamedTuple):
    """By default, draws from one distribution, which their order may show to be a chain."""

    chains: Chains | None = None
    pool: Pool | None = None
    slow: tuple[int, ...] = ()  # coordinates that a sampler did not mix, the slowest first
    independent: bool = False  # whether the caller said so
    inferred: bool = False  # whether the chains are only the order of the rows
    walkers: int = 1  # the most interleaved chains that the order of a set's rows shows
    diverged: int = 0  # the draws that the sampler marked so
    mismatch: str = ""  # why the samples seem not to follow the potential that extended them

    @classmethod
    def of_particles(cls, n: int, slow: tuple[int, ...]) -> "Origin":
        """Give the origin of n tempered particles."""
        bounds = island_bounds(n)
        return cls(Chains(bounds, islands=len(bounds) - 1), slow=slow)

    def pooled_errors(self, store: SampleStore, terms: Array) -> Array:
        """Give the variance, autocorrelation time and number of terms of pooled means; (3, m).

        ``terms`` is r·(value − mean) at every sample, (m, N), and is overwritten.
        """
        assert self.pool is not None
        self.pool.add_influence(store, terms)
        squares, chains = np.einsum("mi,mi->m", terms, terms), self.chains
        if chains is None:
            return np.array([squares, np.ones(len(terms)), [*map(effective_terms, terms)]])
        blocks = store.point_layouts.once(chains, lambda: chains.blocks(store))
        series = np.array([np.bincount(blocks, row, chains.size) for row in terms])
        times, counts = chains.times_and_terms(series, squares)
        return np.array([times * squares, times, counts])
