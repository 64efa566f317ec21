"""The standard normal numbers that every query and tilt shares."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..._kernels.potential.moments import PADDING, STRANDS
from ..._runtime.memo import Memo
from ..._runtime.memory import aligned_zeros
from ..._runtime.types import Array
from ..._runtime.vector import LANES

# Two strands, of draws and their mirror images, make a block.
BLOCKS = STRANDS // 2


@dataclass(frozen=True, eq=False)
class Normals:
    """A set for each round of ``draws``, which is a multiple of `STRANDS`."""

    draws: int
    d: int
    seed: int
    memo: Memo = field(default_factory=Memo, init=False)

    def of_round(self, number: int) -> Array:
        """Give numbers (d, N), with room past the draws for whole vectors."""
        return self.memo.once(
            number, lambda: self._make(np.random.default_rng([self.seed, number]))
        )

    def _make(self, rng: np.random.Generator) -> Array:
        """Put Sobol' points beside their mirror images.

        A further coordinate puts them in order, so that any run of them, which one component
        takes, is evenly spread too. So is each block.
        """
        from scipy.special import ndtri
        from scipy.stats.qmc import Sobol  # which is slow to import

        draws, d = self.draws, self.d
        points = Sobol(d + 1, seed=rng).random_base2(math.ceil(math.log2(draws / 2)))
        points += 2.0**-31  # the middle of a cell, which is never 0
        blocks = points.reshape(BLOCKS, -1, d + 1)[:, : draws // STRANDS]
        blocks = np.take_along_axis(blocks, blocks[..., :1].argsort(axis=1), axis=1)
        normals = ndtri(blocks[..., 1:]).T.reshape(d, -1)
        out = aligned_zeros((d, math.ceil((draws + LANES) / PADDING) * PADDING))
        out[:, :draws:2], out[:, 1:draws:2] = normals, -normals
        return out
