"""Measures the mass that a guide's draws do not reach, which no ESS can show.

A point of exp(−V) is an exact draw of X given its own noised copy. If it would far outweigh all
that query's draws, it stands for mass that they miss.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..._kernels.score.records import Exponents
from ..._runtime.memo import Memo
from ..._runtime.threads import even_slices
from ..._runtime.types import Array
from ..backend import Queries
from ..mixture.distribution import normalize
from .guide import Guide
from .normals import Normals
from .refits import Sampler
from .rounds import Posteriors
from .target import BATCH_NUMBERS, Support, Target

# A point is missed if it weighs this many times as much as a round. More rounds find lighter ones.
_HEAVY = 8
# It is reached after all if, under a later proposal, it weighs under this share of a round.
_REACHED = 1 / 32
# The points that are noised at a level, and the levels in an octave.
_NOISED, _LEVELS = 600, 2
# Missed points go through every round, a few at a time, until enough are still lost.
_FOLLOWED, _FOLLOWED_AT_ONCE, _ENOUGH_LOST = 256, 32, 4
# σ/α is as good as infinite from this many of the largest deviation, and 0 under this of the least.
_LOUD, _QUIET = 4.0, 0.25
# Past this share of the mass that draws miss, that is more of the error than their spread is.
# Once that is so at high noise, a few missed points at any level show that it is so there too.
_MOST_MISSED, _MOST_AT_A_LEVEL = 0.025, 0.004


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Points of an untilted target, to which its guide was not fitted."""

    target: Target
    guide: Guide
    x: Array  # (m, d), in no order
    logs: Array  # (m,): the log of exp(−V) over the guide's density
    log_mean: float  # of that ratio, over draws from the guide
    seed: int
    memo: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, target: Target, guide: Guide, x: Array, rng: np.random.Generator) -> "Witnesses":
        drawn = guide.log_weights(target, guide.draw(max(len(x), 4096), rng))
        log_mean = float(normalize(np.maximum(drawn, -1e300))[1]) - math.log(len(drawn))
        x = rng.permutation(x)
        return cls(
            target, guide, x, guide.log_weights(target, x), log_mean, int(rng.integers(2**63))
        )

    def heavier_than(self, draws: int) -> float:
        """Give the share of the target in which one point outweighs so many of the guide's."""
        return float(np.mean(self.logs - self.log_mean > math.log(draws)))

    def missed(self, noise: Array, normals: Normals) -> Array:
        """Give the usual share of X given u that is missed at each σ/α, or 0 if it is small."""
        # Less noise tells more of where a point is, so the draws miss less.
        if (overall := self.heavier_than(_HEAVY * normals.draws)) <= _MOST_MISSED:
            return np.zeros(len(noise))
        out = np.where(noise < _LOUD * self.guide.spread.max(), 0, overall)
        rows = np.flatnonzero((out == 0) & (noise > _QUIET * self.guide.finest))
        levels = np.rint(_LEVELS * np.log2(noise[rows]))
        sampler = Sampler(self.target, self.guide, Support(self.x, False), normals)
        for level in np.unique(levels):
            measure = partial(self._missed_at, 2 ** (level / _LEVELS), sampler)
            out[rows[levels == level]] = self.memo.once(level, measure)
        return np.where(out > _MOST_AT_A_LEVEL, out, 0)

    def _missed_at(self, sigma: float, sampler: Sampler) -> float:
        x, n = self.x[:_NOISED], sampler.draws
        (count, d), rng = x.shape, np.random.default_rng(self.seed)
        u = x + sigma * rng.standard_normal(x.shape)

        def run(sampler: Sampler, u: Array) -> Posteriors:
            parts = (u[part] for part in even_slices(len(u), BATCH_NUMBERS // (d * n)))
            each = (Exponents(p, np.zeros(p.shape), np.full(len(p), sigma**-2)) for p in parts)
            found = [sampler.posteriors(noise, covariance=False) for noise in each]
            return Posteriors(*map(np.concatenate, zip(*found, strict=True)))

        first = run(sampler._replace(rounds=1), u)
        own = self.guide.answer(Queries(u, np.full(count, sigma), np.ones(count)))["log_density"]
        log_means = first.log_total - d * math.log(sigma * math.sqrt(2 * math.pi)) - own
        missed = np.flatnonzero(self.logs[:count] - log_means > math.log(_HEAVY * n))
        # Later rounds draw from a Gaussian like the result, which may reach a point after all.
        lost = followed = 0
        for part in even_slices(min(len(missed), _FOLLOWED), _FOLLOWED_AT_ONCE):
            some = missed[part]
            last, gaps = run(sampler, u[some]), x[some] - u[some]
            logs = -self.target.value(x[some]) - np.square(gaps / sigma).sum(axis=1) / 2
            logs -= _log_normal(gaps - last.mean, last.covariance) + last.log_total
            lost, followed = lost + int(np.sum(~(logs < math.log(_REACHED * n)))), part.stop
            if lost >= _ENOUGH_LOST:
                break
        return len(missed) / count * lost / max(followed, 1)


def _log_normal(gaps: Array, covariances: Array) -> Array:
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, 1e-16 * variances[:, -1:] + 1e-200)
    squares = np.square((gaps[:, None] @ axes)[:, 0]) / variances
    return -0.5 * (squares + np.log(2 * math.pi * variances)).sum(axis=1)
