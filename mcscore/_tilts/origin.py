"""How samples were drawn, which their errors and their reliability depend on."""

from typing import NamedTuple

from .._sampling.tempering.islands import island_bounds
from .chains import Chains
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
