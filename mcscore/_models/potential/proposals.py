"""The mixture that each query draws from."""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.potential.draws import Mixtures
from ..._kernels.score.records import Exponents
from ..._runtime.types import Array
from ..mixture.distribution import normalize
from .guide import WIDE_WEIGHTS, Guide, in_fours

# This part of the draws goes by the square roots of the chances, so that rare modes get some.
_LEVELLED = 0.15
# The wide components keep this part of their weights, however unlikely a query makes them.
_KEPT_WIDE = 0.6
# A refit's shares: of the guide, of the new Gaussian, and of that with 1 + _WIDER/√d of its width.
_REFIT_SHARES, _WIDER = np.array([0.25, 0.55, 0.2]), 1.5


class Proposals(NamedTuple):
    """The fields of `Mixtures`, before the draws are shared out."""

    roots: Array
    inverses: Array
    which: Array
    means: Array  # (M, K, d)
    deviations: Array  # (M, K, d)
    log_volumes: Array  # (M, K): the log determinants of the roots
    shares: Array  # (M, K)

    def select(self, rows: Array) -> "Proposals":
        return Proposals(self.roots, self.inverses, *(field[rows] for field in self[2:]))

    def centers(self) -> Array:
        """Give the means as offsets, (M, K, d), where all the queries share their matrices."""
        d = self.means.shape[2]
        return (self.means.swapaxes(0, 1) @ self.roots[:, :d].swapaxes(1, 2)).swapaxes(0, 1)

    def covariances(self, shares: Array) -> Array:
        """Give each such mixture's covariance, if its components had these shares."""
        centers, d = self.centers(), self.means.shape[2]
        centers -= shares[:, None] @ centers
        total = (shares[..., None] * centers).swapaxes(1, 2) @ centers
        for k, root in enumerate(self.roots[:, :d]):
            total += root * (shares[:, k, None] * self.deviations[:, k] ** 2)[:, None] @ root.T
        return total

    def mixtures(self, draws: int) -> Mixtures:
        """Share out the draws, in antithetic pairs."""
        ends = np.rint(np.cumsum(self.shares, axis=1) * (draws // 2)).astype(np.int64)
        counts, d = 2 * np.diff(ends, axis=1, prepend=0), self.means.shape[2]
        heights = np.log(np.maximum(counts, 1)) - np.log(self.deviations).sum(axis=2)
        heights -= self.log_volumes + d / 2 * math.log(2 * math.pi)
        along = in_fours(self.means, 0, axis=2), in_fours(self.deviations, 1, axis=2)
        return Mixtures(self.roots, self.inverses, self.which, *along, heights, counts)


def posteriors(guide: Guide, noise: Exponents) -> tuple[Proposals, Array]:
    """Give the guide's own distribution of X given each query, and each component's chance."""
    (logs, _, variances), (count, d) = guide.components, noise.anchor.shape
    axes, curvature = guide.roots[:, :d], noise.curvature[:, None, None]
    gaps, slopes = (
        (each @ axes).swapaxes(0, 1)
        for each in (guide.whole.means()[:, None] - noise.anchor, noise.slope)
    )
    shrink = 1 / (1 + curvature * variances)
    means = (gaps + variances * slopes) * shrink
    terms = means * (2 * slopes - curvature * means) - (means - gaps) ** 2 / variances
    chances = np.exp(normalize(logs + 0.5 * (terms + np.log(shrink)).sum(axis=2))[0])
    levelled = np.sqrt(chances)
    shares = (1 - _LEVELLED) * chances + _LEVELLED * levelled / levelled.sum(axis=1)[:, None]
    wide = shares[:, -len(WIDE_WEIGHTS) :]
    np.maximum(wide, _KEPT_WIDE * WIDE_WEIGHTS, out=wide)
    return Proposals(
        guide.roots,
        guide.inverses,
        np.tile(np.arange(len(logs)), (count, 1)),
        means,
        np.sqrt(variances * shrink),
        np.zeros(shares.shape),
        shares / shares.sum(axis=1)[:, None],
    ), chances


def with_gaussians(first: Proposals, means: Array, roots: Array) -> Proposals:
    """Give most of each query's draws to a Gaussian: means (M, d), triangular roots (M, d, d)."""
    (count, d), inverses = means.shape, np.linalg.inv(roots)
    widths = np.array([[1], [1 + _WIDER / math.sqrt(d)]])

    def joined(old: Array, new: Array) -> Array:
        return np.concatenate([np.broadcast_to(new, (count, 2, *old.shape[2:])), old], axis=1)

    return Proposals(
        np.concatenate([first.roots, in_fours(roots)]),
        np.concatenate([first.inverses, in_fours(inverses)]),
        joined(first.which, len(first.roots) + np.arange(count)[:, None]),
        joined(first.means, (inverses @ means[..., None]).swapaxes(1, 2)),
        joined(first.deviations, widths),
        joined(first.log_volumes, np.log(np.einsum("mii->mi", roots)).sum(axis=1)[:, None]),
        joined(_REFIT_SHARES[0] * first.shares, _REFIT_SHARES[1:]),
    )
